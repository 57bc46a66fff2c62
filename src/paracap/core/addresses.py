"""Where `paracap up` has its servers and how to log in to them, for the workspace's other commands."""

import html
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from paracap.core.escape import without_logins
from paracap.core.files import read_json, write_json
from paracap.core.processes import LOOPBACK, is_alive
from paracap.core.workspace import Workspace

SECRET_FILE, USER, SIGN_IN_PATH = "up.secret", "paracap", "/signin"


@contextmanager
def announcing(workspace: Workspace, addresses: Mapping[str, str], secret: str) -> Iterator[None]:
    private = {workspace.state / SECRET_FILE: secret}
    for server, address in addresses.items():
        link = html.escape(sign_in_link(address, secret))
        private[sign_in_file(workspace, server)] = f'<meta http-equiv="refresh" content="0; url={link}">\n'
    workspace.state.mkdir(exist_ok=True)
    try:
        for file, text in private.items():
            file.unlink(missing_ok=True)
            file.touch(0o600, exist_ok=False)
            file.write_text(text, encoding="utf-8")
        write_json(_file(workspace), {"pid": os.getpid(), **addresses})
        yield
    finally:
        for file in (_file(workspace), *private):
            file.unlink(missing_ok=True)


def sign_in_link(address: str, secret: str) -> str:
    return f"{address}{SIGN_IN_PATH}#{secret}"


def sign_in_file(workspace: Workspace, server: str) -> Path:
    """A page that leads to that link, for when the link cannot be shown."""
    return workspace.state / f"open-{server}.html"


def log_in_to_up(workspace: Workspace) -> None:
    """Give the libraries the secret, if their variables name the servers of this workspace's `paracap up`."""

    def names(variable: str, server: str, path: str = "") -> bool:
        named = os.environ.get(variable, "").rstrip("/").replace("//localhost:", f"//{LOOPBACK}:")
        return bool(named) and named == f"{address_of(workspace, server)}{path}"

    with suppress(OSError):  # It is not running, or is another user's.
        secret = (workspace.state / SECRET_FILE).read_text(encoding="utf-8")
        if names("PREFECT_API_URL", "prefect", "/api"):
            os.environ["PREFECT_API_AUTH_STRING"] = secret
        # MLflow sends one login to both of its servers.
        named = [it for it in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI") if os.environ.get(it)]
        if named and all(names(variable, "mlflow") for variable in named):
            os.environ.update(MLFLOW_TRACKING_USERNAME=USER, MLFLOW_TRACKING_PASSWORD=secret)


def address_of(workspace: Workspace, server: str) -> str | None:
    """`mlflow` or `prefect`. None unless `paracap up` is running it now."""
    with suppress(OSError, ValueError):
        announced = read_json(_file(workspace))
        if is_alive(announced["pid"], since=_file(workspace).stat().st_mtime):
            return announced.get(server)
    return None


def mlflow_page(workspace: Workspace) -> str | None:
    """MLflow's UI, as a link for people."""
    named = os.environ.get("MLFLOW_TRACKING_URI")
    if not named:
        return address_of(workspace, "mlflow")
    return without_logins(named, "").rstrip("/") if urlsplit(named).scheme in ("http", "https") else None


def _file(workspace: Workspace) -> Path:
    return workspace.state / "up.json"
