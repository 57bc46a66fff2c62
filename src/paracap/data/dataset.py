"""A checked and split data set, as the split stage stores it and the later stages read it."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path

from paracap.core.files import read_json_lines, write_json_lines
from paracap.core.items import Item, in_split

SPLIT_FORMAT = 2


def training_texts(photos: Iterable[Item]) -> list[str]:
    """Every training paragraph, in the order that the Text Embedding Bank's rows follow."""
    return [text for item in in_split(photos, "train") for text in item.references]


def save_items(path: Path, photos: Iterable[Item], unpaired: Iterable[str] = ()) -> None:
    """Texts that have no photo follow in the same file, so that whatever watches the photos watches them too."""
    rows = [
        asdict(it.photo) | {"split": it.split, "texts": it.references, "group": it.group, "reserved": it.reserved}
        for it in photos
    ]
    write_json_lines(path, [*rows, *({"unpaired": text} for text in unpaired)])


def load_items(path: Path) -> list[Item]:
    rows = (row for row in read_json_lines(path) if "unpaired" not in row)
    return [Item.of_photo(**row) for row in rows]


def load_unpaired(path: Path) -> list[str]:
    return [row["unpaired"] for row in read_json_lines(path) if "unpaired" in row]
