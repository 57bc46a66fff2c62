"""A checked and split data set, as the split stage stores it and the later stages read it."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from paracap.data.records import Split
from paracap.files import read_json_lines, write_json_lines


@dataclass(frozen=True)
class Photo:
    image: str  # Its path inside the photo folder.
    digest: str  # The SHA-256 of its bytes, which is its identity.
    split: Split
    texts: tuple[str, ...]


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
    return [Photo(row["image"], row["digest"], row["split"], tuple(row["texts"])) for row in rows]


def load_unpaired(path: Path) -> list[str]:
    return [row["unpaired"] for row in read_json_lines(path) if "unpaired" in row]
