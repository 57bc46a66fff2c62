"""Ask DVC what is out of date, have it run a stage, and repair its files after a kill.

DVC runs in this process, so that a stage's progress bar has the terminal and DVC's errors arrive as exceptions. What
`dvc.repo.Repo`'s commands do not offer is marked "DVC's internals", and tested.
"""

import logging
import os
import sysconfig
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

from dvc.dvcfile import Lockfile
from dvc.exceptions import DvcException
from dvc.lock import LockError
from dvc.repo import Repo
from dvc.stage.exceptions import StageCmdFailedError

from paracap.core.errors import ParacapError, TransientError, full_disk
from paracap.core.files import read_json, remove, write_text
from paracap.core.processes import is_alive
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.pipeline.stages import REVIEWS, SCAN
from paracap.registry.champion_file import CHAMPION_FILE
from paracap.registry.remote_errors import storage_error

LOCK_BACKUP = "dvc.lock.before"


class StageCommandError(Exception):
    """A stage's process ended with an error."""

    @property
    def status(self) -> int:
        """As a shell gives it: 128 plus its number for a signal. DVC keeps it only at the end of its message."""
        code = int(str(self).rpartition(" ")[2])
        return 128 - code if code < 0 else code


def stage_order(workspace: Workspace) -> list[str]:
    """The stages of dvc.yaml, the user's own included, each after those that it depends on."""
    with repository(workspace) as repo:
        stages = repo.reproduce(str(workspace.dvc_file), dry=True, force=True)
    # Data that `dvc add` tracks, and the pipelines of other folders, may be among them.
    return [stage.name for stage in stages if Path(stage.path) == workspace.dvc_file]


def is_up_to_date(workspace: Workspace) -> bool:
    """The caller has scanned the data. DVC always counts that stage as changed, so it is left out."""
    with repository(workspace) as repo:  # No stage reads or writes the champion's folder.
        return all(stage.rpartition(":")[2] == SCAN or Path(stage).name == CHAMPION_FILE for stage in repo.status())


def has_new_data(workspace: Workspace) -> bool:
    """Whether the data differs from what dvc.lock says that split last read. The caller has scanned the data."""
    with repository(workspace) as repo:
        changes = [change for stage in repo.status(_target(workspace, "split")).values() for change in stage]
    deps = [dep for change in changes if isinstance(change, dict) for dep in change.get("changed deps", ())]
    return any(Path(dep).name not in (workspace.params_file.name, *REVIEWS) for dep in deps)


def input_hashes(workspace: Workspace) -> dict[str, str | None]:
    """The present hash of the scan, and of all that a stage reads and none writes. From DVC's internals."""
    with repository(workspace) as repo:
        stages = [stage for stage in repo.index.stages if Path(stage.path) == workspace.dvc_file]
        outputs = [out.fs_path for stage in stages if stage.name != SCAN for out in stage.outs]
        return {
            dep.def_path: dep.get_hash().value if dep.exists else None
            for stage in stages
            for dep in stage.deps
            if dep not in stage.params and not any(map(Path(dep.fs_path).is_relative_to, outputs))
            if dep.def_path not in REVIEWS  # The scan has those that give a text, and a rejection is no new data.
        }


def reproduce(workspace: Workspace, stage: str, force: bool = False) -> bool:
    """`dvc repro --single-item STAGE`. Returns False if the stage was up to date."""
    # dvc.yaml calls `paracap`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    with _writing(workspace) as repo:
        ran = repo.reproduce(_target(workspace, stage), single_item=True, force=force, run_env={"PATH": path})
        # DVC ignores a copy that fails, and later runs the stage again. By then its checkpoint would be gone.
        if any(out.use_cache and out.changed_cache() for it in ran for out in it.outs):
            raise ParacapError(
                f"DVC could not copy the outputs of {stage} into its cache.",
                "Check the free space, and run again. What was finished is kept.",
            )
        return bool(ran)


def commit(workspace: Workspace, stage: str) -> None:
    """`dvc commit STAGE`: record that it has been run."""
    with _writing(workspace) as repo:
        repo.commit(_target(workspace, stage), force=True)


def repair(workspace: Workspace) -> None:
    """DVC rewrites its files in place, and has no command for one that a kill cut short. This uses its internals."""
    dvc = workspace.root / ".dvc"
    with repository(workspace) as repo, repo.lock:
        # Half a copy of the features may be gigabytes. An experiment's copy writes here without this lock.
        if not any(dvc.glob("tmp/exps/*/*/dvc.yaml")):
            for path in dvc.glob("cache/files/*/*/.*.tmp"):
                remove(path)
        _release_stale_locks(dvc / "tmp" / "rwlock")
        if _is_cut_short(repo, workspace.dvc_lock):
            note("dvc.lock was cut short, so DVC goes back to what it knew before.")
            workspace.dvc_lock.unlink()
            with suppress(FileNotFoundError):
                (workspace.state / LOCK_BACKUP).replace(workspace.dvc_lock)


@contextmanager
def repository(workspace: Workspace) -> Iterator[Any]:
    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with Repo(str(workspace.root)) as repo:
            yield repo
    except ImportError as error:
        raise storage_error(error) or error from None
    except (DvcException, OSError) as error:
        raise _explain(error) from None


def _writing(workspace: Workspace) -> AbstractContextManager[Any]:
    """The repository, for a command that rewrites dvc.lock."""
    with suppress(FileNotFoundError):
        write_text(workspace.state / LOCK_BACKUP, workspace.dvc_lock.read_text(encoding="utf-8"))
    return repository(workspace)


def _explain(error: Exception) -> Exception:
    cause = error.__cause__ or error
    if isinstance(cause, StageCmdFailedError):
        return StageCommandError(str(cause))
    if isinstance(error, LockError) or isinstance(cause, LockError):
        return TransientError("Another DVC command is using the workspace.", "Run again once it has ended.")
    if explained := full_disk(error) or storage_error(error):
        return explained
    if isinstance(cause, FileNotFoundError | PermissionError) and cause.filename:
        return ParacapError(
            f"DVC cannot open {cause.filename}: {cause.strerror}.",
            "It reads every file in the data. Remove a broken link, or correct the file's permissions.",
        )
    said = ": ".join(dict.fromkeys(map(str, (error, cause))))
    return ParacapError(f"DVC stopped: {said}", "`dvc repro --verbose` shows more.")


def _target(workspace: Workspace, stage: str) -> str:
    return f"{os.path.relpath(workspace.dvc_file)}:{stage}"


def _release_stale_locks(file: Path) -> None:
    """DVC forgets a dead process's locks by itself, but not once another process has that number."""
    with suppress(FileNotFoundError, ValueError):
        locks = read_json(file)
        holders = [*locks.get("write", {}).values(), *(it for each in locks.get("read", {}).values() for it in each)]
        if any(is_alive(holder["pid"], since=file.stat().st_mtime) for holder in holders):
            return
    file.unlink(missing_ok=True)


def _is_cut_short(repo: Any, file: Path) -> bool:
    if not file.exists() or b"<<<<<<<" in file.read_bytes():  # A merge conflict is the user's to resolve.
        return False
    with suppress(DvcException):
        return not Lockfile(repo, str(file)).load()
    return True
