"""`paracap up`: MLflow's UI, a Prefect server, a worker and the retraining schedule, until Ctrl-C."""

import os
import secrets
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import TYPE_CHECKING

import httpx
from filelock import FileLock, Timeout

from paracap.core.addresses import SECRET_FILE, announcing, mlflow_page, sign_in_file, sign_in_link
from paracap.core.errors import ParacapError
from paracap.core.escape import without_logins
from paracap.core.processes import LOOPBACK, listen
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.pipeline.schedule.prefect_server import named_server, using_prefect
from paracap.pipeline.schedule.services import Service
from paracap.registry.databases import MLFLOW, Database, sqlite_url

from . import mlflow_app, server

if TYPE_CHECKING:
    from .local_pool import LocalPool

SECONDS_BETWEEN_LOOKS = 2


def up(workspace: Workspace, mlflow_port: int, prefect_port: int) -> None:
    """A server that the environment or a Prefect profile names is used, and not started."""
    workspace.settings()
    ports = {}
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        Database(MLFLOW, workspace.mlflow_database).require_usable()
        ports["mlflow"] = mlflow_port
    if not named_server():
        ports["prefect"] = prefect_port
    # New at each start: while the servers are down anyone may take their ports, and an open tab would send it there.
    secret = secrets.token_hex(24)
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        _claim(workspace, ports, stack)
        services = _Services(workspace, stack)
        pool = _start(services, ports, secret)
        _print_addresses(workspace, ports, secret)
        try:
            _watch(services, pool)
        finally:
            note("Stopping.")


class _Services:
    """Stopped in the reverse order of their starting, so the worker goes before its server."""

    def __init__(self, workspace: Workspace, stack: ExitStack) -> None:
        self.workspace = workspace
        self.stack = stack
        self.running: list[Service] = []

    def start(self, name: str, module: Sequence[str], variables: Mapping[str, str], heard: bool = False) -> Service:
        log = self.workspace.state / "logs" / f"{name.lower()}.log"
        self.running.append(Service(name, module, self.workspace.root, variables, log, heard))
        self.stack.callback(self.running[-1].stop)
        return self.running[-1]


def _claim(workspace: Workspace, ports: Mapping[str, int], stack: ExitStack) -> None:
    workspace.state.mkdir(exist_ok=True)
    try:
        stack.enter_context(FileLock(workspace.state / "up.lock", blocking=False))
    except Timeout:
        raise ParacapError(
            f"`paracap up` is already running in {workspace.root}.", "Use that one, or stop it."
        ) from None
    with ExitStack() as held:
        for name, port in ports.items():
            held.enter_context(
                listen(LOOPBACK, port, {"mlflow": "MLflow", "prefect": "Prefect"}[name], f"--{name}-port")
            )


def _start(services: _Services, ports: Mapping[str, int], secret: str) -> "LocalPool":
    workspace, stack = services.workspace, services.stack
    addresses = {name: f"http://{LOOPBACK}:{port}" for name, port in ports.items()}
    note("Starting MLflow, Prefect and a worker")
    waits: list[Callable[[], None]] = []
    if "prefect" in ports:
        os.environ.setdefault("PREFECT_HOME", str(workspace.prefect_database.parent))
        variables = server.prepare_database() | server.standing(secret)
        prefect = services.start("Prefect", [server.__name__, str(ports["prefect"])], variables)
        os.environ.update(PREFECT_API_URL=f"{addresses['prefect']}/api", PREFECT_API_AUTH_STRING=secret)
        waits.append(partial(prefect.wait_until, partial(_answers, f"{addresses['prefect']}/api/health")))
    mlflow = _start_mlflow(services, ports["mlflow"], secret) if "mlflow" in ports else None
    for wait in waits:
        wait()

    stack.enter_context(using_prefect(workspace, quietly=True))
    from prefect.client.orchestration import get_client

    from .local_pool import LocalPool

    pool = LocalPool(stack.enter_context(get_client(sync_client=True)), workspace, "prefect" in ports)
    pool.open()
    stack.enter_context(announcing(workspace, addresses, secret))
    # Left to itself the worker would look for a package to install, and the server would ask GitHub for pool types.
    worker = ["prefect", "worker", "start", "--pool", pool.name, "--type", "process", "--install-policy", "never"]
    services.start("Worker", worker, {"PREFECT_WORKER_QUERY_SECONDS": "3"}, heard=True).wait_until(pool.has_worker)
    if mlflow:
        mlflow.wait_until(partial(_answers, f"{addresses['mlflow']}/health"))
    return pool


def _start_mlflow(services: _Services, port: int, secret: str) -> Service:
    from paracap.registry.client import connect

    workspace = services.workspace
    with connect(workspace):  # It makes the database, or corrects its paths after a move.
        pass
    command = ["mlflow", "server", "--host", LOOPBACK, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--backend-store-uri", sqlite_url(workspace.mlflow_database)]
    command += ["--default-artifact-root", workspace.mlflow_artifacts.as_uri(), "--app-name", "paracap"]
    # Its job runners take gigabytes, and paracap has no use for them.
    variables = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", mlflow_app.SECRET_VARIABLE: secret}
    return services.start("MLflow", command, variables)


def _answers(address: str) -> bool:
    with suppress(httpx.HTTPError):
        return httpx.get(address, timeout=5, trust_env=False).is_success
    return False


def _print_addresses(workspace: Workspace, ports: Mapping[str, int], secret: str) -> None:
    from .deploy import describe_schedule

    shown = {
        "mlflow": mlflow_page(workspace) or "the database that MLFLOW_TRACKING_URI names",
        "prefect": without_logins(os.environ["PREFECT_API_URL"], ""),
    }
    for name, port in ports.items():
        address = f"http://{LOOPBACK}:{port}"
        # Output that is redirected is a log, which others may read.
        by_file = f"{address}   Sign in by opening {sign_in_file(workspace, name).as_uri()}"
        shown[name] = sign_in_link(address, secret) if sys.stdout.isatty() else by_file
    print(f"MLflow    {shown['mlflow']}")
    print(f"Prefect   {shown['prefect']}")
    if ports:
        print(f"Password  in {workspace.state / SECRET_FILE}")
    print(
        f"Ready. Retraining runs {describe_schedule(workspace.settings().schedule)}. Ctrl-C stops it all.", flush=True
    )


def _watch(services: _Services, pool: "LocalPool") -> None:
    """Follow the schedule in params.yaml, and the promotions that people make in MLflow's UI."""
    from paracap.registry import promotion
    from paracap.registry.client import connect
    from paracap.registry.versions import CHAMPION, Registry, Version

    from .deploy import describe_schedule

    workspace = services.workspace
    when, complaint = describe_schedule(workspace.settings().schedule), None
    champion: Version | None = None
    while True:
        time.sleep(SECONDS_BETWEEN_LOOKS)
        for service in services.running:
            service.require_running()
        try:
            if when != (now := describe_schedule(workspace.settings().schedule)):
                pool.deploy()
                when = now
                note(f"Retraining now runs {when}.")
            with connect(workspace) as client:
                registry = Registry(client, workspace)
                # A promotion that paracap is in the middle of is left a moment to record itself.
                if champion == (champion := registry.with_alias(CHAMPION)):
                    promotion.notice_champion(registry)
            complaint = None
        except (ParacapError, httpx.HTTPError) as error:
            if complaint != (complaint := str(error)):
                note(complaint)
