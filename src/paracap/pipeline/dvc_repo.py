"""Ask DVC what is out of date, and have it run a stage.

DVC runs in this process, so that a stage's progress bar has the terminal and DVC's errors arrive as exceptions.
"""

import logging
import os
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any

import regex

from paracap.core.errors import ParacapError, TransientError, full_disk
from paracap.core.workspace import Workspace
from paracap.pipeline import recovery
from paracap.registry.remote_errors import storage_error


class StageCommandError(Exception):
    """A stage's process ended with an error."""

    @property
    def status(self) -> int:
        """As a shell gives it: 128 plus its number for a signal. DVC keeps it only in its message."""
        found = regex.search(r"exited with (-?\d+)$", str(self))
        code = int(found[1]) if found else 1
        return 128 - code if code < 0 else code


def recover(workspace: Workspace) -> None:
    """Undo what an earlier run left half done. The caller holds the lock."""
    recovery.sweep_drafts(workspace)
    with repository(workspace) as repo:
        recovery.mend_dvc(workspace, repo)


def stage_order(workspace: Workspace) -> list[str]:
    """The stages of dvc.yaml, each after those that it depends on."""
    with repository(workspace) as repo:
        graph = repo.index.graph
        needs = {stage: list(graph.successors(stage)) for stage in graph}
    # Data that `dvc add` tracks, and the pipelines of other folders, are in the graph too.
    ordered = TopologicalSorter(needs).static_order()
    return [stage.name for stage in ordered if Path(stage.path) == workspace.dvc_file]


def is_up_to_date(workspace: Workspace) -> bool:
    with repository(workspace) as repo:
        return not repo.status()


def has_new_data(workspace: Workspace) -> bool:
    """Whether the data differs from what dvc.lock says that split last read."""
    with repository(workspace) as repo:
        split = repo.stage.load_one(str(workspace.dvc_file), "split")
        # Its command changes with the list of linked folders and split lists.
        return split.cmd_changed or any(dep.hash_info != dep.get_hash() for dep in split.deps if not _is_settings(dep))


def input_hashes(workspace: Workspace) -> dict[str, str | None]:
    """DVC's present hash of each file and folder that a stage reads and no stage writes."""
    with repository(workspace) as repo:
        stages = [stage for stage in repo.index.stages if Path(stage.path) == workspace.dvc_file]
        outputs = [out.fs_path for stage in stages for out in stage.outs]
        return {
            dep.def_path: dep.get_hash().value if dep.exists else None
            for stage in stages
            for dep in stage.deps
            if not _is_settings(dep) and not any(map(Path(dep.fs_path).is_relative_to, outputs))
        }


def _is_settings(dependency: object) -> bool:
    from dvc.dependency import ParamsDependency

    return isinstance(dependency, ParamsDependency)


def reproduce(workspace: Workspace, stage: str, force: bool = False) -> bool:
    """`dvc repro --single-item STAGE`. Returns False if the stage was up to date."""
    # dvc.yaml calls `paracap`, which must be this one even if its environment is not activated.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    recovery.keep_lock_file(workspace)
    with repository(workspace) as repo:
        target = f"{os.path.relpath(workspace.dvc_file)}:{stage}"
        ran = repo.reproduce(target, single_item=True, force=force, run_env={"PATH": path})
        # DVC passes over a copy that fails, and later runs the stage again. By then its checkpoint would be gone.
        if any(out.use_cache and out.changed_cache() for it in ran for out in it.outs):
            raise ParacapError(
                f"DVC could not copy the outputs of {stage} into its cache.",
                "Check the free space, and run again. What was finished is kept.",
            )
        return bool(ran)


@contextmanager
def repository(workspace: Workspace) -> Iterator[Any]:
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo
    from dvc.stage.exceptions import StageCmdFailedError

    for name in ("dvc", "dvc_data", "dvc_objects"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        with Repo(str(workspace.root)) as repo:
            yield repo
    except ImportError as error:
        raise storage_error(error) or error from None
    except (DvcException, OSError) as error:
        causes = [error, *([error.__cause__] if error.__cause__ else [])]
        if any(isinstance(cause, StageCmdFailedError) for cause in causes):
            raise StageCommandError(str(causes[-1])) from None
        if any(isinstance(cause, LockError) for cause in causes):
            raise TransientError(
                "Another DVC command is using the workspace.", "Run again once it has ended."
            ) from None
        if explained := full_disk(error) or storage_error(error):
            raise explained from None
        if isinstance(causes[-1], FileNotFoundError | PermissionError) and causes[-1].filename:
            raise ParacapError(
                f"DVC cannot open {causes[-1].filename}: {causes[-1].strerror}.",
                "It reads every file in the data. Remove a broken link, or correct the file's permissions.",
            ) from None
        raise ParacapError(f"DVC stopped: {': '.join(map(str, causes))}", "`dvc repro --verbose` shows more.") from None
