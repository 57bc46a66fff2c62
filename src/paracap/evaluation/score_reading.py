"""Read predictions or references from any of the forms that they come in."""

import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, NamedTuple

from paracap.core.errors import ParacapError, first_few
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.demo.recipe import generate, is_recipe
from paracap.data.readers import read_source, stanford
from paracap.data.readers.delimited import read_text
from paracap.data.readers.table import NoTextsError, Table, cell_at
from paracap.data.records import Source
from paracap.evaluation.score_columns import SAMPLE_ROWS, Columns, named_column, names_a_side, text_columns

HEADER_CHARACTERS = 2000
ID_KEYS = ("image_id", "image", "file_name", "id")
TEXT_KEYS = ("caption", "paragraph")
FORMS = (
    'Give a list like [{"image_id": 1, "caption": "..."}], COCO annotations, or what `paracap caption --json` prints.'
)
# The readers of data sets advise settings, which `paracap score` does not take.
WITHOUT_SETTINGS = "Give a UTF-8 file that is no link, with one column called image and one called caption."

Role = Literal["predictions", "other predictions", "references", "training texts"]
TextsOrPath = str | PathLike[str] | Mapping[Any, str | Sequence[str]]

_SPACE = re.compile(r"\s*")
_SETTING_ADVICE = re.compile(r", which [a-z ]+--set [\w.]+=\w+")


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
    predicted: bool  # Whether these are a model's texts, and not people's.
    entries: list[Entry] = field(default_factory=list)
    set_aside: list[str] = field(default_factory=list)  # Why each row that gave no entry did not.
    unsure_between: list[str] = field(default_factory=list)  # Columns that might each have held the predictions.
    choices: list[str] = field(default_factory=list)  # Which column was taken, wherever another held texts too.

    def choose_column(self, columns: Columns) -> str | None:
        """None leaves it to the usual names of a column of texts."""
        chosen = named_column(self.name, columns, self.predicted)
        others = [name for name in text_columns(columns) if name != chosen]
        if chosen is not None and others:
            side = "predictions" if self.predicted else "references"
            self.choices.append(f"The {side} in {self.name} are {chosen!r}, and not {first_few(map(repr, others))}.")
        elif self.predicted and len(others := [it for it in others if not names_a_side(it, predicted=False)]) > 1:
            self.unsure_between += others
        return chosen


class _Row(NamedTuple):
    image: str
    value: object  # A text, several, or an object that holds either.
    place: str  # For messages.
    file_name: str | None = None


def read_texts(source: TextsOrPath, role: Role) -> TextSet:
    if isinstance(source, Mapping):
        texts = TextSet(f"The mapping of {role}", role.endswith("predictions"))
        _add_rows(texts, _by_image(texts, source.items()))
    elif isinstance(source, str | PathLike):
        try:
            texts = _read_path(Path(source), role)
        except ParacapError as error:
            if "--set" not in error.cause + error.hint:
                raise
            raise ParacapError(_SETTING_ADVICE.sub("", error.cause), WITHOUT_SETTINGS) from None
    else:
        raise ParacapError(
            f"The {role} are of type {type(source).__name__}.", "Give a path, or a mapping from image to text."
        )
    if not texts.entries:
        reasons = f" Set aside: {first_few(texts.set_aside, 3, '; ')}." if texts.set_aside else ""
        raise ParacapError(f"{texts.name} holds no texts.{reasons}", FORMS)
    return texts


def _read_path(path: Path, role: Role) -> TextSet:
    if not path.exists():
        raise ParacapError(f"{path} does not exist.", "Check the path.")
    if is_recipe(path):
        with TemporaryDirectory() as folder:
            generate(path, Path(folder))
            return replace(_read_path(Path(folder), role), name=str(path))
    texts = TextSet(str(path), role.endswith("predictions"))
    content = ""
    if not path.is_dir() and stanford.find(path) is None:
        content = read_text(path)
        if content.lstrip()[:1] in ("[", "{", ""):
            if not texts.predicted and drafts.is_unmarked_output(path.name, content):
                raise drafts.only_drafts(texts.name)
            _add_rows(texts, _json_rows(texts, list(_json_values(content, path))))
            return texts
    source = _read_tables(path, texts, content)
    texts.set_aside = [_SETTING_ADVICE.sub("", str(fault)) for fault in source.faults]
    for record in source.records:
        # As in the split stage, a blank cell is no reference. It is still a prediction, and a poor one.
        if role == "references" and not record.text.strip():
            texts.set_aside.append(f"{record.origin}: its text is empty")
        else:
            texts.entries.append(Entry(record.image, _composed(record.text), split=record.split))
    return texts


