"""Read predictions or references with the readers of data sets, and tell the two apart in a table that holds both."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import regex

from paracap.core.errors import ParacapError, first_few
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.demo.recipe import generate, is_recipe
from paracap.data.names import SPLIT_NAMES, is_photo_name
from paracap.data.readers import json_file, stanford
from paracap.data.readers.columns import Rules, choose_columns
from paracap.data.readers.formats import is_json, read_text
from paracap.data.readers.rows import read_rows, without_drafts
from paracap.data.readers.source import read_with
from paracap.data.readers.table import BadCellError, Table, as_string
from paracap.data.records import Issue, Record, Source
from paracap.text.scored_words import tokenize

TextsOrPath = str | PathLike[str] | Mapping[Any, str | Sequence[str]]

SAMPLE_ROWS = 50
ID_KEYS = ("image_id", "image", "file_name", "id")
FORMS = 'Give JSON like [{"image_id": 1, "caption": "..."}], or a UTF-8 table with the columns image and caption.'
# The readers of data sets advise settings, which `paracap score` does not take.
_SETTING_ADVICE = re.compile(r", which [a-z ]+--set [\w.]+=\w+")

_FLAGS = ("true", "false", "yes", "no")
_TEXT = "(?:caption|description|paragraph|sentence|text)s?"
_PREDICTED = "pred(?:s|ict|icted|ictions?)?|gen(?:erated|erations?)?|outputs?|hyp(?:s|othes[ie]s)?|candidates?"
_TRUE = "gts?|(?:ground)?truths?|true|gold|refs?|references?"
# Such as blip_output, generated_caption and caption_pred, but not generated_at or output_path.
_PREDICTED_NAME = regex.compile(rf"(?:.* )?(?:{_PREDICTED}|(?:{_PREDICTED}|model|ai)(?: .*)? ?{_TEXT})")
_TRUE_NAME = regex.compile(rf"(?:.* )?(?:{_TRUE}|(?:{_TRUE}|human|target)(?: .*)? ?{_TEXT})")
# These have other meanings too: raw_output may be the caption before cleaning, and references a bibliography.
_DOUBTFUL_NAME = regex.compile(rf"(?!model |{_TEXT} ).+ outputs?|(?:.* )?ref(?:erence)?s?")


@dataclass
class TextSet:
    name: str  # For messages.
    records: list[Record]  # COCO gives an image a second name, which is its record's field file_name.
    warnings: list[str]
    unsure_between: list[str]  # Columns that might each have held the predictions.


@dataclass
class _ScoringRules(Rules):
    """With `keep_drafts` they read a model's texts, and without it people's."""

    is_json: bool = False
    verbatim: bool = False
    warnings: list[str] = field(default_factory=list)
    unsure_between: list[str] = field(default_factory=list)

    def is_text_column(self, name: str) -> bool:
        return super().is_text_column(name) or _is_named(name, _PREDICTED_NAME if self.keep_drafts else _TRUE_NAME)

    def text_column(self, table: Table) -> str | None:
        step = len(table.rows) // SAMPLE_ROWS + 1
        columns = {name: list(table.column(at, step)) for at, name in enumerate(table.header)}
        chosen = _named_column(table.name, columns, predicted=self.keep_drafts)
        others = [name for name, cells in columns.items() if name != chosen and _has_words(cells, 2)]
        if chosen and others:
            side = "predictions" if self.keep_drafts else "references"
            self.warnings.append(f"The {side} in {table.name} are {chosen!r}, and not {first_few(map(repr, others))}.")
        elif self.keep_drafts and len(others := [name for name in others if not _is_named(name, _TRUE_NAME)]) > 1:
            self.unsure_between += others
        if self.is_json:
            chosen = chosen or next((name for name in ("caption", "paragraph") if name in columns), None)
            self.verbatim = chosen is not None
        return chosen

    def read_texts(self, cells: list[Any]) -> list[str]:
        """The COCO tools take a caption as it is, with any markup and even if it is blank."""
        if not self.verbatim:
            return super().read_texts(cells)
        texts = cells[0] if isinstance(cells[0], list | tuple) and cells[0] else cells[:1]
        texts = [text.get("caption", text) if isinstance(text, dict) else text for text in texts]
        if not all(isinstance(text, str) for text in texts):
            raise BadCellError("it has no text" if cells[0] is None else f"it has {cells[0]!r:.60} for a text")
        return [unicodedata.normalize("NFC", text) for text in texts]


def read_texts(given: TextsOrPath, role: str) -> TextSet:
    """`role` is what messages call them. Only "predictions" and "other predictions" may be a model's."""
    if not isinstance(given, Mapping | str | PathLike):
        raise ParacapError(f"The {role} are a {type(given).__name__}.", "Give a path, or a mapping from image to text.")
    name = f"The mapping of {role}" if isinstance(given, Mapping) else str(given)
    rules = _ScoringRules(DataSettings(path="."), keep_drafts=role.endswith("predictions"))
    try:
        if isinstance(given, Mapping):
            by_image = {as_string(image): texts for image, texts in given.items()}
            source = _read_json([json_file.by_photo(name, by_image)] if given else [], rules)
        else:
            source = _read_path(Path(given), rules)
    except ParacapError as error:
        if "--set" not in str(error):
            raise
        raise ParacapError(_SETTING_ADVICE.sub("", error.cause), FORMS) from None
    if role == "references" and not rules.verbatim:  # As in training. A blank prediction counts, as a poor one.
        source.rejected += [Issue(it.origin, "its text is empty") for it in source.records if not it.text.strip()]
        source.records = [record for record in source.records if record.text.strip()]
    if source.rejected:
        listing = _SETTING_ADVICE.sub("", first_few(source.rejected, 3, "; "))
        rules.warnings.append(f"Rows left out of {name} ({len(source.rejected):,}): {listing}.")
    if not source.records:
        raise ParacapError(" ".join([f"{name} holds no texts.", *rules.warnings]), FORMS)
    return TextSet(name, source.records, rules.warnings, rules.unsure_between)


