"""Rows under named columns: what every format of texts is read into."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from paracap.core.errors import ParacapError
from paracap.data.records import Fault

Row = tuple[int, Sequence[Any]]  # Its number in the file, and its cells.


class NoTextsError(ParacapError):
    """A sound file that shows no sign of being about photos. In a folder with better ones, it is passed over."""


@dataclass(frozen=True)
class Table:
    name: str  # The file, for messages.
    unit: str  # What a row's number counts: lines, rows or entries.
    header: list[str]
    rows: list[Row]
    faults: list[Fault] = field(default_factory=list)
    # True where the format fixes the columns, so that the settings that name columns are for other files.
    fixed: bool = False
    # For a row's number, the columns that seem to end at a separator that belongs to their text.
    cut_short: dict[int, set[int]] = field(default_factory=dict)

    def origin(self, number: int) -> str:
        return f"{self.name}, {self.unit} {number}"


def cell_at(cells: Sequence[Any], column: int | None) -> Any:
    return cells[column] if column is not None and column < len(cells) else None
