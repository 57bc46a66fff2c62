"""The log of reviewers' decisions. It is only ever appended to, except to erase an item.

DVC tracks the log and its photos, so a checkout or a pull may replace them at any moment. Each decision is therefore
saved to a backup too, which DVC never touches, and the log is read as the two together.
"""

import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import uuid4

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from paracap.core.errors import ParacapError, from_os_error
from paracap.core.escape import printable
from paracap.core.files import add_lines, file_digest, replacing
from paracap.core.images import SUFFIXES
from paracap.core.workspace import Workspace
from paracap.data.journal import Journal, sync
from paracap.data.limits import text_problem

REVIEWS_FORMAT = 1
IGNORED_REVIEWS = ("/reviews.jsonl", "/reviewed")  # As `dvc add` writes them in .gitignore.
# With no slash and no leading dot, a name cannot lead out of the folder.
_PHOTO_NAME = re.compile(r"[\w-]{1,64}(\.\w{1,8})?", re.ASCII)

# undo: the item goes back to the decision that it had before its current one, or to none.
Action = Literal["approve", "edit", "reject", "undo"]


class ConflictError(ParacapError):
    """Someone else has decided on the item since this reviewer saw it."""


class ItemKey(NamedTuple):
    """Two folders may each have a 1.jpg, and two products may share a photo, so it takes both."""

    name: str  # A product's handle or SKU, or else its main photo's name.
    digest: str  # The SHA-256 of its main photo.


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = REVIEWS_FORMAT
    id: str = Field(default_factory=lambda: uuid4().hex)  # The sender may choose it, so that a retry counts once.
    time: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    reviewer: str
    action: Action
    item: str
    photos: tuple[str, ...] = Field(min_length=1)  # As `ReviewLog.keep_photo` names them, the main one first.
    fields: dict[str, str] = {}
    model: str | None = None  # None if no model drafted: the reviewer corrected a person's text.
    draft: str = ""
    text: str = ""  # What the item is to say, after an approval or an edit.
    sampled: bool = False  # The item was drawn at random, so it counts towards the acceptance rate.
    follows: str | None = None  # The id of the item's last entry, as the reviewer saw it.

    @property
    def key(self) -> ItemKey:
        return ItemKey(self.item, self.photos[0].partition(".")[0])


class Erasure(BaseModel):
    """All that is left of an erased item, so that no older copy of the log can bring it back."""

    format: int = REVIEWS_FORMAT
    id: str = Field(default_factory=lambda: uuid4().hex)
    erased: tuple[str, ...]  # The ids of its entries.


