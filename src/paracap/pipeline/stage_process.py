"""What surrounds a component in the process that DVC starts for its stage."""

import os
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from paracap.core.errors import ParacapError, TransientError, first_few, from_os_error, full_disk
from paracap.core.files import write_json
from paracap.core.plugins import add_search_path
from paracap.core.processes import end_with
from paracap.core.progress import forward_note, note
from paracap.core.settings.params import flatten, read_sections
from paracap.core.settings.schema import Settings
from paracap.core.workspace import LOCK_HELD, LOCK_HOLDER, WORKSPACE_FORMAT, Workspace, stored_format
from paracap.pipeline import recovery
from paracap.pipeline.checkpoints import drop_released_checkpoints
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.pipeline.inputs import outside_inputs, plugin_names
from paracap.pipeline.pins import write_pins
from paracap.pipeline.settle import requiring_unchanged
from paracap.pipeline.stages import STAGES, borrowed, upstream


@contextmanager
def running(workspace: Workspace, name: str) -> Iterator[Settings]:
    """Hold the lock, record any failure, and fail if the stage's inputs change under it."""
    if name not in STAGES:
        raise ParacapError(f"There is no stage named {name!r}.", f"Choose one of: {', '.join(STAGES)}.")
    sections = STAGES[name].sections
    with workspace.lock(), recovery.recording(workspace, name):
        _require_current_dvc_file(workspace)
        if {"train", "export"}.intersection(upstream(name)):
            drop_released_checkpoints(workspace)
        write_pins(workspace, [*sections, *borrowed(name, workspace.settings())])
        used, settings = read_sections(workspace.params_file, sections), workspace.settings()
        add_search_path(workspace.root, plugin_names(settings))
        try:
            with requiring_unchanged(outside_inputs(workspace, settings, name)):
                yield settings
        except OSError as error:
            raise from_os_error(error) from error
        except Exception as error:
            if no_room := full_disk(error):
                raise no_room from error
            raise
        # DVC reads the settings after the stage ends, and would file this result under the new ones.
        if read_sections(workspace.params_file, sections) != used or _has_other_checkers(workspace, name, settings):
            raise ParacapError(
                f"The settings of {name} changed in params.yaml while it ran.", "Run again to use the new ones."
            )


@contextmanager
def started_by_dvc(workspace: Workspace, name: str) -> Iterator[None]:
    """Under a flow an error is left for the flow to report, so that the user reads it once."""
    os.chdir(workspace.root)
    if os.environ.get(LOCK_HELD) != str(workspace.home):
        # A flow checks this at its start. Among several machines only the first writes to MLflow.
        if name == "train" and os.environ.get("PET_NODE_RANK", "0") == "0":
            require_server_access(workspace)
        yield
        return
    # A killed flow has let go of the lock, so its stage must not go on to write beside the next run's.
    end_with(int(os.environ[LOCK_HOLDER]))
    try:
        yield
    except ParacapError as error:
        write_json(workspace.stage_error, [isinstance(error, TransientError), error.cause, error.hint])
        raise SystemExit(error.exit_code) from None
    except Exception:
        forward_note(traceback.format_exc())
        raise


def require_server_access(workspace: Workspace) -> None:
    """Stop now if an MLflow server would refuse the trained model. The workspace's own needs no such check."""
    if os.environ.get("MLFLOW_TRACKING_URI") or os.environ.get("MLFLOW_REGISTRY_URI"):
        from paracap.registry.preflight import require_write_access  # It loads MLflow, which takes seconds.

        require_write_access(workspace)


def _has_other_checkers(workspace: Workspace, name: str, used: Settings) -> bool:
    if not (keys := borrowed(name, used)):
        return False
    now = flatten(read_sections(workspace.params_file, ["decode", "evaluate"]))
    return any(now.get(key) != flatten(used)[key] for key in keys)


def _require_current_dvc_file(workspace: Workspace) -> None:
    """A bare `dvc repro` has read the file already, so a change to it counts only from the next one."""
    is_old, added = stored_format(workspace.dvc_file) != WORKSPACE_FORMAT, update_dvc_file(workspace)
    if "DVC_STAGE" not in os.environ:
        return
    # The copy of `dvc exp run --temp` has no next run, in which a change could be missed.
    if added and workspace.root == workspace.home:
        raise ParacapError(
            f"dvc.yaml did not list {first_few(added)}, so DVC would not have noticed a change there.",
            "It is listed now. Run again.",
        )
    if is_old:
        note("dvc.yaml has been upgraded. The next run splits the data again, which may change the scores.")
