"""Where a training job keeps its checkpoint, and for how long."""

import os
from pathlib import Path

from paracap.core.files import remove
from paracap.core.workspace import Workspace


def checkpoint_file(workspace: Workspace, fingerprint: str) -> Path:
    return _folder(workspace) / fingerprint


def start_folder(workspace: Workspace, fingerprint: str) -> Path:
    """The weights that it began from, if any."""
    return _folder(workspace) / f"{fingerprint}.start"


def spend_checkpoint(workspace: Workspace, fingerprint: str) -> None:
    """Its model is written. But DVC deletes a model that it has yet to record, so under DVC it waits a stage."""
    file = checkpoint_file(workspace, fingerprint)
    remove(start_folder(workspace, fingerprint))
    if "DVC_STAGE" in os.environ:
        file.with_suffix(".spent").touch()
    else:
        file.unlink(missing_ok=True)


def drop_spent_checkpoints(workspace: Workspace) -> None:
    for mark in _folder(workspace).glob("*.spent"):
        mark.with_suffix("").unlink(missing_ok=True)
        mark.unlink()


def abandoned_checkpoints(workspace: Workspace) -> list[Path]:
    """All but those of a job that stopped after the workspace's model was made, which the next run carries on."""
    files = sorted(_folder(workspace).glob("[!.]*"), key=lambda file: file.stat().st_mtime)
    made = workspace.model.stat().st_mtime if workspace.model.exists() else 0
    stopped = files[-1].stem if files and files[-1].stat().st_mtime >= made else None
    return [file for file in files if file.stem != stopped]


def _folder(workspace: Workspace) -> Path:
    return workspace.state / "checkpoints"
