"""The log of reviewers' decisions. It is only ever appended to, except to erase an item."""

import os
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import uuid4

from filelock import FileLock
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, replacing
from paracap.core.workspace import Workspace

REVIEWS_FORMAT = 1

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
        return ItemKey(self.item, Path(self.photos[0]).stem)


class ReviewLog:
    """Threads and processes may share one log."""

    def __init__(self, workspace: Workspace) -> None:
        self.file, self.photo_folder = workspace.reviews_file, workspace.reviewed_photos
        self._lock = FileLock(workspace.state / "reviews.lock")
        self._entries: dict[ItemKey, list[Decision]] = {}
        self._read_bytes = 0

    def refresh(self) -> None:
        """Take in what others have written. It costs time in proportion to that."""
        if self.file.exists():
            with self._lock, self.file.open("rb") as lines:
                lines.seek(self._read_bytes)
                for line in lines:
                    entry = Decision.model_validate_json(line)
                    self._entries.setdefault(entry.key, []).append(entry)
                    self._read_bytes += len(line)

    def decisions(self) -> list[Decision]:
        """The one that stands for each item, oldest first. None is an undo."""
        self.refresh()
        return sorted(filter(None, map(self.decision, self._entries)), key=lambda it: it.time)

    def decision(self, key: ItemKey) -> Decision | None:
        """The one that stood for this item at the last refresh."""
        standing: list[Decision] = []
        for entry in self._entries.get(key, ()):
            standing = standing[:-1] if entry.action == "undo" else [*standing, entry]
        return standing[-1] if standing else None

    def last_id(self, key: ItemKey) -> str | None:
        """What the item's next entry must give as `follows`."""
        return self._entries[key][-1].id if key in self._entries else None

    def keep_photo(self, photo: Path) -> str:
        """Copy it into the workspace, since training needs it wherever the sheet goes. Returns its name there."""
        name = file_digest(photo) + photo.suffix.lower()
        with replacing(self.photo_folder / name) as copy:
            copy.write_bytes(photo.read_bytes())
        return name

    def append(self, *entries: Decision) -> None:
        """They are on the disk when this returns. If it raises, the log is as it was."""
        with self._lock:
            self.refresh()
            new = [it for it in entries if it.id not in {other.id for other in self._entries.get(it.key, ())}]
            if late := next((it for it in new if it.follows != self.last_id(it.key)), None):
                other = self._entries[late.key][-1].reviewer if late.key in self._entries else "Someone"
                raise ConflictError(f"{other} has decided on {late.item} meanwhile.", "Look at it again.")
            with self.file.open("ab") as lines:
                lines.write(b"".join(it.model_dump_json().encode() + b"\n" for it in new))
                lines.flush()
                os.fsync(lines.fileno())
            self.refresh()