def _read_tables(path: Path, texts: TextSet, content: str) -> Source:
    read = partial(
        read_source, path, keep_drafts=texts.predicted, pick_text=lambda it: texts.choose_column(_sample(it))
    )
    try:
        return read()
    except NoTextsError:
        # A header of image, ground_truth and prediction has none of the usual names by which a header is found.
        cells = re.findall(r'[^,;|"\t\r\n]+', content[:HEADER_CHARACTERS])
        if not (name := next((cell for cell in cells if names_a_side(cell, texts.predicted)), None)):
            raise
        return read(settings=DataSettings(path=str(path), text_column=name))


def _composed(text: str) -> str:
    """Some programs save an accent as a mark of its own, and the word is no other for that."""
    return unicodedata.normalize("NFC", text)


def _sample(table: Table) -> Columns:
    rows = table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]
    return {name: [cell_at(cells, at) for _, cells in rows] for at, name in enumerate(table.header)}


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


def _json_rows(texts: TextSet, values: list[Any]) -> list[_Row]:
    match values:
        case [list(rows)]:
            return _listed(texts, rows)
        case [{"predictions": [dict(), *_] as rows} as coco] if texts.predicted:
            return _listed(texts, rows, _file_names(texts, coco.get("images")))
        case [{"annotations": list(rows)} as coco]:
            return _listed(texts, rows, _file_names(texts, coco.get("images")))
        case [{"imgToEval": _JsonObject(pairs=pairs)}]:
            return _by_image(texts, pairs)
        case [_JsonObject(pairs=pairs) as by_image] if not any(key in by_image for key in ID_KEYS):
            return _by_image(texts, pairs)
        case _:
            return _listed(texts, values)


def _listed(texts: TextSet, objects: list[Any], file_names: Mapping[str, str] | None = None) -> list[_Row]:
    rows = []
    for number, row in enumerate(objects, 1):
        place = f"{texts.name}, entry {number},"
        image = _image_name(_field(row, ID_KEYS, place), place)
        own_name = row["file_name"] if isinstance(row.get("file_name"), str) and "image_id" in row else None
        rows.append(_Row(image, row, place, file_names.get(image) if file_names else own_name))
    return rows


def _by_image(texts: TextSet, pairs: Iterable[tuple[object, object]]) -> list[_Row]:
    placed = ((key, value, f"{texts.name}, under {key!r},") for key, value in pairs)
    return [_Row(_image_name(key, place), value, place) for key, value, place in placed]


def _add_rows(texts: TextSet, rows: list[_Row]) -> None:
    # One key for the whole file, so that a row with no prediction never falls back on its true text.
    columns: dict[str, list[object]] = defaultdict(list)
    for fields in (item for row in rows for item in _items(row.value) if isinstance(item, Mapping)):
        for key, cell in fields.items():
            columns[str(key)].append(cell)
    chosen = texts.choose_column({key: cells[:: len(cells) // SAMPLE_ROWS + 1] for key, cells in columns.items()})
    keys = TEXT_KEYS if chosen is None else (chosen,)
    skips_drafts, has_drafts = not texts.predicted and drafts.may_hold_drafts(columns), False
    for image, value, place, file_name in rows:
        for item in _items(value):
            if isinstance(item, Mapping) and item.get("error") and not any(map(item.get, keys)):
                texts.set_aside.append(f"{image} could not be captioned")
            elif skips_drafts and isinstance(item, Mapping) and _is_draft(item, keys):
                texts.set_aside.append(f"{image} has a draft that nobody has edited")
                has_drafts = True
            else:
                text = _field(item, keys, place) if isinstance(item, Mapping) else item
                texts.entries += [Entry(image, _composed(string), file_name) for string in _strings(text, place)]
    if has_drafts and not texts.entries:
        raise drafts.only_drafts(texts.name)


def _is_draft(row: Mapping[Any, object], keys: Sequence[str]) -> bool:
    return next(filter(row.__contains__, keys), None) in drafts.draft_keys({str(key): row[key] for key in row})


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


def _items(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) and value else [value]


def _strings(value: object, place: str) -> list[str]:
    strings = [_field(item, TEXT_KEYS, place) if isinstance(item, Mapping) else item for item in _items(value)]
    if not all(isinstance(string, str) for string in strings):
        raise ParacapError(f"{place} has {value!r:.60} for a text.", 'A text is a string; write "" for an empty one.')
    return [str(string) for string in strings]
