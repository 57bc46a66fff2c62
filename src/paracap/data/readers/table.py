"""A CSV file with a row a text: image, caption, and optionally split and a group."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from paracap.data.readers.delimited import read_rows, read_text
from paracap.data.records import Fault, Record, Source, Split
from paracap.errors import ParacapError

IMAGE_COLUMNS = ("image", "file_name", "filename", "photo")
TEXT_COLUMNS = ("caption", "paragraph", "description", "text")
SPLIT_NAMES: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "dev": "val",
    "test": "test",
    "testing": "test",
}


def find(path: Path) -> list[Path]:
    """The file itself, or a folder's tables of texts."""
    if path.is_file():
        return [path]
    files = sorted(file for file in path.iterdir() if file.is_file() and not file.name.startswith("."))
    tables = [file for file in files if file.suffix.lower() in (".csv", ".tsv") or file.name.lower() == "captions.txt"]
    # With no usable table the rest are returned, so that reading one says what it lacks.
    return [file for file in tables if _has_header(file)] or tables


def read(file: Path, images: Path | None, group: str | None) -> Source:
    rows = read_rows(file, _is_header)
    if rows is None:
        first_line = next(iter(read_text(file).strip().splitlines()), "")[:100]
        raise ParacapError(
            f"{file.name} has no header that names an image and a caption column. It starts: {first_line!r}",
            f"Name one column {' or '.join(IMAGE_COLUMNS)}, and another {' or '.join(TEXT_COLUMNS)}.",
        )
    header = [_column_name(cell) for cell in next(rows)[1]]
    if group is not None and _column_name(group) not in header:
        raise ParacapError(
            f"{file.name} has no column {group!r} to group by.", f"Set data.group to one of: {', '.join(header)}."
        )
    wanted = (IMAGE_COLUMNS, TEXT_COLUMNS, ["split"], [_column_name(group or "group")])
    columns = [_find_column(file, header, names) for names in wanted]
    width = max(index for index, name in enumerate(header) if name) + 1

    records, faults = [], []
    for line, cells in rows:
        origin = f"{file.name}, line {line}"
        image, text, split, group_name = ("" if at is None or at >= len(cells) else cells[at] for at in columns)
        split = split.strip().lower()
        if any(cell.strip() for cell in cells[width:]):
            faults.append(Fault(origin, "it has more cells than the header (put a text with commas in double quotes)"))
        elif not image.strip():
            faults.append(Fault(origin, "it names no photo"))
        elif split and split not in SPLIT_NAMES:
            faults.append(Fault(origin, f"its split is {split!r}, not train, val or test"))
        else:
            image = image.strip().replace("\\", "/")
            records.append(Record(image, text, SPLIT_NAMES.get(split), group_name.strip() or None, origin))
    return Source(records, images or _photo_folder(file, records), faults)


def _column_name(cell: str) -> str:
    return "_".join(cell.lower().split())


def _is_header(cells: list[str]) -> bool:
    names = set(map(_column_name, cells))
    return bool(names.intersection(IMAGE_COLUMNS) and names.intersection(TEXT_COLUMNS))


def _has_header(file: Path) -> bool:
    with suppress(ParacapError):
        return read_rows(file, _is_header) is not None
    return False


def _find_column(file: Path, header: list[str], names: Sequence[str]) -> int | None:
    name = next((name for name in names if name in header), None)
    if name is None:
        return None
    if header.count(name) > 1:
        raise ParacapError(f"{file.name} has several columns named {name}.", "Keep one, with a row for each text.")
    return header.index(name)


def _photo_folder(file: Path, records: list[Record]) -> Path:
    """The table's own folder, or the images or photos folder in it: whichever holds the most of the photos."""
    inner = [path for path in sorted(file.parent.iterdir()) if path.name.lower() in ("images", "photos")]
    sample = records[:: len(records) // 100 + 1]
    return max([file.parent, *inner], key=lambda folder: sum(_is_file(folder / record.image) for record in sample))


def _is_file(path: Path) -> bool:
    # A name that the system refuses, such as one too long, is reported with its row when the photos are checked.
    with suppress(OSError):
        return path.is_file()
    return False
