"""What a retraining adds to a run: whether there is anything new, and which weights to start from."""

import time
from contextlib import suppress
from pathlib import Path

from paracap.core.files import read_json, value_digest, write_json, write_text
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.pipeline import dvc_repo
from paracap.pipeline.dvc_file import has_own_command
from paracap.pipeline.pins import pinned
from paracap.pipeline.runner import refresh_inputs, reproduce_stage
from paracap.pipeline.stages import SCAN, STAGES
from paracap.registry import gate, promotion
from paracap.registry.clones import open_synced
from paracap.registry.versions import CHAMPION, open_registry

# On the registered model. A worker that is thrown away after each run has no dvc.lock to tell it what was done last.
INPUTS_TAG = "paracap.retrained_on"
LAST_FAILURE = "retraining-failure.json"
REPEAT_ALERT_SECONDS = 20 * 3600  # Under a day, so that a nightly run always alerts.


def inputs_digest(workspace: Workspace) -> str:
    """A digest of the data, the other files and the settings that a retraining's outcome depends on."""
    sections = {name for stage in STAGES.values() for name in stage.sections}
    # As the stages will leave them, or their pins would count as a change the next night.
    settings = pinned(workspace, workspace.settings(), sections)
    # Otherwise each promotion would be a reason to train again.
    ignored = {"train": {"start_from"}} if settings.schedule.warm_start else None
    values = settings.model_dump(include=sections, exclude=ignored)
    return value_digest([values, gate.settings_key(workspace, settings.gate), dvc_repo.input_hashes(workspace)])


def has_new_inputs(workspace: Workspace) -> bool:
    refresh_inputs(workspace)
    if has_own_command(workspace, SCAN):
        reproduce_stage(workspace, SCAN)
    with open_synced(workspace) as registry:
        promotion.sync_champion(registry)
        return registry.model_tag(INPUTS_TAG) != inputs_digest(workspace)


def record_inputs(workspace: Workspace, digest: str) -> None:
    with open_registry(workspace) as registry:
        registry.set_model_tag(INPUTS_TAG, digest)


def start_from_champion(workspace: Workspace) -> None:
    """By its number and in params.yaml, so that DVC sees it and the model can be made again."""
    with open_registry(workspace) as registry:
        champion = registry.with_alias(CHAMPION)
    if champion and dvc_repo.has_new_data(workspace):
        write_text(workspace.params_file, edit_params(workspace.params_file, [f"train.start_from={champion.version}"]))


def unfinished_marker(workspace: Workspace) -> Path:
    """It exists from when a retraining finds work until that is done, or fails in a way that the user must fix."""
    return workspace.state / "retraining"


def finish(workspace: Workspace) -> None:
    for file in (unfinished_marker(workspace), workspace.state / LAST_FAILURE):
        file.unlink(missing_ok=True)


def is_new_failure(workspace: Workspace, message: str) -> bool:
    """A lasting failure is reported once a day, and not at every run."""
    file = workspace.state / LAST_FAILURE
    with suppress(OSError, ValueError):
        if read_json(file) == message and time.time() - file.stat().st_mtime < REPEAT_ALERT_SECONDS:
            return False
    with suppress(OSError, ValueError):
        write_json(file, message)
    return True
