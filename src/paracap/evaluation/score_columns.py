"""Tell the predictions from the references in a table, which may hold both."""

import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from string import digits
from typing import Any

import regex

from paracap.core.errors import ParacapError, first_few
from paracap.data.names import is_photo_name
from paracap.data.readers.columns import Rules
from paracap.data.readers.headings import has_name
from paracap.data.readers.table import BadCellError, Table
from paracap.text.scored_words import tokenize

SAMPLE_ROWS = 50

_FLAGS = ("true", "false", "yes", "no")
_TEXT = "(?:caption|description|paragraph|sentence|text)s?"
_PREDICTED = (
    "pred(?:s|ict|icted|ictions?)?|gen(?:erated|erations?)?|outputs?|hyp(?:s|othes[ie]s)?|candidates?|paracap draft"
)
_TRUE = "gts?|(?:ground)?truths?|true|gold|refs?|references?"
# Such as blip_output, generated_caption and caption_pred, but not generated_at or output_path.
_PREDICTED_NAME = regex.compile(rf"(?:.* )?(?:{_PREDICTED}|(?:{_PREDICTED}|model|ai)(?: .*)? ?{_TEXT})")
_TRUE_NAME = regex.compile(rf"(?:.* )?(?:{_TRUE}|(?:{_TRUE}|human|target)(?: .*)? ?{_TEXT})")
# These have other meanings too: raw_output may be the caption before cleaning, and references a bibliography.
_DOUBTFUL_NAME = regex.compile(rf"(?!model |{_TEXT} ).+ outputs?|(?:.* )?ref(?:erence)?s?")
# As tuning tools call the two. They count only where no other name does, since a label is more often a class.
_RESPONSE, _LABEL = "responses?", f"labels?|targets?|expected|actual|(?:actual|original) {_TEXT}"


@dataclass
class ScoringRules(Rules):
    """With `keep_drafts` they read a model's texts, and without it people's."""

    is_json: bool = False
    verbatim: bool = False
    warnings: list[str] = field(default_factory=list)
    unsure_between: list[str] = field(default_factory=list)

    def is_header(self, cells: Collection[str]) -> bool:
        return super().is_header([*cells, "text"] if self._last_resort(cells) else cells)

    def is_text_column(self, name: str) -> bool:
        return super().is_text_column(name) or _is_named(name, _PREDICTED_NAME if self.keep_drafts else _TRUE_NAME)

    def text_column(self, table: Table) -> str | None:
        step = len(table.rows) // SAMPLE_ROWS + 1
        columns = {name: list(table.column(at, step)) for at, name in enumerate(table.header)}
        chosen = _named_column(table.name, columns, predicted=self.keep_drafts) or self._last_resort(columns)
        others = [it for it, cells in columns.items() if _has_words(cells, 2) and not has_name([it], [chosen])]
        if chosen and others:
            side = "predictions" if self.keep_drafts else "references"
            self.warnings.append(f"The {side} in {table.name} are {chosen!r}, and not {first_few(map(repr, others))}.")
        elif self.keep_drafts and len(others := [name for name in others if not _is_named(name, _TRUE_NAME)]) > 1:
            self.unsure_between += others
        if self.is_json:
            usual = (name for key in ("caption", "paragraph") for name in columns if name.lower() == key)
            chosen = chosen or next(usual, None)
            self.verbatim = chosen is not None
        return chosen

    def read_texts(self, cells: list[Any]) -> list[str]:
        """The COCO tools take a caption as it is, with any markup and even if it is blank."""
        if not self.verbatim:
            return super().read_texts(cells)
        cells = cells[:1] if self.keep_drafts else list(filter(None, cells)) or cells[:1]
        texts = [text for cell in cells for text in (cell if isinstance(cell, list | tuple) and cell else [cell])]
        texts = [text.get("caption", text) if isinstance(text, dict) else text for text in texts]
        if not all(isinstance(text, str) for text in texts):
            raise BadCellError("it has no text" if cells[0] is None else f"it has {cells[0]!r:.60} for a text")
        return [unicodedata.normalize("NFC", text) for text in texts]

    def _last_resort(self, header: Collection[str]) -> str | None:
        if any(map(self.is_text_column, header)) or not (self.keep_drafts or any(map(_is_predicted, header))):
            return None
        return next((name for name in header if _is_named(name, _RESPONSE if self.keep_drafts else _LABEL)), None)


class UnnamedResultsRules(Rules):
    """Finds the header of a table that has predictions beside references, and so needs to name no image."""

    def is_header(self, cells: Collection[str]) -> bool:
        kinds = (_is_predicted(it) or _is_named(it, _TRUE_NAME) or _is_named(it, f"{_TEXT}|{_LABEL}") for it in cells)
        return sum(kinds) > 1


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
        if not predicted and len({it.rstrip(digits) for it in found}) == 1:  # ref_1 to ref_5
            return found[0].rstrip(digits)
        role, name = ("predictions", "prediction") if predicted else ("references", "ground_truth")
        raise ParacapError(
            f"In {table}, the {role} could be {first_few(map(repr, found))}.",
            f"Rename the right one to {name}, and remove any other of a like name.",
        )
    return found[0] if found else None


def _is_predicted(name: str) -> bool:
    return _is_named(name, _PREDICTED_NAME) or _is_named(name, _RESPONSE)


def _is_named(name: str, pattern: str | regex.Pattern[str]) -> bool:
    words = regex.findall(r"\p{Lu}?\p{Ll}+|\p{Lu}+(?!\p{Ll})", name)
    return regex.fullmatch(pattern, " ".join(words).lower()) is not None


def _has_words(cells: Sequence[object], fewest: int) -> bool:
    """Whether most of the filled cells are texts of at least so many words."""
    filled = [cell for cell in cells if cell]
    texts = (str(cell) for cell in filled if isinstance(cell, str | list))
    words = (tokenize(text[:200]) for text in texts if not is_photo_name(text) and text.lower() not in _FLAGS)
    return 2 * sum(sum(word[0].isalpha() for word in text) >= fewest for text in words) > len(filled)
