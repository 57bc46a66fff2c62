"""Print the rows of a workbook's visible sheets as JSON. It is run as a script, so that its memory can be limited.

calamine allocates every cell between a sheet's corners, however few are filled, and aborts the process if it cannot.
"""

import json
import struct
import sys
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from posixpath import join
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

Span = tuple[int, int, int]  # A merged cell's top row, bottom row and left column, from 0.
Sheet = tuple[list[int], list[tuple[int, list[Any]]]]  # Its columns, numbered from 0, and its rows, from 1.

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# Record types of [MS-XLSB]: BrtBundleSh and BrtMergeCell.
_SHEET, _MERGE = 156, 176


def read_sheets(file: Path) -> dict[str, Sheet]:
    # Given a path, the library would trust the suffix.
    with file.open("rb") as content, CalamineWorkbook.from_filelike(content) as book:
        merged = merged_cells(ZipFile(file)) if is_zipfile(file) else {}
        return {
            sheet.name: _rows(book.get_sheet_by_name(sheet.name), merged.get(sheet.name))
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }


def _rows(sheet: CalamineSheet, merged: list[Span] | None) -> Sheet:
    """Only the rows and columns that hold something."""
    filled = {
        number: {at: cell for at, cell in enumerate(cells, sheet.start[1]) if cell != ""}
        for number, cells in enumerate(sheet.iter_rows())
        if sheet.start and cells.count("") < len(cells)
    }
    numbers, columns = list(filled), sorted({at for cells in filled.values() for at in cells})
    merged = merged or [(top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges or ()]
    # A cell that is merged down over several rows counts for each of them.
    for top, bottom, left in merged:
        for number in numbers[bisect_right(numbers, top) : bisect_right(numbers, bottom)] if top in filled else ():
            filled[number][left] = filled[top].get(left, "")
    rows = ((number + 1, [cells.get(at, "") for at in columns]) for number, cells in filled.items())
    return columns, [(number, cells) for number, cells in rows if any(str(cell).strip() for cell in cells)]


def merged_cells(archive: ZipFile) -> dict[str, list[Span]]:
    """Those of each sheet of an .ods or .xlsb workbook. calamine gives them only for .xlsx and .xls."""
    if "content.xml" in archive.namelist():
        return _of_ods(archive)
    return _of_xlsb(archive) if "xl/workbook.bin" in archive.namelist() else {}


def _of_ods(archive: ZipFile) -> dict[str, list[Span]]:
    spans: dict[str, list[Span]] = defaultdict(list)
    sheet, row, column = "", 0, 0
    with archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            tag = element.tag.removeprefix(_TABLE)
            if (event, tag) == ("start", "table"):
                sheet, row = element.get(f"{_TABLE}name", ""), 0
            elif (event, tag) == ("end", "table-row"):
                row, column = row + _count(element, "rows-repeated"), 0
                element.clear()
            elif event == "end" and tag in ("table-cell", "covered-table-cell"):
                if (height := _count(element, "rows-spanned")) > 1:
                    spans[sheet].append((row, row + height - 1, column))
                column += _count(element, "columns-repeated")
    return spans


def _count(element: ElementTree.Element, what: str) -> int:
    return int(element.get(f"{_TABLE}number-{what}", 1))


def _of_xlsb(archive: ZipFile) -> dict[str, list[Span]]:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.bin.rels"))
    parts = {link.get("Id"): join("xl", link.get("Target", "")).lstrip("/") for link in links}
    spans = {}
    for sheet in _records(archive.read("xl/workbook.bin"), _SHEET):
        link, rest = _string(sheet[8:])
        if link in parts:
            merges = _records(archive.read(parts[link]), _MERGE)
            spans[_string(rest)[0]] = [struct.unpack_from("<3I", merge) for merge in merges]
    return spans


def _records(part: bytes, wanted: int) -> Iterator[bytes]:
    at = 0
    while at < len(part):
        kind, at = _number(part, at)
        size, at = _number(part, at)
        if kind == wanted:
            yield part[at : at + size]
        at += size


def _number(part: bytes, at: int) -> tuple[int, int]:
    """Seven bits a byte, the lowest first; and where it ends."""
    value = 0
    for count, byte in enumerate(part[at : at + 4], 1):
        value |= (byte & 0x7F) << 7 * (count - 1)
        if byte < 0x80:
            return value, at + count
    return value, len(part)


def _string(data: bytes) -> tuple[str, bytes]:
    end = 4 + 2 * int.from_bytes(data[:4], "little")
    return data[4:end].decode("utf-16-le", errors="replace"), data[end:]


if __name__ == "__main__":
    print(json.dumps(read_sheets(Path(sys.argv[1])), default=str))
