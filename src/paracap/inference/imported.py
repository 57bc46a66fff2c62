"""What a model of imported features has in place of an encoder: a reader of the files that researchers keep them in.

Those are TSV files with a row a photo, or an npz file a photo.
"""

import base64
import codecs
import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paracap.core.errors import ParacapError
from paracap.core.images import SUFFIXES, ImageSource, UnreadablePhotoError, is_hidden
from paracap.inference.encoder import Arrays, Encoder, Regions, fits_half_precision
from paracap.inference.manifest import ImportedInfo

# A large TSV comes in parts, named .tsv.0 and .tsv.1.
FILE_NAME = re.compile(r"(?i)\.(npz|tsv(\.\d+)?)\Z")
# What the common extractors call each thing.
NAMES = {
    "id": ("image_id", "img_id"),
    "width": ("image_w", "img_w"),
    "height": ("image_h", "img_h"),
    "count": ("num_boxes",),
    "boxes": ("boxes", "bbox"),
    "vectors": ("features", "feat", "x"),
}
# Where each is in a TSV with no header. LXMERT's files have ten columns, and give the height first.
BOTTOM_UP = {"id": 0, "width": 1, "height": 2, "count": 3, "boxes": 4, "vectors": 5}
LXMERT = {"id": 0, "height": 1, "width": 2, "count": 7, "boxes": 8, "vectors": 9}
# As a fraction of the photo. Extractors overshoot a little, but more means that the size is not this photo's.
MOST_OVERSHOOT = 0.1
MAX_ARRAY_BYTES = 200 * 10**6


class UnreadableFeaturesError(UnreadablePhotoError):
    """Features stand in for a photo, so whatever goes on past a bad photo goes on past these."""

    def __init__(self, cause: str, hint: str = "Extract them again, in a form that docs/training.md lists.") -> None:
        ParacapError.__init__(self, cause, hint)
        self.reason = cause


class Features(NamedTuple):
    vectors: NDArray[Any]  # [regions, width]
    boxes: NDArray[Any] | None  # [regions, 4], from 0 to 1


class Row(NamedTuple):
    """Where one photo is in a TSV. A file may hold tens of gigabytes, so rows are read as they are asked for."""

    id: str
    file: Path
    line: int
    offset: int
    columns: Mapping[str, int]

    def __str__(self) -> str:
        return self.id


# A row of a TSV, an npz file, or an npz file's bytes.
Entry = Row | Path | bytes


class ImportedEncoder(Encoder):
    info: ImportedInfo

    def read(self, source: ImageSource | Row) -> Regions:
        entry = Path(source) if isinstance(source, str | os.PathLike) else source
        if isinstance(entry, Path) and entry.suffix.lower() in SUFFIXES:
            raise self._refusal(f"the photo {entry}")
        if isinstance(entry, Image.Image) or (isinstance(entry, bytes) and not entry.startswith(b"PK")):
            raise self._refusal("a photo")
        (vectors, boxes), info = read_features(entry), self.info
        if vectors.shape[1] != info.width:
            raise UnreadableFeaturesError(
                f"The features in {origin(entry)} are {vectors.shape[1]} wide, and {info.name}'s are {info.width}.",
                "Take every photo's features from the same extractor.",
            )
        if boxes is None and info.has_boxes:
            raise UnreadableFeaturesError(
                f"The features in {origin(entry)} have no boxes, and {info.name}'s have.",
                "Save the boxes too, with image_w and image_h.",
            )
        if boxes is None or not info.has_boxes:
            boxes = np.tile([0, 0, 1, 1], (len(vectors), 1))
        return Regions.of_one_photo(vectors, boxes, info.regions)

    def encode(self, photos: Sequence[Regions]) -> Regions:
        return Regions.join(photos)

    def find(self, folder: Path) -> list[Path]:
        if found := find_feature_files(folder):
            return found
        raise self._refusal(f"{folder}, which holds no TSV or npz files")

    def entries(self, sources: Iterable[ImageSource | Row]) -> Iterator[ImageSource | Row]:
        for source in sources:
            yield from list_entries(Path(source)) if isinstance(source, str | os.PathLike) else [source]

    def example(self) -> Regions:
        return Regions.of_one_photo(np.ones((1, self.info.width)), np.array([[0, 0, 1, 1]]), self.info.regions)

    def for_comparison(self, challenger: Encoder) -> Encoder:
        """Only the present import has the present photos, and it serves if it comes from the same extractor."""
        old, new = self.info, challenger.info
        if not isinstance(new, ImportedInfo) or (old.name, old.width) != (new.name, new.width):
            raise ParacapError(f"It reads features imported from {old.name}.", "Promote a version by hand.")
        return challenger

    def _refusal(self, what: str) -> UnreadableFeaturesError:
        return UnreadableFeaturesError(
            f"This model cannot take {what}: it was trained on features imported from {self.info.name}, "
            "and its bundle has no encoder to make them.",
            "Give it TSV or npz files from the extractor that made those, or train with a features.encoder that ships.",
        )


