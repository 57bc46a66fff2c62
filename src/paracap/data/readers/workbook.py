"""An Excel or OpenDocument workbook. Each visible sheet with a header is a table."""

import json
import struct
import subprocess
import sys
import zipfile
import zlib
from bisect import bisect_right
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import psutil

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DataSettings
from paracap.data.limits import WORKBOOK_MEMORY_BYTES, WORKBOOK_MEMORY_PER_BYTE, require_small
from paracap.data.readers import merged_cells
from paracap.data.readers.cells import as_string
from paracap.data.readers.columns import HEADER_SEARCH_ROWS, is_header, no_header
from paracap.data.readers.table import Row, Table

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read(file: Path, name: str, settings: DataSettings) -> list[Table]:
    sheets = _read_sheets(file, name)
    tables = []
    for title, rows in sheets.items():
        for at, (_, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
            if is_header(header := list(map(as_string, cells)), settings):
                below = [row for row in rows[at + 1 :] if row[1] != cells]
                tables.append(Table(f"{name}, sheet {title}" if len(sheets) > 1 else name, "row", header, below))
                break
    if not tables:
        top = [cells for rows in sheets.values() for _, cells in rows[:HEADER_SEARCH_ROWS]]
        raise no_header(name, (map(as_string, cells) for cells in top))
    return tables


def _read_sheets(file: Path, name: str) -> dict[str, list[Row]]:
    if not zipfile.is_zipfile(file):
        sheets = _load(file, name, file.stat().st_size)
        return {title: _rows(**sheet) for title, sheet in sheets.items()}
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
            require_small(file, size)
            sheets, merged = _load(file, name, size), merged_cells.read(archive)
    except (zipfile.BadZipFile, zlib.error, ParseError, struct.error, KeyError, ValueError) as error:
        raise _unreadable(name, str(error)) from None
    return {title: _rows(it["columns"], it["rows"], merged.get(title, it["merged"])) for title, it in sheets.items()}


def _load(file: Path, name: str, size: int) -> dict[str, Any]:
    """In a process of its own, which is ended if it takes far more memory than `size` bytes of cells need."""
    limit = WORKBOOK_MEMORY_BYTES + WORKBOOK_MEMORY_PER_BYTE * size
    command = [sys.executable, "-P", str(Path(__file__).with_name("workbook_process.py")), str(file)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            output, errors = _wait(process, limit, name)
        finally:
            process.kill()
    if process.returncode == 0:
        return dict(json.loads(output))
    reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
    # The system's limit ends it with a signal or Rust's message, and calamine's own limit is worded in cells.
    is_too_large = process.returncode < 0 or b"memory allocation" in errors or "cells" in reason
    raise _too_sparse(name) if is_too_large else _unreadable(name, reason)


def _wait(process: "subprocess.Popen[bytes]", limit: int, name: str) -> tuple[bytes, bytes]:
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.02)
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(process.pid).memory_info().rss > limit:
                raise _too_sparse(name)


def _rows(columns: list[int], rows: list[tuple[int, list[Any]]], merged: list[merged_cells.Span]) -> list[Row]:
    numbers, cells_of, place = [number for number, _ in rows], dict(rows), {it: at for at, it in enumerate(columns)}
    # A cell that is merged down over several rows speaks for each of them.
    for top, bottom, left in merged:
        if top in cells_of and left in place:
            for _, cells in rows[bisect_right(numbers, top) : bisect_right(numbers, bottom)]:
                cells[place[left]] = cells_of[top][place[left]]
    return [(number + 1, cells) for number, cells in rows if any(map(as_string, cells))]


def _too_sparse(name: str) -> ParacapError:
    return ParacapError(
        f"{name} takes too much memory to read, as a sheet with a stray cell far from its table does.",
        "Press Ctrl+End in each sheet, delete the rows and columns past the table, and save it. Or save it as CSV.",
    )


def _unreadable(name: str, reason: str) -> ParacapError:
    return ParacapError(
        f"{name} cannot be read as a workbook: {reason}.",
        "Unpack it if it is an archive. Otherwise save it again as .xlsx, with no password.",
    )