class ReviewLog:
    """Threads and processes may share one log. Reading it writes nothing."""

    def __init__(self, workspace: Workspace) -> None:
        self.file, self.photo_folder = workspace.reviews_file, workspace.reviewed_photos
        self._backup_folder = workspace.reviews_backup
        self._parse = cache(_parse)  # Most lines are in both files.
        self._log = Journal(self.file, self._parse)
        self._backup = Journal(self._backup_folder / self.file.name, self._parse)
        self._thread_lock, self._process_lock = threading.RLock(), FileLock(workspace.state / "reviews.lock")
        self._index = _Index(self._log, self._backup)

    def refresh(self) -> None:
        """Take in what others have written. Only new lines are parsed, unless the file was replaced."""
        with self._thread_lock:
            self._log.refresh()
            self._backup.refresh()
            self._parse.cache_clear()
            if not self._index.catch_up():
                self._index = _Index(self._log, self._backup)

    def decisions(self) -> list[Decision]:
        """The one that stands for each item, oldest first. None is an undo."""
        return sorted((history[-1] for history in self.histories()), key=lambda it: it.time)

    def histories(self) -> list[list[Decision]]:
        """For each item that has any, the decisions that are not undone, oldest first."""
        return list(filter(None, map(_not_undone, self.entries().values())))

    def entries(self) -> dict[ItemKey, tuple[Decision, ...]]:
        """All of each item's, undos included."""
        with self._thread_lock:
            self.refresh()
            return dict(self._index.by_item)

    def decision(self, key: ItemKey) -> Decision | None:
        """The one that stood for this item at the last refresh."""
        return history[-1] if (history := _not_undone(self._index.by_item.get(key, ()))) else None

    def last_id(self, key: ItemKey) -> str | None:
        """What the item's next entry must give as `follows`."""
        return entries[-1].id if (entries := self._index.by_item.get(key)) else None

    def keep_photo(self, photo: Path) -> str:
        """Copy it into the workspace, since training needs it wherever the sheet goes. Returns its name there."""
        with _explaining(f"The photo {photo.name} could not be kept."):
            name = file_digest(photo) + (photo.suffix.lower() if photo.suffix.lower() in SUFFIXES else "")
            if not (backup := self._backup_folder / name).exists():
                _copy(photo, backup)
            self._restore_photo(name)
        return name

    def append(self, *entries: Decision) -> None:
        """They are on the disk when this returns. If it raises, the log is as it was."""
        for entry in entries:
            if problem := _problem(entry):
                raise ParacapError(
                    printable(f"{entry.item:.80} was not saved: {problem}."), "Correct it, and save again."
                )
        with _explaining("The decision was not saved."), self.repaired():
            lines = _lines(self._new_among(entries))
            with self._backup.appending(lines):
                self._log.append(lines)

    def erase(self, key: ItemKey) -> list[Decision]:
        """Remove the item's entries, which are returned, and the photos that no other item has.

        DVC's cache may hold copies, so call it through `paracap.pipeline.reviews.erase_item`.
        """
        with _explaining(f"Erasing {key.name:.80} did not finish."), self.repaired():
            if history := self._index.by_item.get(key, ()):
                # From here on it counts as erased, and after a kill the next writer does the rest.
                self._backup.append(_lines([Erasure(erased=tuple(entry.id for entry in history))]))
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
            self._log.append(_lines(entry for entry in self._log.read(other) if entry.id not in known))
            self._repair()

    def restore_photos(self) -> set[str]:
        """Put back those that a forced checkout has deleted. Returns the names of those that are still missing."""
        if not (wanted := _photos(entry for entries in self.entries().values() for entry in entries)):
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
            for name in _photos(index.remnants) - _photos(index.decisions.values()):
                for folder in (self.photo_folder, self._backup_folder):
                    (folder / name).unlink(missing_ok=True)
            for journal in (self._backup, self._log):
                journal.rewrite(_lines(entry for entry in journal.entries if entry.id not in index.erased))
        if lost := list(index.lost.values()):
            for name in _photos(entry for entry in lost if isinstance(entry, Decision)):
                self._restore_photo(name)
            self._log.append(_lines(lost))
        self.refresh()

    def _restore_photo(self, name: str) -> bool:
        """Returns whether the folder then has it."""
        if (backup := self._backup_folder / name).exists() and not (self.photo_folder / name).exists():
            self.photo_folder.mkdir(exist_ok=True)
            try:
                os.link(backup, self.photo_folder / name)
            except OSError:  # Some file systems have no hard links.
                _copy(backup, self.photo_folder / name)
            sync(self.photo_folder)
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


