"""A checked and split data set, as the split stage stores it and the later stages read it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from paracap.data.records import Split
from paracap.files import read_json_lines, write_json_lines

SPLIT_FORMAT = 2


@dataclass(frozen=True)
class Photo:
    image: str  # Its path inside the photo folder.
    digest: str  # The SHA-256 of its bytes.
    split: Split
    texts: tuple[str, ...]
    # A split of format 1 has none of these.
    fingerprint: str = ""  # Of what it shows.
    group: str = ""  # The same for near-duplicates, and for photos that the data groups.
    reserved: bool = False  # It is in val, but kept for the gate.

    def __post_init__(self) -> None:
        object.__setattr__(self, "group", self.group or self.digest)

    @property
    def is_for_tuning(self) -> bool:
        """Whether it may choose the epoch and the decoding."""
        return self.split == "val" and not self.reserved


def in_split(photos: Iterable[Photo], split: Split) -> list[Photo]:
    return [photo for photo in photos if photo.split == split]


def training_texts(photos: Iterable[Photo]) -> list[str]:
    """Every training paragraph, in the order that the Text Embedding Bank's rows follow."""
    return [text for photo in in_split(photos, "train") for text in photo.texts]


def save_photos(path: Path, photos: Iterable[Photo], unpaired: Iterable[str] = ()) -> None:
    """Texts that have no photo follow in the same file, so that whatever watches the photos watches them too."""
    write_json_lines(path, [*map(asdict, photos), *({"unpaired": text} for text in unpaired)])


def load_photos(path: Path) -> list[Photo]:
    rows = (row for row in read_json_lines(path) if "unpaired" not in row)
    return [Photo(**row | {"texts": tuple(row["texts"])}) for row in rows]


def load_unpaired(path: Path) -> list[str]:
    return [row["unpaired"] for row in read_json_lines(path) if "unpaired" in row]
