"""The Stanford image-paragraph set: paragraphs_v1.json, three lists of ids, and images/<id>.jpg."""

from pathlib import Path
from typing import Any

from paracap.core.errors import ParacapError
from paracap.core.items import SPLITS, Split
from paracap.data.readers.formats import read_text
from paracap.data.readers.json_file import parse
from paracap.data.readers.table import as_string
from paracap.data.records import Record

PARAGRAPHS = "paragraphs_v1.json"
SPLIT_LISTS = {split: f"{split}_split.json" for split in SPLITS}
HINT = "Replace it with the file as its authors publish it."


def find(path: Path) -> Path | None:
    """The data set's folder, if `path` is that folder or its file of paragraphs."""
    folder = path.parent if path.name == PARAGRAPHS else path
    return folder if (folder / PARAGRAPHS).is_file() else None


def read(folder: Path, name: str) -> list[Record]:
    splits = _read_splits(folder)
    records: dict[str, Record] = {}
    for number, row in enumerate(read_list(folder / PARAGRAPHS), 1):
        origin = f"{name}, entry {number}"
        if not (isinstance(row, dict) and "image_id" in row and isinstance(row.get("paragraph"), str)):
            raise ParacapError(f"{origin} has no image_id or no paragraph.", HINT)
        image_id = as_string(row["image_id"])
        record = Record(f"{image_id}.jpg", row["paragraph"], origin, splits.get(image_id), may_be_absent=True)
        # A few ids have two paragraphs. The standard reference files keep the first, and so do we.
        records.setdefault(image_id, record)
    return list(records.values())


def read_list(file: Path) -> list[Any]:
    match list(parse(file.name, read_text(file))):
        case [(_, list(rows))]:
            return rows
    raise ParacapError(f"{file} does not hold a list.", HINT)


def _read_splits(folder: Path) -> dict[str, Split]:
    missing = [name for name in SPLIT_LISTS.values() if not (folder / name).is_file()]
    if len(missing) == len(SPLIT_LISTS):
        return {}
    if missing:
        raise ParacapError(
            f"{folder} lacks {' and '.join(missing)}.", "Add all three split lists, or remove them to split by content."
        )
    return {as_string(image_id): split for split, name in SPLIT_LISTS.items() for image_id in read_list(folder / name)}
