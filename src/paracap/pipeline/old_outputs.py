"""Outputs of an earlier paracap that DVC takes for up to date, and that must be made again once."""

from paracap.core.files import read_json
from paracap.core.workspace import Workspace
from paracap.data.dataset import SPLIT_FORMAT
from paracap.inference.manifest import holds_training_texts


def has_old_output(workspace: Workspace, stage: str) -> bool:
    if stage == "split" and workspace.split_summary.exists():  # One of format 1 may hold out twins of training photos.
        return read_json(workspace.split_summary).get("format", 1) < SPLIT_FORMAT
    return stage == "export" and holds_training_texts(workspace.bundle)
