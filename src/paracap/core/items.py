"""What a data set is made of: items, each with its photos, its known fields and its texts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

Split = Literal["train", "val", "test"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")
# A person's own text, or a model's draft: one that a person edited, one approved unchanged, or one unreviewed.
Status = Literal["written", "edited", "approved", "draft"]
# The field that data.similar_text adds. It shows the wording of another item, and is no fact about this one.
SIMILAR_TEXT = "similar_text"


@dataclass(frozen=True, slots=True)
class Photo:
    image: str  # Its path inside the photo folder.
    digest: str  # The SHA-256 of its bytes.
    fingerprint: str = ""  # Its perceptual hash. A split of format 1 has none.


@dataclass(frozen=True, slots=True)
class Text:
    body: str
    author: str | None = None  # Who wrote or edited it, if the data says.
    model: str | None = None  # The model that drafted it, if one did.
    status: Status = "written"
    draft: str | None = None  # What a reviewer edited into this text.


@dataclass(frozen=True)
class Item:
    """A product, an object or a lone photo."""

    id: str
    photos: tuple[Photo, ...]
    fields: Mapping[str, str] = field(default_factory=dict, hash=False)  # The columns that data.fields lists.
    texts: tuple[Text, ...] = ()
    split: Split = "train"
    group: str = ""  # The same for near-duplicates, and for items that the data groups.
    reserved: bool = False  # It is in val, but kept for the gate.

    @classmethod
    def of_photo(
        cls,
        image: str,
        digest: str,
        split: Split,
        texts: Iterable[str],
        fingerprint: str = "",
        group: str = "",
        reserved: bool = False,
    ) -> Self:
        """An item that is one photo and its plain texts."""
        photos = (Photo(image, digest, fingerprint),)
        return cls(image, photos, {}, tuple(map(Text, texts)), split, group or digest, reserved)

    @property
    def photo(self) -> Photo:
        """The main one."""
        return self.photos[0]

    @property
    def references(self) -> tuple[str, ...]:
        """The texts to learn from and score against. A model's draft is never one."""
        return tuple(text.body for text in self.texts if text.status != "draft")

    @property
    def is_for_tuning(self) -> bool:
        """Whether it may choose the epoch and the decoding."""
        return self.split == "val" and not self.reserved


def own_fields(fields: Mapping[str, str]) -> dict[str, str]:
    """Those that are true of the item."""
    return {name: value for name, value in fields.items() if name != SIMILAR_TEXT}


def in_split(items: Iterable[Item], split: Split) -> list[Item]:
    return [item for item in items if item.split == split]
