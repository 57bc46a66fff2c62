"""Read predictions or references from any of the forms that they come in."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from paracap.data.demo.recipe import generate, is_recipe
from paracap.data.readers import read_source, stanford
from paracap.data.readers.delimited import read_text
from paracap.errors import ParacapError, first_few

ID_KEYS = ("image_id", "image", "file_name", "id")
TEXT_KEYS = ("caption", "paragraph")
FORMS = (
    'Give a list like [{"image_id": 1, "caption": "..."}], COCO annotations, or what `paracap caption --json` prints.'
)

TextsOrPath = str | PathLike[str] | Mapping[Any, str | Sequence[str]]

_SPACE = re.compile(r"\s*")


@dataclass(frozen=True)
class Entry:
    """One text about one image."""

    image: str
    text: str
    file_name: str | None = None  # COCO annotations give an image this second name.
    split: str | None = None


@dataclass
class TextSet:
    name: str  # For messages.
    entries: list[Entry] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)  # Why each row that gave no entry did not.


def read_texts(source: TextsOrPath, role: str) -> TextSet:
    """`role`, such as "predictions", names texts that come from no file."""
    if isinstance(source, Mapping):
        texts = TextSet(f"The mapping of {role}")
        _add_by_image(texts, source.items())
    elif isinstance(source, str | PathLike):
        texts = _read_path(Path(source), role)
    else:
        raise ParacapError(
            f"The {role} are of type {type(source).__name__}.", "Give a path, or a mapping from image to text."
        )
    if not texts.entries:
        reasons = f" Set aside: {first_few(texts.set_aside, 3, '; ')}." if texts.set_aside else ""
        raise ParacapError(f"{texts.name} holds no texts.{reasons}", FORMS)
    return texts


def _read_path(path: Path, role: str) -> TextSet:
    if not path.exists():
        raise ParacapError(f"{path} does not exist.", "Check the path.")
    if is_recipe(path):
        with TemporaryDirectory() as folder:
            generate(path, Path(folder))
            return replace(_read_path(Path(folder), role), name=str(path))
    texts = TextSet(str(path))
    if not path.is_dir() and stanford.find(path) is None:
        content = read_text(path)
        if content.lstrip()[:1] in ("[", "{", ""):
            _add_json(texts, list(_json_values(content, path)))
            return texts
    source = read_source(path, keep_drafts="predictions" in role)
    texts.set_aside = [str(fault) for fault in source.faults]
    for record in source.records:
        # As in the split stage, a blank cell is no reference. It is still a prediction, and a poor one.
        if role == "references" and not record.text.strip():
            texts.set_aside.append(f"{record.origin}: its text is empty")
        else:
            texts.entries.append(Entry(record.image, record.text, split=record.split))
    return texts


class _JsonObject(dict[str, Any]):
    """Keeps every pair, since a plain dict would let a repeated id hide the one before it."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _json_values(content: str, path: Path) -> Iterator[Any]:
    """The one value of a JSON file, or each value of JSON Lines."""
    decoder = json.JSONDecoder(object_pairs_hook=_JsonObject)
    position = 0
    try:
        while (space := _SPACE.match(content, position)) and space.end() < len(content):
            value, position = decoder.raw_decode(content, space.end())
            yield value
    except (ValueError, RecursionError) as error:
        raise ParacapError(f"{path} is not valid JSON: {error}.", "Correct it there, or write it again.") from None


def _add_json(texts: TextSet, values: list[Any]) -> None:
    match values:
        case [list(rows)]:
            _add_rows(texts, rows)
        case [{"annotations": list(rows)} as coco]:
            _add_rows(texts, rows, _file_names(texts, coco.get("images")))
        case [{"imgToEval": _JsonObject(pairs=pairs)}]:
            _add_by_image(texts, pairs)
        case [_JsonObject(pairs=pairs) as by_image] if not any(key in by_image for key in ID_KEYS):
            _add_by_image(texts, pairs)
        case _:
            _add_rows(texts, values)


def _add_rows(texts: TextSet, rows: list[Any], file_names: Mapping[str, str] | None = None) -> None:
    for number, row in enumerate(rows, 1):
        place = f"{texts.name}, entry {number},"
        image = _image_name(_field(row, ID_KEYS, place), place)
        if row.get("error") and not any(row.get(key) for key in TEXT_KEYS):
            texts.set_aside.append(f"{image} could not be captioned")
            continue
        own_name = row["file_name"] if isinstance(row.get("file_name"), str) and "image_id" in row else None
        file_name = file_names.get(image) if file_names else own_name
        texts.entries += [Entry(image, text, file_name) for text in _strings(row, place)]


def _add_by_image(texts: TextSet, pairs: Iterable[tuple[object, object]]) -> None:
    for key, value in pairs:
        place = f"{texts.name}, under {key!r},"
        texts.entries += [Entry(_image_name(key, place), text) for text in _strings(value, place)]


def _file_names(texts: TextSet, images: object) -> dict[str, str]:
    rows = [row for row in images if isinstance(row, dict)] if isinstance(images, list) else []
    return {
        _image_name(row["id"], f"{texts.name}, in its list of images,"): row["file_name"]
        for row in rows
        if "id" in row and isinstance(row.get("file_name"), str)
    }


def _field(row: object, keys: Sequence[str], place: str) -> object:
    if isinstance(row, Mapping):
        for key in keys:
            if key in row:
                return row[key]
    raise ParacapError(f"{place} has no {' or '.join(keys)}.", FORMS)


def _image_name(value: object, place: str) -> str:
    # A table with a gap in it turns its whole numbers into floats.
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | Integral | PathLike) or not str(value).strip():
        raise ParacapError(f"{place} has {value!r:.60} for an id.", "An id is a whole number, a string or a file name.")
    return str(value).strip()


def _strings(value: object, place: str) -> list[str]:
    """A text, several, or an object that holds either."""
    if isinstance(value, Mapping):
        value = _field(value, TEXT_KEYS, place)
    items = value if isinstance(value, list | tuple) and value else [value]
    strings = [_field(item, TEXT_KEYS, place) if isinstance(item, Mapping) else item for item in items]
    if not all(isinstance(string, str) for string in strings):
        raise ParacapError(f"{place} has {value!r:.60} for a text.", 'A text is a string; write "" for an empty one.')
    return [str(string) for string in strings]
