"""Copy a CSV, Excel or JSON Lines file with some cells changed, and all else as it was.

A format's module finds a row's own characters in the file and rewrites those. Loading and saving it would change
quotes, numbers and line ends, and lose what a library does not know of a workbook.
"""

from collections.abc import Sequence
from pathlib import Path
from zipfile import ZipFile, is_zipfile

from paracap.core.errors import ParacapError
from paracap.data.readers.formats import is_json
from paracap.data.readers.table import Table
from paracap.data.sheets.base import Sheet
from paracap.data.sheets.text_files import Delimited, JsonLines
from paracap.data.sheets.workbook import BOOK, Workbook

__all__ = ["Sheet", "open_sheet"]


def open_sheet(file: Path, tables: Sequence[Table], encoding: str | None) -> Sheet:
    """`tables` are what the readers found in the file. `encoding` is for one that is not Unicode."""
    table = tables[0]
    if table.layout.separator:
        return Delimited(file, encoding)
    if table.layout.sheet and is_zipfile(file):
        with ZipFile(file) as archive:
            if BOOK in archive.namelist():
                return Workbook(file)
    if table.unit == "line" and not table.fixed_columns and is_json(file):
        if len(dict(table.rows)) < len(table.rows):
            raise ParacapError(f"{file.name} has several objects on one line.", "End each with a line feed.")
        return JsonLines(file, encoding)
    raise ParacapError(
        f"{file.name} is in a format that paracap reads, but cannot write to.",
        "Save it as CSV, as .xlsx, or as JSON Lines with a key for each column.",
    )
