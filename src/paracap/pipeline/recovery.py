"""Record every stage that fails in MLflow, even one that was killed, and clear away what a killed process left.

While a stage runs, a small file says so. One that is still there when the lock is next taken marks a stage that died.
The caller holds the workspace's lock.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from paracap.core.errors import ParacapError, from_os_error
from paracap.core.files import read_json, remove, temp_file_owner, write_json
from paracap.core.processes import is_alive
from paracap.core.progress import note
from paracap.core.workspace import Workspace

MARKER = "running.json"


@contextmanager
def recording(workspace: Workspace, stage: str) -> Iterator[None]:
    record_killed_stage(workspace)
    write_json(workspace.state / MARKER, {"stage": stage})
    try:
        yield
    except KeyboardInterrupt:
        _record(workspace, stage, "KILLED", "It was interrupted.")
        raise
    except Exception as error:
        _record(workspace, stage, "FAILED", str(error) if isinstance(error, ParacapError) else repr(error))
        raise
    (workspace.state / MARKER).unlink()


def record_killed_stage(workspace: Workspace) -> None:
    if (workspace.state / MARKER).exists():
        remove_stale_temp_files(workspace)
        stage = "unknown"
        with suppress(ValueError):  # A power cut can leave the file empty.
            stage = read_json(workspace.state / MARKER)["stage"]
        _record(workspace, stage, "KILLED", "Its process was killed.")


def remove_stale_temp_files(workspace: Workspace) -> None:
    """Other commands write here without the lock, so a half-written file goes only if its process has."""
    paths = list(workspace.root.iterdir())
    downloads = workspace.fetched_photos, workspace.root / "data" / "stanford"
    for top in (workspace.model.parent, workspace.reports, workspace.state, *downloads):
        for folder, folders, files in os.walk(top):
            paths += [Path(folder, name) for name in (*folders, *files) if name.startswith(".")]
    for path in paths:
        if (owner := temp_file_owner(path)) and not is_alive(owner):
            remove(path)


def _record(workspace: Workspace, stage: str, status: str, message: str) -> None:
    # MLflow takes seconds to load, and several stages need it only when they fail.
    from paracap.registry.tracking import open_tracker

    try:
        with open_tracker(workspace) as tracker:
            tracker.record_failure(stage, status, message)
    except (ParacapError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        # The stage's own error matters more, and is often this same one. The next training closes any open run.
        if not message.startswith(error.cause):
            note(f"The failure of {stage} could not be recorded. {error.cause}")
    (workspace.state / MARKER).unlink()
