"""What the formats share."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import AnyStr, NamedTuple, Protocol

from paracap.data.readers.table import Row, Table


class Change(NamedTuple):
    """A stretch of the file, and what replaces it."""

    start: int
    end: int
    text: str
    part: str = ""  # The member of an archive.


class Sheet(Protocol):
    encoding: str

    def changes(self, table: Table, row: Row, texts: Mapping[int, str]) -> list[Change]:
        """Those that put `texts` in their columns of a row, as text. Raises BadCellError if a cell cannot take one."""

    def save(self, changes: Iterable[Change], file: Path) -> None: ...


def splice(content: AnyStr, changes: Iterable[tuple[int, int, AnyStr]]) -> Iterator[AnyStr]:
    """The changed content, in pieces. Changes at one place keep their order."""
    done = 0
    for start, end, new in sorted(changes, key=lambda change: change[:2]):
        yield content[done:start]
        yield new
        done = end
    yield content[done:]
