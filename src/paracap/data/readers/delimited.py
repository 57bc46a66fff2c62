"""A delimited text file, however a spreadsheet saved it; and Flickr's token file, which has no header."""

import csv
import io
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from paracap.core.errors import ParacapError
from paracap.data.limits import MAX_FILE_BYTES
from paracap.data.names import PHOTO_SUFFIX, is_photo_name
from paracap.data.readers.columns import HEADER_SEARCH_ROWS, Rules, no_header
from paracap.data.readers.table import Layout, Row, Table

SEPARATORS = ",;\t|"
QUOTING_HINT = 'Put the text in double quotes, and write each quote inside it as "".'
# A column that starts with a space in every one of this many rows was written so.
CONSISTENT_ROWS = 10

_SENTENCE_END = re.compile(r"[.!?。…>][\"'”’)]*\s*\Z")
_TOKEN_LINE = re.compile(rf"([^\t]+?{PHOTO_SUFFIX}(?:\.\d+)?)(?:#\d+(?:\s+|\Z)|\t)(.*)")
_NUMBERED = re.compile(rf"[^\t]+{PHOTO_SUFFIX}#\d+\s")
_PROSE = re.compile(rf"[^\t]+{PHOTO_SUFFIX}\t[^\t]*?(?:[^\W\d] |[^\x00-\x7f])[^\t]*+")
# A spreadsheet that saves the file again puts cells in quotes, and doubles the quotes inside them.
_QUOTED_CELL = re.compile(r'(?<![^\t])"((?:[^"\t]|"")*+)"(?= *(?:\t|\Z))')


def read(name: str, text: str, rules: Rules) -> Table:
    # The module's own limit would stop the whole file at one long cell, which costs only its row.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_FILE_BYTES))
    lines = io.StringIO(text, newline="").readlines()
    for start, separator, cells in _top_rows(lines):
        if rules.is_header(cells):
            rows = list(_parse(name, lines, start, separator))
            return _table(name, rows, separator, _cut_short(rows, lines, separator) if separator in ",;" else {})
    if _is_token_file(text):
        return _token_table(name, text)
    raise no_header(name, (cells for _, _, cells in _top_rows(lines)), rules)


def is_table(text: str, rules: Rules) -> bool:
    return _is_token_file(text) or any(rules.is_header(cells) for _, _, cells in _top_rows(text.splitlines()))


