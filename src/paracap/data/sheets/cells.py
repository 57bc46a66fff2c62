"""The texts that go into a file's cells, each in the form that its column has."""

import html
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import Any

from paracap.data import drafts
from paracap.data.markup import has_tags, plain_text
from paracap.data.readers.columns import SAMPLE_ROWS, Columns
from paracap.data.readers.products import Product
from paracap.data.readers.returned import approved_rows, row_names
from paracap.data.readers.table import Table, as_string, cell_at, texts_in
from paracap.data.sheets.base import Change, Sheet

Cell = tuple[int, int]  # Its row's number, and its column.
Places = dict[Cell, drafts.Names]  # Some cells, and what each one's row is known by.

# What a web editor leaves of a deleted text. A picture or a video with no words is somebody's work.
_EMPTY_HTML = re.compile(r"(?i)(?:[\s\u200b]|&nbsp;|&#160;|</?(?:p|br|div|span|meta)\b[^<>]*>)*+")
_BEYOND_PARAGRAPHS = re.compile(r"(?i)<(?!(?:p|br|div|span|meta)\b)[a-z]")
_LONGEST_MARK = len("#VALUE!")  # Of those that stand for no text, such as NULL.


def written_in(cell: Any) -> list[str]:
    """As `texts_in`, but with their HTML, which would take long to parse in every row."""
    if isinstance(cell, str) and _EMPTY_HTML.fullmatch(cell):
        return []
    if isinstance(cell, str) and len(cell) > _LONGEST_MARK and not cell.startswith("["):
        return [cell.strip()]
    # An object holds more than a text, as a chat with no reply does.
    return texts_in(cell) or ([str(cell)] if "{" in str(cell) or has_tags(str(cell)) else [])


def has_formatting(written: str) -> bool:
    """Such as a link, a picture or a list, which a plain text in its place would lose."""
    return has_tags(written) and _BEYOND_PARAGRAPHS.search(written) is not None


class Cells:
    """Those of one table."""

    def __init__(self, sheet: Sheet, table: Table) -> None:
        self._sheet, self.table = sheet, table
        self._rows = dict(table.rows) | {table.layout.header_row: list(table.header)}
        self.approved = approved_rows(table)
        self.spare_columns = [at for at, name in enumerate(table.header) if drafts.column_key(name) == drafts.COLUMN]
        self._texts: dict[int, dict[int, str]] = defaultdict(dict)
        self._holds_html = cache(self._is_html_column)

    def __getitem__(self, cell: Cell) -> Any:
        """As the file has it."""
        return cell_at(self._rows[cell[0]], cell[1])

    def is_changed(self, cell: Cell) -> bool:
        return cell[1] in self._texts.get(cell[0], ())

    def will_have_text(self, cell: Cell) -> bool:
        return bool(self._texts[cell[0]][cell[1]] if self.is_changed(cell) else written_in(self[cell]))

    def row(self, number: int) -> Sequence[Any]:
        return self._rows[number]

    def column(self, name: str) -> int:
        """It is added if the table lacks it."""
        header, layout = self.table.header, self.table.layout
        names = [heading.strip().lower() for heading in header]
        if name in names:
            return names.index(name)
        header.append(name)
        if layout.header_row:
            self.put({(layout.header_row, len(names)): name})
        if layout.separator:  # Each line needs as many cells as the header.
            self.put({(number, len(names)): "" for number, _ in self.table.rows})
        return len(names)

    def formatted(self, text: str, column: int) -> str:
        """A plain text, as HTML if that is what the column holds."""
        if not self._holds_html(column):
            return text
        markup = "".join(f"<p>{html.escape(line, quote=False)}</p>" for line in text.split("\n") if line)
        return markup.encode(self._sheet.encoding, "xmlcharrefreplace").decode(self._sheet.encoding)

    def says(self, cell: Cell, text: str) -> bool:
        """Whether it shows this plain text and no other."""
        return list(map(_lines, written_in(self[cell]))) == [_lines(self.formatted(text, cell[1]))]

    def require_writable(self, texts: Mapping[Cell, str]) -> None:
        for (number, column), text in texts.items():
            self._sheet.changes(self.table, (number, self._rows[number]), {column: text})

    def put(self, texts: Mapping[Cell, str]) -> None:
        """All of them, or none and BadCellError."""
        self.require_writable(texts)
        for (number, column), text in texts.items():
            self._texts[number][column] = text

    def changes(self) -> list[Change]:
        rows = self._texts.items()
        return [
            it for number, texts in rows for it in self._sheet.changes(self.table, (number, self._rows[number]), texts)
        ]

    def _is_html_column(self, column: int) -> bool:
        sample = [*islice(filter(None, map(as_string, self.table.column(column))), SAMPLE_ROWS)]
        return "html" in self.table.header[column].lower() or 2 * sum(map(has_tags, sample)) > len(sample)


def text_cells(product: Product, columns: Columns, cells: Cells, more_columns: Iterable[int] = ()) -> Places:
    """Those that should hold the product's text."""
    names = {row: row_names(cells.row(row), columns) for row in product.text_rows}
    return {(row, at): names[row] for at in (product.text_column, *columns.twins, *more_columns) for row in names}


def _lines(written: str) -> list[list[str]]:
    """The words of each, less the apostrophe that keeps a text from being a formula."""
    return [line.split() for line in plain_text(written).removeprefix("'").splitlines() if line.strip()]
