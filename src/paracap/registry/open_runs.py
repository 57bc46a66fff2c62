"""Close the MLflow runs that were left "running", by a process that was killed or whose server had gone.

A process holds a lock on a small file for as long as it lives, and tags its runs with that file's name. A file that can
be locked thus names runs that nobody will finish, whatever has become of process numbers and host names since.
"""

import os
import secrets
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout
from mlflow import MlflowClient

from paracap.core.files import value_digest
from paracap.core.workspace import Workspace

OWNER_TAG = "paracap.owner"
ABANDONED = "Its process ended without a word."


def owner_tag(workspace: Workspace, experiment: str) -> dict[str, str]:
    """The tag for a run that this process is about to open."""
    return {OWNER_TAG: Path(_held(_folder(workspace), experiment).lock_file).name}


def close_ownerless(client: MlflowClient, workspace: Workspace) -> None:
    for file in _folder(workspace).glob("*-*"):
        with suppress(Timeout):
            with FileLock(file, blocking=False):
                search = f"tags.`{OWNER_TAG}` = '{file.name}' AND attributes.status = 'RUNNING'"
                for run in client.search_runs([file.name.rpartition("-")[0]], search):
                    client.set_tag(run.info.run_id, "paracap.error", ABANDONED)
                    client.set_terminated(run.info.run_id, "KILLED")
            file.unlink(missing_ok=True)


@cache
def _held(folder: Path, experiment: str) -> BaseFileLock:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / f"{experiment}-{secrets.token_hex(8)}", thread_local=False)
    lock.acquire()
    return lock


def _folder(workspace: Workspace) -> Path:
    """One for each server, since only that server can close its runs."""
    return workspace.state / "owners" / value_digest(os.environ.get("MLFLOW_TRACKING_URI", ""))[:8]
