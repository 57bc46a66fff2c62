"""Tell which of a table's columns describe its items, and which would give a model the answer."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from statistics import median

from paracap.core.errors import ParacapError
from paracap.data.names import is_photo_name, url_path
from paracap.data.readers.columns import SAMPLE_ROWS, Columns, Rules
from paracap.data.readers.fields import Attributes, field_value
from paracap.data.readers.headings import column_named, heading_key
from paracap.data.readers.table import BadCellError, Table, as_string, cell_at, texts_in
from paracap.text.words import is_unspaced, split_words

# A heading is judged by its words, so that "Object Name" and "Product Category" need no entry of their own.
_DESCRIBES = re.compile(
    r"(?:title|name|brand|vendor|manufacturer?|designer|collection|series|type|kind|(?:sub)?categor(?:y|ie)|tag"
    r"|material|fabric|composition|finish|colou?r|pattern|style|shape|fit|size|gender|age|season|climate|usage|occasion"
    r"|activity|feature|care|width|height|depth|length|diameter|weight|volume|capacity|condition|country|origin"
    r"|artist|maker|creator|photographer|medium|technique|dimension|measurement|date|dated|year|period|dynasty|culture"
    r"|classification|genre|subject|place|inscription)s?"
)
_BOOKKEEPING = re.compile(
    r"(?:id|code|sku|url|link|file|image|img|photo|picture|mime|seo|meta|price|cost|sale|tax|stock|shipping|unit|status"
    r"|download|user|added|updated|modified|captured|taken|published|accession|acquisition|acquired|right|licen[cs]e"
    r"|role|prefix|suffix|sort|bio|begin|end|from|to|annotator|reviewer|editor|customer|donor|owner)s?"
)
_TEXT = re.compile(
    r"(?:desc|description|summary|excerpt|abstract|blurb|teaser|caption|paragraph|alt|conversation|message)s?"
)
# A text may well quote these at length. A list of features that it repeats is a part of it.
_QUOTED = re.compile(r"(?:title|name|material|fabric|medium|technique|dimension|measurement|inscription)s?")
_HEADING_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# Here digits have a meaning with no unit.
_COUNTED = frozenset({"date", "dated", "year", "size", "age"})
_NUMBER, _TIMESTAMP = re.compile(r"-?[\d.,]+"), re.compile(r"[\d/.-]{6,10}[T, ]+\d+:\d\d.*")
_FLAGS = frozenset({"yes", "no", "true", "false", "0", "1"})
_SHOP_TYPES = frozenset({"simple", "configurable", "variable", "variation", "grouped", "bundle", "virtual"})

ANSWER, BOOKKEEPING = "They hold the answer", "They are bookkeeping"
# A value copies its text if this share of its words is there, in order, and they are at least this many. Under a
# heading that texts quote it takes more, unless that is half of the text.
COPIED_SHARE, COPIED_WORDS, QUOTED_WORDS = 0.7, 8, 20
ANSWER_SHARE = 1 / 3  # Of a column's values.
PROSE_WORDS = 40
COMPARED_WORDS = 500

Objections = dict[str, str | None]  # For each column or attribute, why it is no field. None if it describes the item.
Sample = list[tuple[str, list[str]]]  # A column's values, each with the words of its row's text.


class FieldChoice:
    """The fields of a data set's tables: those of data.fields, or else those that describe an item."""

    def __init__(self, rules: Rules) -> None:
        self._choose, self._named = rules.choose_fields, rules.settings.fields
        self._missing = dict.fromkeys(self._named)
        self._spellings: dict[str, str] = {}  # The first table's, for each column.
        self._objections: Objections = {}

    def judge(self, table: Table, columns: Columns) -> Objections:
        if not (self._named or (self._choose and not _has_several_texts_a_photo(table, columns))):
            return {}
        objections = _judge(table, columns).items()
        return {self._spellings.setdefault(heading_key(name), name): objection for name, objection in objections}

    def of_table(self, objections: Objections) -> tuple[str, ...]:
        return tuple(self._named or (name for name, objection in objections.items() if objection is None))

    def add(self, table: Table, objections: Objections) -> None:
        """Count in a table that is used."""
        by_key = {heading_key(name): objection for name, objection in objections.items()}
        for name in self._named:
            key = heading_key(name if (at := column_named(table, name)) is None else table.header[at])
            if by_key.get(key) == ANSWER:
                raise ParacapError(
                    f"In {table.name}, {name!r} holds the answer: the text itself, a part of it or a summary."
                    " A model would learn to copy it, and an item that needs a text has none.",
                    "Take it out of data.fields.",
                )
            if at is not None or key in by_key:
                self._missing.pop(name, None)
        for name, objection in objections.items():
            if self._objections.get(name) != ANSWER and (objection in (None, ANSWER) or name not in self._objections):
                self._objections[name] = objection

    def result(self) -> tuple[list[str], dict[str, str]]:
        """The fields, and why each other column is none."""
        if self._missing:
            raise ParacapError(f"No table has a column {min(self._missing)!r}.", "Correct data.fields.")
        fields = list(self.of_table(self._objections))
        keys = set(map(heading_key, fields))
        others = {name: why for name, why in self._objections.items() if heading_key(name) not in keys}
        return fields, {name: why or "They are not in data.fields" for name, why in others.items()}