class _Index:
    """What the log and its backup say together. An id counts once."""

    def __init__(self, log: Journal[Decision | Erasure], backup: Journal[Decision | Erasure]) -> None:
        self._log, self._backup = log, backup
        self._lists, self._counts = (log.entries, backup.entries), (0, 0)
        erasures = (entry for entry in (*log.entries, *backup.entries) if isinstance(entry, Erasure))
        self.erased = {id_ for erasure in erasures for id_ in erasure.erased}
        self.decisions: dict[str, Decision] = {}
        self.by_item: dict[ItemKey, tuple[Decision, ...]] = {}
        self.lost: dict[str, Decision | Erasure] = {}  # Only the backup has these.
        self.remnants: list[Decision] = []  # They are erased, but a file still has them.
        self._logged: set[str] = set()
        self.catch_up()

    def catch_up(self) -> bool:
        """False if that cannot be done, because a file was replaced or an item erased."""
        log, backup = self._log.entries, self._backup.entries
        if log is not self._lists[0] or backup is not self._lists[1]:
            return False
        logged, backed_up = log[self._counts[0] :], backup[self._counts[1] :]
        if any(isinstance(it, Erasure) and not self.erased.issuperset(it.erased) for it in (*logged, *backed_up)):
            return False
        self._counts = len(log), len(backup)
        for entry in logged:
            self._logged.add(entry.id)
            self.lost.pop(entry.id, None)
        self.lost |= {it.id: it for it in backed_up if it.id not in self._logged and it.id not in self.erased}
        for entry in (*logged, *backed_up):
            if isinstance(entry, Decision) and entry.id in self.erased:
                self.remnants.append(entry)
            elif isinstance(entry, Decision) and entry.id not in self.decisions:
                self._add(entry)
        return True

    def _add(self, entry: Decision) -> None:
        earlier = self.by_item.get(key := entry.key, ())
        entries = (*earlier, entry)
        if earlier and entry.follows != earlier[-1].id:  # Two clones have each decided, and only the clock orders them.
            entries = tuple(sorted(entries, key=lambda it: it.time))
        self.decisions[entry.id], self.by_item[key] = entry, entries


def is_log_with(file: Path, digest: str) -> bool:
    """Whether this file of any kind is a copy of a log, with an entry on that photo."""
    with file.open("rb") as content:
        is_log = b'{"format":' in content.read(16)
        return is_log and any(digest.encode() in line and b'"reviewer":' in line for line in content)


def _not_undone(entries: Iterable[Decision]) -> list[Decision]:
    standing: list[Decision] = []
    for entry in entries:
        if entry.action != "undo":
            standing.append(entry)
        elif standing:  # Another clone's decision may have come between an undo and the one that it follows.
            standing.remove(next((it for it in standing if it.id == entry.follows), standing[-1]))
    return standing


def _parse(line: bytes) -> Decision | Erasure:
    try:
        entry = Decision.model_validate_json(line)
    except ValidationError as error:
        with suppress(ValueError, LookupError, TypeError):
            _require_known(from_json(line)["format"])
            return Erasure.model_validate_json(line)
        first = error.errors()[0]
        raise ValueError(printable(": ".join([*map(str, first["loc"]), first["msg"]]))) from None
    _require_known(entry.format)
    if problem := _photo_problem(entry):
        raise ValueError(problem)
    return entry


def _require_known(stored: int) -> None:
    if stored > REVIEWS_FORMAT:
        cause = f"The log of reviews has format {stored}, and this paracap reads up to {REVIEWS_FORMAT}."
        raise ParacapError(cause, "Upgrade paracap.")


def _problem(entry: Decision) -> str:
    if entry.action == "edit" and not entry.text.strip():
        return "its text is empty"
    values = entry.model_dump(include={"id", "reviewer", "item", "model", "draft", "text", "follows"})
    names = (("field's name", name) for name in entry.fields)
    return _photo_problem(entry) or text_problem([*values.items(), *names, *entry.fields.items()])


def _photo_problem(entry: Decision) -> str:
    return "" if all(map(_PHOTO_NAME.fullmatch, entry.photos)) else "it names a photo that is not a kept one"


def _lines(entries: Iterable[Decision | Erasure]) -> list[bytes]:
    return [entry.model_dump_json().encode() for entry in entries]


def _photos(entries: Iterable[Decision]) -> set[str]:
    return {name for entry in entries for name in entry.photos}


def _conflict(saved: Decision) -> ConflictError:
    return ConflictError(printable(f"{saved.reviewer} has decided on {saved.item} meanwhile."), "Look at it again.")


def _gone(entry: Decision) -> ConflictError:
    return ConflictError(printable(f"The decisions on {entry.item} have been removed meanwhile."), "Look at it again.")


def _copy(source: Path, target: Path) -> None:
    with replacing(target) as temp:
        shutil.copyfile(source, temp)
        sync(temp)
    sync(target.parent)


@contextmanager
def _explaining(outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ParacapError(
            printable(f"{outcome} {from_os_error(error).cause}"),
            "Check the free space and the permissions, and try again. Earlier decisions are kept.",
        ) from error
