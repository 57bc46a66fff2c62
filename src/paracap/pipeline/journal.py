"""See that every stage that fails is recorded in MLflow, even one whose process was killed.

While a stage runs, a small file says so. One that is still there when the lock is next taken marks a stage that died.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from paracap.core.errors import ParacapError, from_os_error
from paracap.core.files import read_json, write_json
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.pipeline.recovery import sweep_drafts


@contextmanager
def recording(workspace: Workspace, stage: str) -> Iterator[None]:
    """The caller holds the workspace's lock."""
    close_abandoned(workspace)
    write_json(_entry(workspace), {"stage": stage, "run": None})
    try:
        yield
    except KeyboardInterrupt:
        _close(workspace, "KILLED", "It was interrupted.")
        raise
    except Exception as error:
        _close(workspace, "FAILED", str(error) if isinstance(error, ParacapError) else repr(error))
        raise
    _entry(workspace).unlink()


def attach_run(workspace: Workspace, run: str) -> None:
    """From here on, a failure of the running stage is this run's."""
    write_json(_entry(workspace), read_json(_entry(workspace)) | {"run": run})


def close_abandoned(workspace: Workspace) -> None:
    if _entry(workspace).exists():
        sweep_drafts(workspace)
        _close(workspace, "KILLED", "Its process ended without a word.")


def _close(workspace: Workspace, status: str, message: str) -> None:
    # Imported here because MLflow takes seconds to load, and several stages need it only when they fail.
    from paracap.registry.client import connect
    from paracap.registry.tracking import Tracker

    entry: dict[str, Any] = {"stage": "unknown", "run": None}
    with suppress(ValueError):  # A power cut can leave the file empty.
        entry = read_json(_entry(workspace))
    try:
        with connect(workspace) as client:
            Tracker(client, workspace).record_failure(entry["run"], entry["stage"], status, message)
    except (ParacapError, OSError) as caught:
        error = from_os_error(caught) if isinstance(caught, OSError) else caught
        # The stage's own error matters more, and is often this same one. `open_runs` closes the run later.
        if not message.startswith(error.cause):
            note(f"The failure of {entry['stage']} could not be recorded. {error.cause}")
    _entry(workspace).unlink()


def _entry(workspace: Workspace) -> Path:
    return workspace.state / "running.json"