def _judge(table: Table, columns: Columns) -> Objections:
    uses = Counter(map(heading_key, table.header))
    objections = {name: _objection(name, sample) for name, sample in _samples(table, columns).items()}
    for at, name in enumerate(map(str.strip, table.header)):
        if name in objections and objections[name] != ANSWER:
            if uses[heading_key(name)] > 1:
                objections[name] = "They share a heading"
            elif any(at == own for role, own in columns.single.items() if role != "group"):
                objections[name] = BOOKKEEPING
    return objections


def _has_several_texts_a_photo(table: Table, columns: Columns) -> bool:
    """As a set of captions has, whose other columns are about the writing and not about a thing."""
    if table.fixed_columns or columns.has_products or columns.in_pairs:
        return table.fixed_columns
    texts: dict[str, set[str]] = defaultdict(set)
    for _, cells in table.rows:
        own = [cell_at(cells, at) for at in columns.text]
        listed = (text for cell in own for text in (cell if isinstance(cell, list) else [cell]))
        if (photo := as_string(cell_at(cells, columns.image[0]))) and (found := set(map(as_string, listed)) - {""}):
            texts[photo] |= found
    return bool(texts) and median(map(len, texts.values())) > 1


def _samples(table: Table, columns: Columns) -> dict[str, Sample]:
    """Every row is looked at, since a column may be filled only for a few kinds of item."""
    attributes = Attributes(table.header)
    used = {*columns.image, *columns.text, *attributes.columns}
    free = {name.strip(): at for at, name in enumerate(table.header) if at not in used and name.strip()}
    rows_of: dict[str, list[tuple[object, object]]] = defaultdict(list, {name: [] for name in free})
    for _, cells in table.rows:
        text = cell_at(cells, columns.text[0])
        for name, cell in [*((name, cell_at(cells, at)) for name, at in free.items()), *attributes.read(cells).items()]:
            if cell not in (None, ""):
                rows_of[name].append((cell, text))
    return {name: _sample(rows[:: len(rows) // SAMPLE_ROWS + 1]) for name, rows in rows_of.items()}


def _sample(rows: Iterable[tuple[object, object]]) -> Sample:
    sample = []
    for cell, text in rows:
        with suppress(BadCellError):  # It is reported when its row is read.
            if value := field_value(cell):
                sample.append((value, _words(" ".join(texts_in(text)))))
    return sample


def _objection(name: str, sample: Sample) -> str | None:
    words = [word.lower() for word in _HEADING_WORD.findall(name)]
    describes = any(map(_DESCRIBES.fullmatch, words))
    is_bookkeeping = any(map(_BOOKKEEPING.fullmatch, words))

    def mostly(test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(value)) for value, _ in sample) > len(sample)

    if any(map(_TEXT.fullmatch, words)) and not describes:
        return ANSWER
    if not sample:
        return "They are empty"
    if mostly(lambda value: url_path(value) or is_photo_name(value)):
        return "They hold files or links"
    enough = QUOTED_WORDS if any(map(_QUOTED.fullmatch, words)) else COPIED_WORDS
    copies = [_copies(_words(value), text, enough) for value, text in sample if text]
    if sum(copies) > ANSWER_SHARE * len(copies):
        return ANSWER
    if is_bookkeeping or mostly(_TIMESTAMP.fullmatch) or mostly(lambda value: value.lower() in _SHOP_TYPES):
        return BOOKKEEPING
    has_unit = "(" in name or not _COUNTED.isdisjoint(words)
    if all(value.lower() in _FLAGS for value, _ in sample) or (mostly(_NUMBER.fullmatch) and not has_unit):
        return "They hold flags, or numbers with no unit"
    if mostly(lambda value: len(value.split()) > PROSE_WORDS):
        return "They hold prose"
    return None if describes else "Their names are not known to describe an item"


def _copies(value: list[str], text: list[str], enough: int) -> bool:
    if len(value) < min(COPIED_WORDS, len(text)):
        return False
    blocks = SequenceMatcher(None, value, text, autojunk=False).get_matching_blocks()
    shared = [word for block in blocks for word in value[block.a : block.a + block.size]]
    is_long = _length(shared) >= min(enough, max(COPIED_WORDS, _length(text) / 2))
    return len(shared) == len(text) or (is_long and len(shared) >= COPIED_SHARE * len(value))


def _words(text: str) -> list[str]:
    return [token for token in split_words(text) if token[0].isalnum()][:COMPARED_WORDS]


def _length(words: Sequence[str]) -> float:
    """A script without spaces has a token a character, and about two characters a word."""
    return len(words) - sum(map(is_unspaced, words)) / 2
