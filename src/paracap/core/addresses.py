"""Where the servers of `paracap up` are and how to log in to them, for the workspace's other commands."""

import html
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from paracap.core.escape import without_logins
from paracap.core.files import read_json, write_json
from paracap.core.processes import LOOPBACK, is_alive
from paracap.core.workspace import Workspace

USER, SIGN_IN_PATH = "paracap", "/signin"
# In the workspace's state folder. The last redirects to a server's sign-in link, for when that cannot be printed.
ADDRESSES_FILE, SECRET_FILE, SIGN_IN_FILE = "up.json", "up.secret", "open-{}.html"


@contextmanager
def publishing(workspace: Workspace, addresses: Mapping[str, str], secret: str) -> Iterator[None]:
    """The files exist during this block, and only their owner can read those that hold the secret."""
    private = {SECRET_FILE: secret}
    for server, address in addresses.items():
        link = html.escape(f"{address}{SIGN_IN_PATH}#{secret}")
        private[SIGN_IN_FILE.format(server)] = f'<meta http-equiv="refresh" content="0; url={link}">\n'
    workspace.state.mkdir(exist_ok=True)
    try:
        for name, text in private.items():
            file = workspace.state / name
            file.unlink(missing_ok=True)
            file.touch(0o600, exist_ok=False)
            file.write_text(text, encoding="utf-8")
        write_json(workspace.state / ADDRESSES_FILE, {"pid": os.getpid(), **addresses})
        yield
    finally:
        for name in (ADDRESSES_FILE, *private):
            (workspace.state / name).unlink(missing_ok=True)


def log_in_to_up(workspace: Workspace) -> None:
    """Give the libraries the secret, if their variables point to the servers of this workspace's `paracap up`."""

    def points_to(variable: str, server: str, path: str = "") -> bool:
        url = os.environ.get(variable, "").rstrip("/").replace("//localhost:", f"//{LOOPBACK}:")
        return url == f"{address_of(workspace, server)}{path}"

    with suppress(OSError):  # It is not running, or is another user's.
        secret = (workspace.state / SECRET_FILE).read_text(encoding="utf-8")
        if points_to("PREFECT_API_URL", "prefect", "/api"):
            os.environ["PREFECT_API_AUTH_STRING"] = secret
        # MLflow sends one login to both of its servers.
        variables = [it for it in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI") if os.environ.get(it)]
        if variables and all(points_to(variable, "mlflow") for variable in variables):
            os.environ.update(MLFLOW_TRACKING_USERNAME=USER, MLFLOW_TRACKING_PASSWORD=secret)


def address_of(workspace: Workspace, server: str) -> str | None:
    """`mlflow` or `prefect`. None unless `paracap up` is running it now."""
    file = workspace.state / ADDRESSES_FILE
    with suppress(OSError, ValueError):
        published = read_json(file)
        if is_alive(published["pid"], since=file.stat().st_mtime):
            return published.get(server)
    return None


def mlflow_page(workspace: Workspace) -> str | None:
    """MLflow's UI, as a link for people."""
    if not (uri := os.environ.get("MLFLOW_TRACKING_URI")):
        return address_of(workspace, "mlflow")
    return without_logins(uri, "").rstrip("/") if urlsplit(uri).scheme in ("http", "https") else None
