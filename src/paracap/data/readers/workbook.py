"""An Excel or OpenDocument workbook. Each visible sheet with a header is a table."""

import json
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path

import psutil

from paracap.core.errors import ParacapError
from paracap.data.limits import require_small
from paracap.data.readers.columns import HEADER_SEARCH_ROWS, Rules, no_header
from paracap.data.readers.table import Layout, Row, Table, as_string

SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Reading a workbook may take this much, and this much more for each of its unpacked bytes.
MEMORY_BYTES, MEMORY_PER_BYTE = 10**9, 50


def read(file: Path, name: str, rules: Rules) -> list[Table]:
    sheets = _read_sheets(file, name)
    tables = []
    for title, (columns, rows) in sheets.items():
        for at, (number, cells) in enumerate(rows[:HEADER_SEARCH_ROWS]):
            if rules.is_header(header := list(map(as_string, cells))):
                below = [row for row in rows[at + 1 :] if row[1] != cells]
                shown = f"{name}, sheet {title}" if len(sheets) > 1 else name
                tables.append(Table(shown, "row", header, below, layout=Layout(number, sheet=title, columns=columns)))
                break
    if not tables:
        top = [cells for _, rows in sheets.values() for _, cells in rows[:HEADER_SEARCH_ROWS]]
        raise no_header(name, (map(as_string, cells) for cells in top), rules)
    return tables


def _read_sheets(file: Path, name: str) -> dict[str, tuple[list[int], list[Row]]]:
    size = file.stat().st_size
    # An .xls file is no archive, and the child process reports a damaged one.
    with suppress(zipfile.BadZipFile, ValueError, NotImplementedError), zipfile.ZipFile(file) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_small(file, size)
    command = [sys.executable, "-P", str(Path(__file__).with_name("workbook_process.py")), str(file)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            output, errors = _wait(process, MEMORY_BYTES + MEMORY_PER_BYTE * size)
        finally:
            process.kill()
    if process.returncode == 0 and output:
        return dict(json.loads(output))
    reason = errors.decode(errors="replace").strip().rpartition("\n")[2]
    # The system's limit ends it with a signal or Rust's message, and calamine's own limit is worded in cells.
    if process.returncode < 0 or b"memory allocation" in errors or "cells" in reason:
        raise ParacapError(
            f"{name} takes too much memory to read, as a sheet with a stray cell far from its table does.",
            "Press Ctrl+End in each sheet, delete the rows and columns past the table, and save it. Or save it as CSV.",
        )
    hint = "Unpack it if it is an archive. Otherwise save it again as .xlsx, with no password."
    raise ParacapError(f"{name} cannot be read as a workbook: {reason}.", hint)


def _wait(process: "subprocess.Popen[bytes]", memory_limit: int) -> tuple[bytes, bytes]:
    while True:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=0.02)
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(process.pid).memory_info().rss > memory_limit:
                return b"", b"memory allocation failed"