def is_feature_file(path: Path) -> bool:
    return FILE_NAME.search(path.name) is not None


def find_feature_files(path: Path) -> list[Path]:
    """A file itself, or those at any depth of a folder, in order."""
    if not path.is_dir():
        return [path]
    found = filter(is_feature_file, path.rglob("*"))
    return sorted(file for file in found if not any(map(is_hidden, file.relative_to(path).parts)) and file.is_file())


def list_entries(file: Path) -> Iterator[Row | Path]:
    """Each photo of a TSV. Any other file is one entry."""
    if not (is_feature_file(file) and file.suffix.lower() != ".npz" and file.is_file()):
        yield file
        return
    header, rows, end = None, 0, 0
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            offset, end = end, end + len(line)
            if not (cells := _cells(line)):
                continue
            if b"\0" in cells[0] or (len(cells) == 1 and not rows):
                raise UnreadableFeaturesError(f"{file}, line {number}, is not UTF-8 text with tabs between its cells.")
            if named := _header(cells):
                header = named
                continue
            columns = header or (LXMERT if len(cells) == len(LXMERT) + 4 and not cells[3].isdigit() else BOTTOM_UP)
            name = cells[columns["id"]] if columns["id"] < len(cells) else b""
            rows += 1
            yield Row(name[:300].decode(errors="replace"), file, number, offset, columns)
    if not rows:
        raise UnreadableFeaturesError(f"{file} has no rows of features.")


