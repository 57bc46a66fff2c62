"""The flow's side of a stage: check what can be checked at once, have DVC run it, and raise its error."""

import os
import signal
from collections.abc import Sequence

from paracap.core.errors import ParacapError, TransientError
from paracap.core.files import read_json, write_json, write_text
from paracap.core.settings.params import edit_params, read_yaml, settings_from_edit
from paracap.core.settings.switching import with_implied
from paracap.core.workspace import Workspace
from paracap.data.readers import require_data
from paracap.pipeline import dvc_repo, recovery
from paracap.pipeline.dvc_file import has_own_command, update_dvc_file
from paracap.pipeline.inputs import require_named, scan_data
from paracap.pipeline.reviews import track_reviews
from paracap.pipeline.stage_process import require_server_access
from paracap.pipeline.stages import SCAN
from paracap.registry.databases import MLFLOW, Database

# DVC sees neither all the data nor the registry, so it cannot know that these are up to date. Unless the user has
# edited their commands they run in the caller's own process, which has already spent the seconds of their imports.
EVERY_TIME = (SCAN, "register")


class StageCrashedError(ParacapError):
    """Not the user's mistake: a fault in the code, or a process that the system killed."""

    exit_code = 1


class StageKilledError(StageCrashedError, TransientError):
    """Most often for want of memory, which another job may give back."""


def recover(workspace: Workspace) -> None:
    """Undo what an earlier run left half done. The caller holds the lock."""
    recovery.remove_stale_temp_files(workspace)
    dvc_repo.repair(workspace)


def preflight(workspace: Workspace, assignments: Sequence[str] = ()) -> bool:
    """Apply the assignments, and return whether every stage is up to date. The caller holds the lock."""
    if not os.environ.get("MLFLOW_TRACKING_URI"):
        # Now, and not after an hour of encoding photos.
        Database(MLFLOW, workspace.mlflow_database).require_usable()
    with recovery.recording(workspace, "preflight"):
        if assignments:
            assignments = with_implied(read_yaml(workspace.params_file), assignments)
        edited = edit_params(workspace.params_file, assignments) if assignments else None
        settings = workspace.settings() if edited is None else settings_from_edit(edited)
        require_data(*workspace.data_paths(settings.data))
        require_named(workspace, settings)
        if edited is not None:  # Only now that the new settings are known to be good.
            write_text(workspace.params_file, edited)
        refresh_inputs(workspace)
        has_commands_to_run = any(has_own_command(workspace, stage) for stage in EVERY_TIME)
        if not (up_to_date := not has_commands_to_run and dvc_repo.is_up_to_date(workspace)):
            require_server_access(workspace)
        return up_to_date


def refresh_inputs(workspace: Workspace) -> None:
    """Do the scan stage's work in this process, so that DVC can be asked what is out of date."""
    track_reviews(workspace)
    update_dvc_file(workspace)
    write_json(workspace.scan_file, scan_data(workspace, workspace.settings().data))


def reproduce_stage(workspace: Workspace, stage: str, force: bool = False) -> bool:
    """Bring one stage up to date, and return whether it had work to do. The caller holds the lock."""
    workspace.stage_error.unlink(missing_ok=True)
    try:
        return dvc_repo.reproduce(workspace, stage, force)
    except dvc_repo.StageCommandError as error:
        recovery.record_killed_stage(workspace)
        # DVC ignores Ctrl-C while a stage runs, so only the stage has seen it.
        if error.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        if workspace.stage_error.exists():
            is_transient, cause, hint = read_json(workspace.stage_error)
            raise (TransientError if is_transient else ParacapError)(cause, hint) from None
        if error.status == ParacapError.exit_code:  # It had no room even for that file.
            raise ParacapError(f"The {stage} stage stopped.", "Its reason is printed above.") from None
        raise (StageKilledError if error.status > 128 else StageCrashedError)(
            f"The {stage} stage crashed: {error}.",
            "If no traceback is printed above, it may have run out of memory. Running again resumes at this stage.",
        ) from None
