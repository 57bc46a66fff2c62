"""Where `paracap up` has its servers, for the workspace's other commands."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

from paracap.files import read_json, write_json
from paracap.logins import without_logins
from paracap.ops.processes import is_alive
from paracap.ops.workspace import Workspace


@contextmanager
def announcing(workspace: Workspace, addresses: Mapping[str, str]) -> Iterator[None]:
    write_json(_file(workspace), {"pid": os.getpid(), **addresses})
    try:
        yield
    finally:
        _file(workspace).unlink(missing_ok=True)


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