def read_features(entry: Entry) -> Features:
    try:
        return _checked(_from_row(entry) if isinstance(entry, Row) else _from_npz(entry))
    except (OSError, ValueError, EOFError, RuntimeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = str(getattr(error, "strerror", None) or error).rstrip(".")
        raise UnreadableFeaturesError(f"The features in {origin(entry)} cannot be read: {reason}.") from None


def origin(entry: Entry) -> str:
    if isinstance(entry, Row):
        return f"line {entry.line:,} of {entry.file}"
    return "memory" if isinstance(entry, bytes) else str(entry)


def _cells(line: bytes) -> list[bytes]:
    cells = [cell.strip().strip(b'"') for cell in line.removeprefix(codecs.BOM_UTF8).split(b"\t")]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _header(cells: list[bytes]) -> dict[str, int] | None:
    labels = [cell[:20].decode(errors="replace").lower() for cell in cells]
    columns = {key: labels.index(name) for key, names in NAMES.items() for name in names if name in labels}
    return columns if len(columns) == len(NAMES) else None


def _from_row(row: Row) -> Arrays:
    with row.file.open("rb") as file:
        file.seek(row.offset)
        cells = _cells(file.readline())
    if len(cells) <= max(row.columns.values()):
        raise ValueError(f"it has {len(cells)} of the {max(row.columns.values()) + 1} cells that a row needs")
    cell = {key: cells[column] for key, column in row.columns.items()}
    found = {key: np.array(_number(key, cell[key])) for key in ("width", "height", "count")}
    count, boxes, vectors = float(found["count"]), _floats("boxes", cell["boxes"]), _floats("vectors", cell["vectors"])
    if count < 1 or len(boxes) != 4 * count or len(vectors) % count:
        raise ValueError(f"its boxes and features are not float32 arrays of num_boxes = {count:g} rows")
    return found | {"boxes": boxes.reshape(-1, 4), "vectors": vectors.reshape(int(count), -1)}


def _number(key: str, cell: bytes) -> float:
    try:
        return float(cell)
    except ValueError:
        raise ValueError(f"its {NAMES[key][0]} is {cell[:20].decode(errors='replace')!r}, and not a number") from None


def _floats(key: str, cell: bytes) -> NDArray[np.float32]:
    # Python 3's csv module writes bytes as b'...', and extractors that were ported from Python 2 leave it so.
    encoded = cell[2:-1] if cell.startswith(b"b'") and cell.endswith(b"'") else cell
    try:
        return np.frombuffer(base64.b64decode(encoded, validate=True), "<f4")
    except ValueError:
        raise ValueError(f"its {NAMES[key][0]} are cut short, or are not base64") from None


def _from_npz(source: Path | bytes) -> Arrays:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is not a whole npz file")
        # Only the arrays that are needed are opened, since some extractors keep a pickled dictionary beside them.
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            assert archive.zip is not None
            if any(member.file_size > MAX_ARRAY_BYTES for member in archive.zip.infolist()):
                raise ValueError(f"it holds an array of over {MAX_ARRAY_BYTES // 10**6} MB, too much for one photo")
            wanted = {key: NAMES[key] for key in ("vectors", "boxes", "width", "height")}
            return {key: _array(archive, name) for key, names in wanted.items() for name in names if name in archive}


def _array(archive: Mapping[str, Any], name: str) -> NDArray[Any]:
    try:
        array = np.asarray(archive[name])
    except ValueError:
        raise ValueError(f"its {name} is damaged or pickled, and nothing is ever unpickled") from None
    if array.dtype.kind not in "fiu":
        raise ValueError(f"its {name} does not hold numbers")
    return array


def _checked(found: Arrays) -> Features:
    if "vectors" not in found:
        raise ValueError(f"it has no array named {' or '.join(NAMES['vectors'])}")
    vectors, boxes = found["vectors"], found.get("boxes")
    if vectors.ndim != 2 or not vectors.size:
        raise ValueError(f"its features have the shape {vectors.shape}, and not (regions, width)")
    if not fits_half_precision(vectors):
        raise ValueError("its features hold NaN, or a number beyond 65,504")
    if boxes is None:
        return Features(vectors, None)
    if boxes.ndim != 2 or boxes.shape[1] != 4 or len(boxes) not in vectors.shape:
        raise ValueError(f"its boxes have the shape {boxes.shape}, and its features {vectors.shape}")
    # Some extractors save a column a region.
    return Features(vectors if len(vectors) == len(boxes) else vectors.T, _as_fractions(boxes, found))


def _as_fractions(boxes: NDArray[Any], found: Arrays) -> NDArray[Any]:
    if not np.isfinite(boxes).all() or (boxes[:, 2:] < boxes[:, :2]).any():
        raise ValueError("its boxes are not left, top, right and bottom")
    # Otherwise they are fractions already: no detector finds all of its regions within the first pixel.
    if boxes.max() > 1 + MOST_OVERSHOOT:
        if not all(key in found and found[key].size == 1 and 0 < found[key] < np.inf for key in ("width", "height")):
            raise ValueError("its boxes are in pixels, and no image_w and image_h give the photo's size")
        width, height = found["width"].item(), found["height"].item()
        boxes = boxes / np.array([width, height] * 2)
        if boxes.max() > 1 + MOST_OVERSHOOT:
            raise ValueError(f"its boxes lie outside a photo {width:g} wide and {height:g} high")
    return boxes.clip(0, 1)
