"""The merged cells of .ods and .xlsb workbooks, which calamine gives only for .xlsx and .xls."""

import struct
from collections import defaultdict
from collections.abc import Iterator
from posixpath import join
from xml.etree import ElementTree
from zipfile import ZipFile

Span = tuple[int, int, int]  # Its top row, its bottom row and its left column, from 0.

_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
# Record types of [MS-XLSB]: BrtBundleSh and BrtMergeCell.
_SHEET, _MERGE = 156, 176


def read(archive: ZipFile) -> dict[str, list[Span]]:
    """By the sheet's name."""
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
