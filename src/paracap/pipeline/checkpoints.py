"""What names a training job, where it keeps its checkpoint, and for how long."""

import os
from pathlib import Path

from paracap.core.files import file_digest, remove, value_digest
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.inference.manifest import ENCODER_INFO
from paracap.pipeline.inputs import code_digests, named_digests
from paracap.pipeline.stages import stage_settings


def fingerprint(workspace: Workspace, settings: Settings) -> str:
    """Names a training job by its settings, its data and its code, both the user's and paracap's."""
    inputs = (workspace.photos_file, workspace.vocabulary_file, workspace.encoder / ENCODER_INFO, workspace.bank_file)
    digests = [*map(file_digest, inputs), *named_digests(workspace, settings, "train"), *code_digests("train")]
    return value_digest([stage_settings("train", settings), digests])


def checkpoint_file(workspace: Workspace, job: str) -> Path:
    return workspace.checkpoints / job


def start_folder(workspace: Workspace, job: str) -> Path:
    """The weights that it began from, if any."""
    return workspace.checkpoints / f"{job}.start"


def release_checkpoint(workspace: Workspace, job: str) -> None:
    """Its model is written. But DVC deletes a model that it has yet to record, so under DVC it waits a stage."""
    remove(start_folder(workspace, job))
    if (checkpoint := checkpoint_file(workspace, job)).exists():  # With no epochs there is none.
        checkpoint.with_suffix(".spent").touch()
    if "DVC_STAGE" not in os.environ:
        drop_released_checkpoints(workspace)


def drop_released_checkpoints(workspace: Workspace) -> None:
    for mark in workspace.checkpoints.glob("*.spent"):
        mark.with_suffix("").unlink(missing_ok=True)
        mark.unlink()


def abandoned_checkpoints(workspace: Workspace) -> list[Path]:
    """All but those of a job that stopped after the workspace's model was made, which the next run resumes."""
    files = sorted(workspace.checkpoints.glob("[!.]*"), key=lambda file: file.stat().st_mtime)
    made = workspace.model.stat().st_mtime if workspace.model.exists() else 0
    stopped = files[-1].stem if files and files[-1].stat().st_mtime >= made else None
    return [file for file in files if file.stem != stopped]
