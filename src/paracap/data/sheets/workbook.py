"""Change cells in the XML of an .xlsx workbook's sheets."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from copy import copy
from functools import cache, reduce
from pathlib import Path
from posixpath import join, normpath
from xml.etree import ElementTree
from xml.sax.saxutils import escape
from zipfile import ZipFile

from paracap.data.readers.table import BadCellError, Row, Table
from paracap.data.sheets.base import Change, splice

BOOK = "xl/workbook.xml"

# No XML library says where in the file an element is. Some programs give each tag a prefix.
_ROW = re.compile(rb"<((?:\w+:)?)row\b([^>]*)>")
_CELL = re.compile(rb"(?s)\s*<(?:\w+:)?c\b([^>]*?)(?:/>|>(.*?)</(?:\w+:)?c>)")
_COLUMN = re.compile(rb"<(?:\w+:)?col\b([^>]*)>")
_FORMULA = re.compile(rb"<(?:\w+:)?f\b")
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):([A-Z]+)(\d+)""")
_LAST_COLUMN = re.compile(rb"""dimension\s+ref=["'][A-Z]+\d+:([A-Z]+)""")
_ATTRIBUTE = re.compile(r"""([\w:]+)\s*=\s*["']([^"']*)""")
_NO_RECALCULATION = re.compile(rb"(<(?:\w+:)?calcPr\b)(?![^>]*fullCalcOnLoad)")
# Excel reads _x0041_ as the letter A.
_ESCAPE = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)|[\x00-\x08\x0b-\x1f\ufffe\uffff]")


class Workbook:
    encoding = "utf-8"

    def __init__(self, file: Path) -> None:
        self._archive = ZipFile(io.BytesIO(file.read_bytes()))
        links = ElementTree.fromstring(self._archive.read("xl/_rels/workbook.xml.rels"))
        parts = {link.get("Id"): normpath(join("/xl", link.get("Target", ""))).lstrip("/") for link in links}
        self._parts = {
            sheet.get("name"): parts[link]
            for sheet in ElementTree.fromstring(self._archive.read(BOOK)).iterfind("{*}sheets/{*}sheet")
            for attribute, link in sheet.items()
            if attribute.endswith("}id") and link in parts
        }
        self._sheet = cache(lambda part: _Worksheet(part, self._archive.read(part)))

    def changes(self, table: Table, row: Row, texts: Mapping[int, str]) -> list[Change]:
        places = [*table.layout.columns, table.layout.columns[-1] + 1]
        sheet = self._sheet(self._parts[table.layout.sheet])
        changes = [sheet.change(row[0], places[column], text) for column, text in sorted(texts.items())]
        return changes + (sheet.widen(places[max(texts)]) if row[0] == table.layout.header_row else [])

    def save(self, changes: Iterable[Change], file: Path) -> None:
        by_part = defaultdict(list)
        for start, end, text, part in changes:
            by_part[part].append((start, end, text.encode()))
        has_formulas = "xl/calcChain.xml" in self._archive.namelist()
        with ZipFile(file, "w") as output:
            output.comment = self._archive.comment
            for member in self._archive.infolist():
                part = member.filename
                content = self._sheet(part).xml if part in by_part else self._archive.read(member)
                if part == BOOK and by_part and has_formulas:  # Excel would show what they gave for the blank cells.
                    content = _NO_RECALCULATION.sub(rb'\1 fullCalcOnLoad="1"', content)
                with output.open(copy(member), "w") as copied:
                    copied.writelines(splice(content, by_part.get(part, ())))


class _Worksheet:
    """Rows are numbered from 1, and columns from 0."""

    def __init__(self, part: str, xml: bytes) -> None:
        self.part, self.xml = part, xml
        self._rows: dict[int, re.Match[bytes]] = {}
        number = 0
        for row in _ROW.finditer(xml):
            number = int(_attributes(row[2]).get("r", number + 1))
            self._rows[number] = row
        self._head = xml[: min(row.start() for row in self._rows.values())]
        self._covered = cache(self._covered_rows)

    def change(self, number: int, column: int, text: str) -> Change:
        if number in self._covered(column):
            raise BadCellError("its cell is merged into another")
        row = self._rows[number]
        start = end = row.end()
        style = self._inherited_style(row, column)
        for at, cell in self._cells(row):
            if at < column:
                start = end = cell.end()
            elif at == column:
                if _FORMULA.search(cell[2] or b""):
                    raise BadCellError("its cell holds a formula")
                (start, end), style = cell.span(), _attributes(cell[1]).get("s")
                break
        # An inline string is never taken for a formula, and leaves the table of shared strings as it is.
        x, styled = row[1].decode(), f' s="{style}"' if style else ""
        text = escape(_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
        opening = f'<{x}c r="{_letters(column)}{number}"{styled} t="inlineStr">'
        return Change(start, end, f'{opening}<{x}is><{x}t xml:space="preserve">{text}</{x}t></{x}is></{x}c>', self.part)

    def widen(self, column: int) -> list[Change]:
        """Some programs read no cell outside the range that a sheet says it uses."""
        last = _LAST_COLUMN.search(self._head)
        is_outside = last and _index(last[1].decode()) < column
        return [Change(*last.span(1), _letters(column), self.part)] if last and is_outside else []

    def _cells(self, row: re.Match[bytes]) -> Iterator[tuple[int, re.Match[bytes]]]:
        column, at = -1, row.end()
        while cell := _CELL.match(self.xml, at):
            name = _attributes(cell[1]).get("r")
            column, at = _index(name.rstrip("0123456789")) if name else column + 1, cell.end()
            yield column, cell

    def _inherited_style(self, row: re.Match[bytes], column: int) -> str | None:
        """How a cell looks that the file does not list."""
        if (own := _attributes(row[2])).get("customFormat") in ("1", "true"):
            return own.get("s")
        ranges = map(_attributes, _COLUMN.findall(self._head))
        return next((it.get("style") for it in ranges if int(it["min"]) <= column + 1 <= int(it["max"])), None)

    def _covered_rows(self, column: int) -> set[int]:
        """Those in which a merged cell hides this column."""
        rows, last_row = set[int](), max(self._rows)
        for first, top, last, bottom in _MERGE.findall(self.xml):
            if (left := _index(first.decode())) <= column <= _index(last.decode()):
                rows.update(range(int(top) + (left == column), min(int(bottom), last_row) + 1))
        return rows


def _attributes(tag: bytes) -> dict[str, str]:
    return dict(_ATTRIBUTE.findall(tag.decode()))


def _index(letters: str) -> int:
    return reduce(lambda number, letter: 26 * number + ord(letter) - ord("A") + 1, letters.upper(), 0) - 1


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)
