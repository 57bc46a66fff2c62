"""The Prefect server of `paracap up`, and the temporary one that a run uses when it is given none.

Prefect's own would outlive a run that is killed, stop at Ctrl-C before the flow could report it, and start again for
ever if its database could not be opened. The temporary one lives until its standard input closes, however the run ends.
"""

import atexit
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from paracap.core.environment import collect_seldom

if TYPE_CHECKING:
    from starlette.types import ASGIApp

SECONDS_TO_START, SECONDS_TO_STOP = 180, 5
# What Prefect's own login form does.
SIGN_IN = 'localStorage.setItem("prefect-password", btoa(secret)); enter();'


def start_temporary_server() -> None:
    """Call it before Prefect is imported. Flows in this process then find the server."""
    os.environ["PREFECT_API_AUTH_STRING"] = secret = secrets.token_hex(24)
    _start(os.environ | prepare_database() | {"PREFECT_SERVER_API_AUTH_STRING": secret, "PREFECT_UI_ENABLED": "false"})


def standing(secret: str) -> dict[str, str]:
    """The variables for a server that people visit."""
    return {
        "PREFECT_UI_API_URL": "/api",
        "PREFECT_UI_STATIC_DIRECTORY": str(Path(os.environ["PREFECT_HOME"], "ui")),
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        # Whoever can reach its API can have the worker run any command.
        "PREFECT_SERVER_API_AUTH_STRING": secret,
    }


def prepare_database() -> dict[str, str]:
    """Returns the variables to start a server with."""
    from paracap.core.workspace import STATE
    from paracap.registry.databases import PREFECT, Database, sqlite_url

    home = Path(os.environ["PREFECT_HOME"])
    home.mkdir(parents=True, exist_ok=True)
    database = Database(PREFECT, home / "prefect.db")
    # A user's own Prefect folder or database is not paracap's to judge.
    ours = home.parent.name == STATE and not any(name.endswith("DATABASE_CONNECTION_URL") for name in os.environ)
    url = {"PREFECT_SERVER_DATABASE_CONNECTION_URL": sqlite_url(database.file, "sqlite+aiosqlite")} if ours else {}
    if ours:
        database.ensure()
    return url | {"PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}


def _start(environment: dict[str, str]) -> None:
    import httpx

    from paracap.core.errors import ParacapError
    from paracap.core.processes import last_error

    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=environment,
            start_new_session=True,  # Out of the reach of Ctrl-C.
        )
        atexit.register(server.communicate)
        assert server.stdout
        if port := server.stdout.readline().decode().strip():
            os.environ["PREFECT_API_URL"] = api = f"http://127.0.0.1:{port}/api"
            import_module("prefect.flow_engine")  # Seconds that the server needs anyway.
            with suppress(httpx.HTTPError):
                httpx.get(f"{api}/health", timeout=SECONDS_TO_START, trust_env=False).raise_for_status()
                return
        log.seek(0)
        raise ParacapError(
            f"Prefect's temporary server did not start: {last_error(log.read())}",
            f"Check the free space, or delete {environment['PREFECT_HOME']}. `dvc repro` runs without Prefect.",
        )


def _serve_temporarily() -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Nobody reads the pipe from here on.
    server = None

    def end_with_run() -> None:
        # Not through sys.stdin, whose lock would stop Python from exiting by itself.
        os.read(0, 1)
        if server and server.started:
            server.should_exit = True  # It writes out the last tasks' states first.
            time.sleep(SECONDS_TO_STOP)
        os._exit(0)

    threading.Thread(target=end_with_run, daemon=True).start()
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(_app(ephemeral=True), log_level="error", lifespan="on"))
    server.run([listener])


def _serve_at(port: int) -> None:
    import uvicorn
    from prefect.server.api.collections import KNOWN_VIEWS

    # The UI has the server fetch these lists from GitHub. With no address it uses the copies that it came with.
    KNOWN_VIEWS.update(dict.fromkeys(KNOWN_VIEWS, ""))
    uvicorn.run(_app(ephemeral=False), host="127.0.0.1", port=port, log_level="warning", timeout_graceful_shutdown=2)


def _app(ephemeral: bool) -> "ASGIApp":
    from prefect.server.api.server import create_app
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    from .guard import guarded

    # A web page can point a name of its own at loopback, and the browser then takes the server for that site's.
    return TrustedHostMiddleware(
        guarded(create_app(ephemeral=ephemeral, final=True), SIGN_IN), ["127.0.0.1", "localhost"]
    )


if __name__ == "__main__":
    collect_seldom()
    if sys.argv[1:]:
        _serve_at(int(sys.argv[1]))
    else:
        _serve_temporarily()
