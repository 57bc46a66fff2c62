"""The Stanford image-paragraph set: paragraphs_v1.json, three lists of ids, and images/<id>.jpg."""

from pathlib import Path
from typing import Any

from paracap.data.records import SPLITS, Record, Source, Split
from paracap.errors import ParacapError
from paracap.files import read_json

PARAGRAPHS = "paragraphs_v1.json"
MEND = "Replace it with the file as its authors publish it."


def find(path: Path) -> Path | None:
    """The data set's folder, if `path` is that folder or its file of paragraphs."""
    folder = path.parent if path.name == PARAGRAPHS else path
    return folder if (folder / PARAGRAPHS).is_file() else None


def read(folder: Path, images: Path | None) -> Source:
    splits = _read_splits(folder)
    records: dict[str, Record] = {}
    for number, row in enumerate(_read_list(folder / PARAGRAPHS), 1):
        origin = f"{PARAGRAPHS}, entry {number}"
        if not (isinstance(row, dict) and "image_id" in row and isinstance(row.get("paragraph"), str)):
            raise ParacapError(f"{origin} has no image_id or no paragraph.", MEND)
        image_id = str(row["image_id"])
        # A few ids have two paragraphs. The standard reference files keep the first, and so do we.
        records.setdefault(image_id, Record(f"{image_id}.jpg", row["paragraph"], splits.get(image_id), None, origin))
    images = images or (folder / "images" if (folder / "images").is_dir() else folder)
    return Source(list(records.values()), images, may_be_partial=True)


def _read_splits(folder: Path) -> dict[str, Split]:
    files = {split: folder / f"{split}_split.json" for split in SPLITS}
    missing = [file.name for file in files.values() if not file.is_file()]
    if len(missing) == len(files):
        return {}
    if missing:
        raise ParacapError(
            f"{folder} lacks {' and '.join(missing)}.", "Add all three split lists, or remove them to split by content."
        )
    return {str(image_id): split for split, file in files.items() for image_id in _read_list(file)}


def _read_list(file: Path) -> list[Any]:
    try:
        rows = read_json(file)
    except (OSError, ValueError) as error:
        raise ParacapError(f"{file} cannot be read as JSON: {error}.", MEND) from None
    if not isinstance(rows, list):
        raise ParacapError(f"{file} does not hold a list.", MEND)
    return rows
