"""The format of the log of reviews: one entry a line, which is a decision or an erasure."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple
from uuid import uuid4

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from paracap.core.errors import ParacapError
from paracap.core.escape import printable
from paracap.data.limits import text_problem

REVIEWS_FORMAT = 1
# With no slash and no leading dot, a name cannot lead out of the folder.
_PHOTO_NAME = re.compile(r"[\w-]{1,64}(\.\w{1,8})?", re.ASCII)

# undo: the item goes back to the decision that it had before its current one, or to none.
Action = Literal["approve", "edit", "reject", "undo"]


class ItemKey(NamedTuple):
    """Two folders may each have a 1.jpg, and two products may share a photo, so it takes name and photo."""

    name: str  # A product's handle or SKU, or else its main photo's name.
    digest: str  # The SHA-256 of its main photo.
    is_alt: bool = False  # Its alt text is reviewed apart from its description.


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
    is_alt: bool = False  # The text is from a column of alt texts.
    model: str | None = None  # None if no model drafted: the reviewer corrected a person's text.
    draft: str = ""
    text: str = ""  # What the item is to say, after an approval or an edit.
    sampled: bool = False  # The item was drawn at random, so it counts towards the acceptance rate.
    follows: str | None = None  # The id of the item's last entry, as the reviewer saw it.

    @property
    def key(self) -> ItemKey:
        return ItemKey(self.item, self.photos[0].partition(".")[0], self.is_alt)


class Erasure(BaseModel):
    """All that is left of an erased item, so that no older copy of the log can bring it back."""

    format: int = REVIEWS_FORMAT
    id: str = Field(default_factory=lambda: uuid4().hex)
    erased: tuple[str, ...]  # The ids of its entries.


Entry = Decision | Erasure


def parse_entry(line: bytes) -> Entry:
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


def entry_problem(entry: Decision) -> str:
    if entry.action == "edit" and not entry.text.strip():
        return "its text is empty"
    values = entry.model_dump(include={"id", "reviewer", "item", "model", "draft", "text", "follows"})
    names = (("field's name", name) for name in entry.fields)
    return _photo_problem(entry) or text_problem([*values.items(), *names, *entry.fields.items()])


def _photo_problem(entry: Decision) -> str:
    return "" if all(map(_PHOTO_NAME.fullmatch, entry.photos)) else "it names a photo that is not a kept one"


def to_lines(entries: Iterable[Entry]) -> list[bytes]:
    return [entry.model_dump_json().encode() for entry in entries]


def photo_names(entries: Iterable[Decision]) -> set[str]:
    return {name for entry in entries for name in entry.photos}


def is_log_with(file: Path, digest: str) -> bool:
    """Whether this file of any kind is a copy of a log, with an entry on that photo."""
    with file.open("rb") as content:
        is_log = b'{"format":' in content.read(16)
        return is_log and any(digest.encode() in line and b'"reviewer":' in line for line in content)
