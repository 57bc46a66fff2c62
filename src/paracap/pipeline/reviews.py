"""Keep the log of reviews and its photos in DVC, and take an erased item out of DVC's cache."""

import hashlib
import json
import shutil
from contextlib import suppress
from pathlib import Path

from dvc.output import OutputAlreadyTrackedError

from paracap.core.errors import ParacapError
from paracap.core.files import replacing
from paracap.core.settings.params import read_yaml
from paracap.core.workspace import Workspace
from paracap.data.reviews import ItemKey, ReviewLog
from paracap.data.reviews.cache import drop_drafts, drop_fetched_photos
from paracap.data.reviews.training import training_log
from paracap.pipeline.dvc_repo import repository
from paracap.pipeline.dvc_store import drop_copies, stored_files, why_cache_is_left
from paracap.pipeline.inputs import dvc_pointer


def track_reviews(workspace: Workspace) -> None:
    """`dvc add` the log and its photos, once the log has all that another clone added to it."""
    if workspace.root != workspace.home:
        _copy_to_experiment(workspace)
        return
    log = ReviewLog(workspace)
    _merge_tracked(workspace, log)
    _add(workspace, log)


def erase_item(workspace: Workspace, log: ReviewLog, key: ItemKey) -> list[str]:
    """Erase it from the log and from the caches. Returns a sentence for each place that may still hold it."""
    # A run that has read the item would put it back into the cache.
    with workspace.lock():
        _merge_tracked(workspace, log)
        entries = log.entries()
        erased = entries.pop(key, ())
        others = {name for own in entries.values() for entry in own for name in entry.photos}
        photos = {name for entry in erased for name in entry.photos} - others
        texts = {json.dumps(entry.text, ensure_ascii=False).encode() for entry in erased if entry.text}
        # The caches go first, since only the entries say what to look for there.
        if not (reason := why_cache_is_left(workspace)) and erased:
            drop_copies(workspace, key.digest, photos, texts)
        drop_drafts(workspace, key.digest)
        drop_fetched_photos(workspace, (log.photo_folder / name for name in photos))
        log.erase(key)
        _add(workspace, log)
    return [
        *([f"DVC's cache keeps its copies, because {reason}."] if reason else []),
        "If a run has learned it, the stages' outputs have it until the next `paracap run`.",
        "Trained models, MLflow's files, sweeps' trials, DVC's remotes and filled sheets keep what they have.",
    ]


def saved_copy(workspace: Workspace, md5: str, size: int) -> bytes | None:
    """The log as it was when it had this hash. As a rule that is how it still begins, and else DVC may have it."""
    if _begins_with(workspace.reviews_file, md5, size):
        return workspace.reviews_file.read_bytes()[:size]
    return files[""].read_bytes() if (files := stored_files(workspace, md5)) else None


def _begins_with(file: Path, md5: str, size: int) -> bool:
    return file.exists() and hashlib.md5(file.read_bytes()[:size], usedforsecurity=False).hexdigest() == md5


def _merge_tracked(workspace: Workspace, log: ReviewLog) -> None:
    """After a `git pull`, the pointers may name decisions that this clone lacks. Adding would drop those."""
    if (tracked := _tracked(log.file)) and not _begins_with(log.file, *tracked):
        if (content := saved_copy(workspace, *tracked)) is None:
            pointer = dvc_pointer(log.file).name
            raise ParacapError(
                f"{pointer} names reviews that are neither here nor on DVC's remote.",
                f"Run `dvc push` where they were made. To go on without them, delete {pointer}.",
            )
        log.merge(content)
    if (missing := log.restore_photos()) and (tracked := _tracked(log.photo_folder)):
        stored = stored_files(workspace, tracked[0]) or {}
        log.photo_folder.mkdir(exist_ok=True)
        for name in missing & stored.keys():
            with replacing(log.photo_folder / name) as copy:
                shutil.copyfile(stored[name], copy)


def _tracked(path: Path) -> tuple[str, int] | None:
    """The hash and the size that `dvc add` recorded for it."""
    if not (pointer := dvc_pointer(path)).exists():
        return None
    try:
        (out,) = read_yaml(pointer)["outs"]
        return out["md5"], out["size"]
    except (KeyError, TypeError, ValueError):
        raise ParacapError(f"{pointer} is damaged.", "Restore it with git.") from None


def _add(workspace: Workspace, log: ReviewLog) -> None:
    if not log.file.exists():
        return
    log.photo_folder.mkdir(exist_ok=True)
    # Relinking would replace the files under a reviewer. Whoever has put one in git has chosen to keep it there.
    with repository(workspace) as repo:
        with log.repaired(), suppress(OutputAlreadyTrackedError):
            repo.add(str(log.file), relink=False)
        with suppress(OutputAlreadyTrackedError):
            repo.add(str(log.photo_folder), relink=False)


def _copy_to_experiment(workspace: Workspace) -> None:
    """DVC gives its copy of the workspace the reviews only once their pointers are in git."""
    ours, theirs = ReviewLog(workspace), training_log(workspace)
    if ours.entries() and not theirs.file.exists():
        ours.restore_photos()
        with ours.repaired():
            shutil.copyfile(ours.file, theirs.file)
    if theirs.file.exists() and ours.photo_folder.exists() and not theirs.photo_folder.exists():
        shutil.copytree(ours.photo_folder, theirs.photo_folder)