def _read_path(path: Path, rules: _ScoringRules) -> Source:
    if not path.exists():
        raise ParacapError(f"{path} does not exist.", "Check the path.")
    if is_recipe(path):
        with TemporaryDirectory() as folder:
            generate(path, Path(folder))
            return read_with(rules, Path(folder))
    if path.is_dir() or stanford.find(path) or not is_json(path):
        return read_with(rules, path)
    name, text = str(path), read_text(path)
    if not rules.keep_drafts and drafts.is_unmarked_output(path.name, text):
        raise drafts.only_drafts(name)
    values = list(json_file.parse(name, text))
    # These layouts hold a model's texts, so no data set is read from them.
    match values:
        case [(line, {"predictions": [dict(), *_] as rows} as document)] if rules.keep_drafts:
            values = [(line, {"images": document.get("images", []), "annotations": rows})]
        case [(_, {"imgToEval": dict(by_image)})]:
            return _read_json([json_file.by_photo(name, by_image)], rules)
    tables = json_file.tables(name, values, rules)
    match values:
        case [(_, dict(by_image))] if set(ID_KEYS).isdisjoint([*by_image, *tables[0].header]):
            tables = tables if rules.is_header(tables[0].header) else [json_file.by_photo(name, by_image)]
    return _read_json(tables, rules)


def _read_json(tables: list[Table], rules: _ScoringRules) -> Source:
    """An id in a file of results means what it does in the references, whatever photos lie beside that file."""
    source, rules.is_json = Source(), True
    for table in tables:
        key = next((key for key in ID_KEYS if key in table.header), None)
        rules.settings = DataSettings(path=".", image_column=key, fields=["file_name"] if key == "image_id" else [])
        table = without_drafts(table, rules, source.rejected)
        columns = choose_columns(table, rules, find=lambda names: set())
        # Each row counts by itself, and a split such as testA is no reason to reject it.
        split = columns.single.get("split")
        has_splits = split is not None and set(map(as_string, table.column(split))) <= {*SPLIT_NAMES, ""}
        single = {"split": columns.single["split"]} if has_splits else {}
        rows = read_rows(table, replace(columns, single=single, of_one_photo=False), rules)
        source.records += rows.records
        source.rejected += rows.rejected
    return source


def _named_column(table: str, columns: Mapping[str, Sequence[object]], predicted: bool) -> str | None:
    """The column that holds the predictions, or else the references, where a name says so."""
    named = {it: cells for it, cells in columns.items() if _is_named(it, _PREDICTED_NAME if predicted else _TRUE_NAME)}
    # A model may write one word, or none. A shop's "reference" is a product's code.
    fewest = 1 if predicted else 2
    found = [it for it, cells in named.items() if _has_words(cells, fewest) or (predicted and not any(cells))]
    # Only a table of results has a list of texts for each photo.
    sure = [it for it in found if not _is_named(it, _DOUBTFUL_NAME) or list in map(type, columns[it])]
    usual = [it for it, cells in columns.items() if _is_named(it, _TEXT) and _has_words(cells, 1)]
    is_catalogue = not predicted and len(usual) == 1 and _is_named(usual[0], "description")
    if len(found := sure or (found and (usual if is_catalogue else usual + found))) > 1:
        role, name = ("predictions", "prediction") if predicted else ("references", "ground_truth")
        raise ParacapError(
            f"In {table}, the {role} could be {first_few(map(repr, found))}.",
            f"Rename the right one to {name}, and remove any other of a like name.",
        )
    return found[0] if found else None


def _is_named(name: str, pattern: str | regex.Pattern[str]) -> bool:
    words = regex.findall(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})", name)
    return regex.fullmatch(pattern, " ".join(words).lower()) is not None


def _has_words(cells: Sequence[object], fewest: int) -> bool:
    """Whether most of the filled cells are texts of at least so many words."""
    filled = [cell for cell in cells if cell]
    texts = (str(cell) for cell in filled if isinstance(cell, str | list))
    words = (tokenize(text[:200]) for text in texts if not is_photo_name(text) and text.lower() not in _FLAGS)
    return 2 * sum(sum(word[0].isalpha() for word in text) >= fewest for text in words) > len(filled)
