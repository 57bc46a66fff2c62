"""Print a workbook's visible sheets as JSON. Run as a script, so that its memory can be limited; never imported.

calamine allocates every cell between a sheet's corners, however few are filled, and aborts the process if it cannot.
"""

import json
import sys
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum


def _sheet(sheet: CalamineSheet) -> dict[str, Any]:
    """Only the rows and columns that hold something, with their numbers from 0."""
    filled = {
        number: {at: cell for at, cell in enumerate(cells, sheet.start[1]) if cell != ""}
        for number, cells in enumerate(sheet.iter_rows())
        if sheet.start and cells.count("") < len(cells)
    }
    columns = sorted({at for cells in filled.values() for at in cells})
    return {
        "columns": columns,
        "rows": [(number, [cells.get(at, "") for at in columns]) for number, cells in filled.items()],
        "merged": [(top, bottom, left) for (top, left), (bottom, _) in sheet.merged_cell_ranges or ()],
    }


def main(file: Path) -> None:
    try:
        # Given a path, the library would trust the suffix.
        with file.open("rb") as content, CalamineWorkbook.from_filelike(content) as book:
            sheets = {
                sheet.name: _sheet(book.get_sheet_by_name(sheet.name))
                for sheet in book.sheets_metadata
                if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
            }
    except CalamineError as error:
        sys.exit(str(error))
    print(json.dumps(sheets, default=str))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
