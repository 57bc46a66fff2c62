"""The log of reviewers' decisions. It is only ever appended to, except to erase an item.

DVC tracks the log and its photos, so a checkout or a pull may replace them at any moment. Each decision is therefore
saved to a backup too, which DVC never touches, and the log is read as the two together.
"""

import os
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock

from paracap.core.errors import ParacapError, from_os_error
from paracap.core.escape import printable
from paracap.core.files import add_lines, file_digest, replacing
from paracap.core.images import SUFFIXES
from paracap.core.workspace import Workspace
from paracap.data.drafts import checksum
from paracap.data.reviews.entries import Decision, Erasure, ItemKey, entry_problem, parse_entry, photo_names, to_lines
from paracap.data.reviews.index import Index, not_undone
from paracap.data.reviews.journal import Journal, fsync

IGNORED_REVIEWS = ("/reviews.jsonl", "/reviewed")  # As `dvc add` writes them in .gitignore.


class ConflictError(ParacapError):
    """Someone else has decided on the item since this reviewer saw it."""


class ReviewLog:
    """Threads and processes may share one log. Reading it writes nothing."""

    def __init__(self, workspace: Workspace) -> None:
        self.file, self.photo_folder = workspace.reviews_file, workspace.reviewed_photos
        self._backup_folder = workspace.reviews_backup
        self._parse = cache(parse_entry)  # Most lines are in both files.
        self._log = Journal(self.file, self._parse)
        self._backup = Journal(self._backup_folder / self.file.name, self._parse)
        self._thread_lock, self._process_lock = threading.RLock(), FileLock(workspace.state / "reviews.lock")
        self._index = Index(self._log, self._backup)

    def refresh(self) -> None:
        """Read what others have written. Only new lines are parsed, unless the file was replaced."""
        with self._thread_lock:
            self._log.refresh()
            self._backup.refresh()
            self._parse.cache_clear()
            if not self._index.catch_up():
                self._index = Index(self._log, self._backup)

    def decisions(self) -> list[Decision]:
        """Each item's current one, oldest first. None is an undo."""
        return sorted((history[-1] for history in self.histories()), key=lambda it: it.time)

    def histories(self) -> list[list[Decision]]:
        """For each item that has any, the decisions that are not undone, oldest first."""
        return list(filter(None, map(not_undone, self.entries().values())))

    def entries(self) -> dict[ItemKey, tuple[Decision, ...]]:
        """All of each item's, undos included."""
        with self._thread_lock:
            self.refresh()
            return dict(self._index.by_item)

    def decision(self, key: ItemKey) -> Decision | None:
        """This item's current one at the last refresh."""
        return history[-1] if (history := not_undone(self._index.by_item.get(key, ()))) else None

    def rejected_drafts(self, key: ItemKey) -> frozenset[str]:
        """The checksums of this item's."""
        history = not_undone(self._index.by_item.get(key, ()))
        return frozenset(checksum(it.draft) for it in history if it.action == "reject")

    def replaced_texts(self, decision: Decision) -> frozenset[str]:
        """The text that its reviewer saw, and all that reviewers have given its item."""
        given = (entry.text for entry in self._index.by_item.get(decision.key, ()))
        return frozenset(filter(None, [decision.draft, *given]))

    def last_id(self, key: ItemKey) -> str | None:
        """What the item's next entry must give as `follows`."""
        return entries[-1].id if (entries := self._index.by_item.get(key)) else None

    def is_erased(self, id_: str) -> bool:
        """Whether the entry with this id had been erased at the last refresh."""
        return id_ in self._index.erased

    def keep_photo(self, photo: Path) -> str:
        """Copy it into the workspace, since training needs it wherever the sheet goes. Returns its name there."""
        with _explaining_os_errors(f"The photo {photo.name} could not be kept."):
            name = file_digest(photo) + (photo.suffix.lower() if photo.suffix.lower() in SUFFIXES else "")
            if not (backup := self._backup_folder / name).exists():
                _copy(photo, backup)
            self._restore_photo(name)
        return name

    def append(self, *entries: Decision) -> None:
        """They are on the disk when this returns. If it raises, the log is as it was."""
        for entry in entries:
            if problem := entry_problem(entry):
                cause = printable(f"{entry.item:.80} was not saved: {problem}.")
                raise ParacapError(cause, "Correct it, and save again.")
        with _explaining_os_errors("The decision was not saved."), self.repaired():
            lines = to_lines(self._new_among(entries))
            with self._backup.appending(lines):
                self._log.append(lines)

    def erase(self, key: ItemKey) -> list[Decision]:
        """Remove the item's entries, which are returned, and the photos that no other item has.

        DVC's cache may hold copies, so call it through `paracap.pipeline.reviews.erase_item`.
        """
        with _explaining_os_errors(f"Erasing {key.name:.80} did not finish."), self.repaired():
            if history := self._index.by_item.get(key, ()):
                # From here on it counts as erased, and after a kill the next writer does the rest.
                self._backup.append(to_lines([Erasure(erased=tuple(entry.id for entry in history))]))
                self._repair()
            return list(history)

    @contextmanager
    def repaired(self) -> Iterator[None]:
        """Put back what the log has lost, take out what was erased, and keep other writers waiting meanwhile."""
        with self._thread_lock, self._process_lock:
            self._repair()
            yield
            self.refresh()

    def merge(self, other: bytes) -> None:
        """Add the entries that only another copy of the log has."""
        with self.repaired():
            known = {entry.id for entry in self._log.entries} | self._index.erased
            self._log.append(to_lines(entry for entry in self._log.read(other) if entry.id not in known))
            self._repair()

    def restore_photos(self) -> set[str]:
        """Put back those that a forced checkout has deleted. Returns the names of those that are still missing."""
        if not (wanted := photo_names(entry for entries in self.entries().values() for entry in entries)):
            return set()
        missing = wanted - {file.name for file in self.photo_folder.glob("*")}
        with self.repaired():
            return {name for name in missing if not self._restore_photo(name)}

    def _repair(self) -> None:
        if not self.file.exists():  # Before git can see it, in a workspace of any age.
            add_lines(self.file.with_name(".gitignore"), IGNORED_REVIEWS)
        self.refresh()
        index = self._index
        if index.remnants:
            for name in photo_names(index.remnants) - photo_names(index.decisions.values()):
                for folder in (self.photo_folder, self._backup_folder):
                    (folder / name).unlink(missing_ok=True)
            for journal in (self._backup, self._log):
                journal.rewrite(to_lines(entry for entry in journal.entries if entry.id not in index.erased))
        if lost := list(index.lost.values()):
            for name in photo_names(entry for entry in lost if isinstance(entry, Decision)):
                self._restore_photo(name)
            self._log.append(to_lines(lost))
        self.refresh()

    def _restore_photo(self, name: str) -> bool:
        """Returns whether the folder then has it."""
        if (backup := self._backup_folder / name).exists() and not (self.photo_folder / name).exists():
            self.photo_folder.mkdir(exist_ok=True)
            try:
                os.link(backup, self.photo_folder / name)
            except OSError:  # Some file systems have no hard links.
                _copy(backup, self.photo_folder / name)
            fsync(self.photo_folder)
        return (self.photo_folder / name).exists()

    def _new_among(self, entries: Iterable[Decision]) -> list[Decision]:
        """Less the retries. Each must follow its item's last entry, which may be among them."""
        new, last = dict[str, Decision](), dict[ItemKey, Decision]()
        for entry in entries:
            if saved := new.get(entry.id) or self._index.decisions.get(entry.id):
                if (saved.key, saved.action, saved.text) != (entry.key, entry.action, entry.text):
                    raise _conflict(saved)
            elif entry.id not in self._index.erased:
                before = last.get(entry.key) or self._index.by_item.get(entry.key, [None])[-1]
                if entry.follows != (before and before.id):
                    raise _conflict(before) if before else _gone(entry)
                new[entry.id] = last[entry.key] = entry
        return list(new.values())


def _conflict(saved: Decision) -> ConflictError:
    return ConflictError(printable(f"{saved.reviewer} has decided on {saved.item} meanwhile."), "Look at it again.")


def _gone(entry: Decision) -> ConflictError:
    return ConflictError(printable(f"The decisions on {entry.item} have been removed meanwhile."), "Look at it again.")


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temp:
        shutil.copyfile(source, temp)
        fsync(temp)
    fsync(target.parent)


@contextmanager
def _explaining_os_errors(outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ParacapError(
            printable(f"{outcome} {from_os_error(error).cause}"),
            "Check the free space and the permissions, and try again. Earlier decisions are kept.",
        ) from error