def _top_rows(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line that could be the header, cut at each separator in turn."""
    for start, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
        for separator in SEPARATORS:
            yield start, separator, next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])


def _parse(name: str, lines: list[str], start: int, separator: str) -> Iterator[Row]:
    # A later row may close a quote by chance, as with the inch mark of 12".
    row_inside = re.compile(rf'[\r\n][^\r\n<>"{separator}]*?{PHOTO_SUFFIX} *[{separator}][^\r\n]*?\w \w')
    at = start
    while at < len(lines):
        rest = map(lines.__getitem__, range(at, len(lines)))
        # Strict, because a quote that is never closed would otherwise swallow the rows below it.
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            cells, length = next(reader), reader.line_num
            if length > 1 and any(map(row_inside.search, cells)):
                raise csv.Error("it opens a quote that takes in the rows below it")
        except csv.Error as error:
            cells, length = _as_typed(lines[at], separator), 1
            if not _is_whole_row(cells, lines[at : at + 2], separator):
                raise ParacapError(f"{name}, line {at + 1}, is not valid CSV: {error}.", QUOTING_HINT) from None
        if any(cell.strip() for cell in cells):
            yield at + 1, cells
        at += length


def _as_typed(line: str, separator: str) -> list[str]:
    """A line that was written with no escapes. Quotes are text, as in `"Stop" says the sign`, unless around a cell."""
    cell = rf'[{separator}] *+(?:"((?:[^"]|"")*+)" *+(?![^{separator}])|([^{separator}]*+))'
    return [quoted.replace('""', '"') or bare for quoted, bare in re.findall(cell, separator + line.rstrip("\r\n"))]


def _is_whole_row(cells: list[str], lines: list[str], separator: str) -> bool:
    """Whether the first of `lines` is all of its row. A lone quote may open a text that goes on below, or was cut off.

    Tabs and bars are chosen so that nothing needs quotes, so there it is text, if the next line is a row too.
    """
    if not any(cell.startswith('"') and cell.count('"') % 2 for cell in cells):
        return True
    is_like_next = all(line.count(separator) == len(cells) - 1 for line in lines if line.strip())
    return separator in "\t|" and lines[0].endswith(("\r", "\n")) and is_like_next


def _cut_short(rows: list[Row], lines: list[str], separator: str) -> dict[int, set[int]]:
    """An unquoted comma in a row that lacks its last cell leaves as many cells as the header has. Its prose shows it.

    A program writes no space after a separator, and every cell of every row. A sentence does not end at a comma.
    """
    (first, header), *body = rows
    if len(header) < 3:
        return {}
    spaced = f"{separator} "
    is_typed = spaced in lines[first - 1]
    is_ragged = any(1 < len(cells) < len(header) for _, cells in body)
    families = [re.sub(r"[\W\d_]", "", name) for name in header]
    # After caption_1, another text is what belongs in the next cell.
    before_sibling = {at for at, (one, other) in enumerate(pairwise(families)) if one == other}
    found: dict[int, set[int]] = defaultdict(set)
    ends = [*(line for line, _ in body[1:]), len(lines) + 1]
    for (line, cells), end in zip(body, ends, strict=False):
        raw = "".join(lines[line - 1 : end - 1])
        if not (is_ragged or spaced in raw):
            continue
        for at, (cell, after) in enumerate(pairwise(cells)):
            if not (cell and after):
                continue
            # A quote around either cell would stand between the two.
            has_space = f"{cell}{spaced}{after[:20]}" in raw
            if not (has_space or (is_ragged and f"{cell}{separator}{after[:20]}" in raw)):
                continue
            is_open = not _SENTENCE_END.search(cell)
            if has_space and not is_typed and not (at and f"{cells[at - 1]}{spaced}{cell[:20]}" in raw):
                is_cut = (is_open or after[0].islower()) and (is_ragged or any(map(str.isalpha, after)))
            else:
                in_words = after[0].islower() and at not in before_sibling and (has_space or len(cells) < len(header))
                goes_on = in_words or re.fullmatch(r"\d{4}", cell[-1] + after[:3]) is not None
                is_cut = is_open and goes_on and any(map(_SENTENCE_END.search, cells[at + 1 :]))
            if is_cut:
                found[line].add(at)
    counts = Counter(at for columns in found.values() for at in columns)
    always_spaced = {at for at, count in counts.items() if count == len(body) >= CONSISTENT_ROWS}
    if always_spaced and not any(_SENTENCE_END.search(cells[-1]) for _, cells in body):
        return {line: columns - always_spaced for line, columns in found.items()}
    return found


def _table(name: str, rows: list[Row], separator: str, cut_short: dict[int, set[int]]) -> Table:
    header = list(rows[0][1])
    table = Table(name, "line", header, cut_short=cut_short, layout=Layout(rows[0][0], separator))
    named = max(at for at, cell in enumerate(header) if cell.strip()) + 1
    # Some programs end each row but the header with a separator.
    usual = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for line, cells in rows[1:]:
        if len(cells) > max(len(header), usual) or any(cell.strip() for cell in cells[named:]):
            table.reject(line, "it has more cells than the header (put a text with commas in double quotes)")
        elif len(cells) == 1 and not is_photo_name(cells[0].strip()):
            table.reject(line, "it has only one cell (put a text with line breaks in double quotes)")
        elif cells != header:  # Files that were joined end to end repeat it.
            table.rows.append((line, cells))
    return table


def _is_token_file(text: str) -> bool:
    """Without #0 to #4 it takes a first line with prose, since files of labels and ratings look much the same."""
    top = _token_lines(text[:10_000].lstrip())[:5]
    return any(map(_NUMBERED.match, top)) or _PROSE.fullmatch(top[0].rstrip()) is not None


def _token_table(name: str, text: str) -> Table:
    table = Table(name, "line", ["image", "caption"], fixed_columns=True)
    for number, line in enumerate(_token_lines(text), 1):
        match = _TOKEN_LINE.fullmatch(line.lstrip(" "))
        if match and "\t" not in match[2].strip():
            table.rows.append((number, match.groups()))
        elif line.strip():
            table.reject(number, "it is not a photo's name, one tab and a text")
    return table


def _token_lines(text: str) -> list[str]:
    # Not str.splitlines, which also breaks at characters that a text may hold.
    lines = re.split(r"\r\n|\r|\n", text)
    return [_QUOTED_CELL.sub(lambda cell: cell[1].replace('""', '"'), line) for line in lines]
