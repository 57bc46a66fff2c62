"""Both ends of a stage: the process that DVC starts for it, and the flow's wait for that process."""

import os
import signal
import traceback
from importlib import import_module
from pathlib import Path

from paracap.core.errors import ParacapError, TransientError, from_os_error, full_disk
from paracap.core.files import read_json, write_json
from paracap.core.processes import end_with
from paracap.core.progress import copy_to_notes
from paracap.core.settings.params import read_sections
from paracap.core.workspace import LOCK_HELD, LOCK_HOLDER, Workspace
from paracap.pipeline import dvc_repo, journal
from paracap.pipeline.checkpoints import drop_spent_checkpoints
from paracap.pipeline.inputs import require_watched_inputs, watch_unseen_data
from paracap.pipeline.old_outputs import has_old_output
from paracap.pipeline.pins import write_pins
from paracap.pipeline.settle import outside_inputs, requiring_still

# Each stage, and the sections of params.yaml that DVC watches for it.
STAGES = {
    "split": ["data"],
    "features": ["features"],
    "teb": ["teb"],
    "train": ["model", "train"],
    "export": ["decode"],
    "evaluate": ["evaluate"],
    "register": ["names"],
}
READ_OUTSIDE = ("split", "features")
AFTER_TRAINING = ("export", "evaluate", "register")


class StageCrashedError(ParacapError):
    """Not the user's mistake: a fault in the code, or a process that the system killed."""

    exit_code = 1


class StageKilledError(StageCrashedError, TransientError):
    """Most often for want of memory, which another job may give back."""


def run_component(workspace: Workspace, stage: str) -> None:
    if stage not in STAGES:
        raise ParacapError(f"There is no stage named {stage!r}.", f"Choose one of: {', '.join(STAGES)}.")
    with workspace.lock(), journal.recording(workspace, stage):
        if stage in AFTER_TRAINING:
            drop_spent_checkpoints(workspace)
        write_pins(workspace, STAGES[stage])
        used = read_sections(workspace.params_file, STAGES[stage])
        try:
            settings = workspace.settings()
            if stage == "split":  # For a bare `dvc repro`, whose next run then sees them.
                watch_unseen_data(workspace, settings.data)
            with requiring_still(outside_inputs(workspace, settings)[stage] if stage in READ_OUTSIDE else []):
                import_module(f"paracap.components.{stage}").run(workspace, settings)
            if stage == "split" and settings.data.allow_outside:
                watch_unseen_data(workspace, settings.data)
        except OSError as error:
            raise from_os_error(error) from error
        except Exception as error:
            if no_room := full_disk(error):
                raise no_room from error
            raise
        # DVC reads the settings after the stage ends, and would file this result under the new ones.
        if read_sections(workspace.params_file, STAGES[stage]) != used:
            raise ParacapError(
                f"The settings of {stage} changed in params.yaml while it ran.", "Run again to use the new ones."
            )


def run_for_dvc(workspace: Workspace, stage: str) -> None:
    """`paracap stage`. Under a flow an error is left for the flow to report, so that the user reads it once."""
    under_flow = os.environ.get(LOCK_HELD) == str(workspace.home)
    if under_flow:
        # A killed flow has let go of the lock, so its stage must not go on to write beside the next run's.
        end_with(int(os.environ[LOCK_HOLDER]))
    os.chdir(workspace.root)
    try:
        if stage == "features":
            require_watched_inputs(workspace, workspace.settings().features)
        # A flow has checked already, and among several machines only the first writes to MLflow.
        if stage == "train" and not under_flow and os.environ.get("PET_NODE_RANK", "0") == "0":
            require_team_access(workspace)
        run_component(workspace, stage)
    except ParacapError as error:
        if not under_flow:
            raise
        write_json(_handover(workspace), [isinstance(error, TransientError), error.cause, error.hint])
        raise SystemExit(error.exit_code) from None
    except Exception:
        copy_to_notes(traceback.format_exc())
        raise


def require_team_access(workspace: Workspace) -> None:
    """Stop now if a team's MLflow would refuse the trained model. The workspace's own needs no such check."""
    if os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_REGISTRY_URI"):
        from paracap.registry.preflight import require_write_access

        require_write_access(workspace)


def reproduce_stage(workspace: Workspace, stage: str, force: bool = False) -> bool:
    """Have DVC bring one stage up to date, and raise the stage's own error. The caller holds the lock."""
    handover = _handover(workspace)
    handover.unlink(missing_ok=True)
    try:
        ran = dvc_repo.reproduce(workspace, stage, force)
        # Afterwards, since DVC may have brought it back from its run cache.
        return dvc_repo.reproduce(workspace, stage, force=True) if has_old_output(workspace, stage) else ran
    except dvc_repo.StageCommandError as error:
        journal.close_abandoned(workspace)
        # DVC ignores Ctrl-C while a stage runs, so only the stage has seen it.
        if error.status == 128 + signal.SIGINT:
            raise KeyboardInterrupt from None
        if handover.exists():
            may_pass, cause, hint = read_json(handover)
            raise (TransientError if may_pass else ParacapError)(cause, hint) from None
        if error.status == ParacapError.exit_code:  # It had no room even for the handover.
            raise ParacapError(f"The {stage} stage stopped.", "Its reason stands above.") from None
        raise (StageKilledError if error.status > 128 else StageCrashedError)(
            f"The {stage} stage crashed: {error}.",
            "If no traceback stands above, it may have run out of memory. Running again resumes at this stage.",
        ) from None


def _handover(workspace: Workspace) -> Path:
    return workspace.state / "failure.json"
