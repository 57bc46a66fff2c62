"""The rows of a delimited text file, however a spreadsheet saved it."""

import codecs
import csv
import io
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from paracap.errors import ParacapError

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 20

Row = tuple[int, list[str]]  # The line that it starts on, and its cells.


def read_rows(file: Path, is_header: Callable[[list[str]], bool]) -> Iterator[Row] | None:
    """The header and each row below it that is not blank, or None if no line near the top is a header."""
    lines = io.StringIO(read_text(file), newline="").readlines()
    for start, line in enumerate(islice(lines, HEADER_SEARCH_LINES)):
        for separator in SEPARATORS:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True), [])
            if is_header(cells):
                return _parse(file, lines, start, separator)
    return None


def read_text(file: Path) -> str:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise ParacapError(f"{file} cannot be read: {error.strerror}.", "Check its permissions.") from None
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        # The legacy encodings cannot be told apart, and a wrong guess would teach the model garbled words.
        line = content.count(b"\n", 0, error.start) + 1
        raise ParacapError(
            f"{file.name}, line {line}, is not UTF-8 text.", "Save the file as UTF-8 (in Excel: CSV UTF-8)."
        ) from None


def _parse(file: Path, lines: list[str], start: int, separator: str) -> Iterator[Row]:
    # Strict, because a quote that is never closed would otherwise swallow the rows below it.
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise ParacapError(
            f"{file.name}, line {line}, is not valid CSV: {error}.",
            'Put the text in double quotes, and write each quote inside it as "".',
        ) from None
