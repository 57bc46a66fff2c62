"""`paracap up`: MLflow's UI, a Prefect server, a worker and the retraining schedule, until Ctrl-C."""

import os
import secrets
import signal
import sys
from collections.abc import Mapping
from contextlib import ExitStack, suppress

from filelock import FileLock, Timeout

from paracap.core.addresses import SECRET_FILE, SIGN_IN_FILE, SIGN_IN_PATH, configured_prefect, mlflow_page, publishing
from paracap.core.errors import ParacapError
from paracap.core.escape import without_logins
from paracap.core.processes import LOOPBACK, is_healthy, listen
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.pipeline.supervisor import Supervised
from paracap.registry.databases import MLFLOW, Database, sqlite_url

from .connection import start_server, using_prefect
from .guard import SECRET_VARIABLE

TITLES = {"mlflow": "MLflow", "prefect": "Prefect"}


def up(workspace: Workspace, mlflow_port: int, prefect_port: int) -> None:
    """A server that the environment or a Prefect profile names is used, and not started."""
    workspace.settings()  # A mistake in them stops it before anything starts.
    ports = {}
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        Database(MLFLOW, workspace.mlflow_database).require_usable()
        ports["mlflow"] = mlflow_port
    if not configured_prefect():
        ports["prefect"] = prefect_port
    os.chdir(workspace.root)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        try:
            stack.enter_context(FileLock(workspace.state / "up.lock", blocking=False))
        except Timeout:
            cause = f"`paracap up` is already running in {workspace.root}."
            raise ParacapError(cause, "Use that one, or stop it.") from None
        with ExitStack() as probes:
            for name, port in ports.items():
                probes.enter_context(listen(LOOPBACK, port, TITLES[name], f"--{name}-port"))
        _run(workspace, ports, stack)


def _run(workspace: Workspace, ports: Mapping[str, int], stack: ExitStack) -> None:
    """`stack` stops the processes in reverse order, so the worker goes before its server."""
    addresses = {name: f"http://{LOOPBACK}:{port}" for name, port in ports.items()}
    # New at each start: while the servers are down anyone may take their ports, and an open tab would send it there.
    secret = secrets.token_hex(24)
    note("Starting MLflow, Prefect and a worker")
    processes = {}
    for name, start in {"prefect": start_server, "mlflow": _start_mlflow}.items():
        if name in ports:
            processes[name] = start(workspace, ports[name], secret)
            stack.callback(processes[name].stop)
    if "prefect" in ports:
        processes["prefect"].wait_until(lambda: is_healthy(f"{addresses['prefect']}/api/health"))
    stack.enter_context(using_prefect(workspace))
    from .local_pool import LocalPool

    pool = LocalPool(workspace, is_own_server="prefect" in ports)
    stack.enter_context(publishing(workspace, addresses, secret))
    worker = pool.start_worker()
    stack.callback(worker.stop)
    worker.wait_until(pool.has_worker)
    if "mlflow" in ports:
        processes["mlflow"].wait_until(lambda: is_healthy(f"{addresses['mlflow']}/health"))
    _print_links(workspace, addresses, secret)
    print(f"Ready. Retraining runs {pool.schedule}. Ctrl-C stops it all.", flush=True)
    stack.callback(note, "Stopping.")
    pool.watch([*processes.values(), worker])


def _start_mlflow(workspace: Workspace, port: int, secret: str) -> Supervised:
    from paracap.registry.client import connect

    with connect(workspace):  # It creates the database, or corrects its paths after a move.
        pass
    command = ["mlflow", "server", "--host", LOOPBACK, "--port", str(port), "--workers", "1", "--no-serve-artifacts"]
    command += ["--backend-store-uri", sqlite_url(workspace.mlflow_database)]
    command += ["--default-artifact-root", workspace.mlflow_artifacts.as_uri(), "--app-name", "paracap"]
    # Its job runners take gigabytes, and paracap has no use for them.
    env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", SECRET_VARIABLE: secret}
    return Supervised("MLflow", command, workspace.state / "logs" / "mlflow.log", env=env)


def _print_links(workspace: Workspace, addresses: Mapping[str, str], secret: str) -> None:
    links = {
        "mlflow": mlflow_page(workspace) or "the database that MLFLOW_TRACKING_URI names",
        "prefect": without_logins(os.environ["PREFECT_API_URL"], ""),
    }
    for name, address in addresses.items():
        if sys.stdout.isatty():
            links[name] = f"{address}{SIGN_IN_PATH}#{secret}"
        else:  # Redirected output is a log, which others may read.
            links[name] = f"{address}   Sign in by opening {(workspace.state / SIGN_IN_FILE.format(name)).as_uri()}"
    for name, link in links.items():
        print(f"{TITLES[name]:10}{link}")
    if addresses:
        print(f"Password  in {workspace.state / SECRET_FILE}")
