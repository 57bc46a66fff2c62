"""Find a table's columns by name, whatever the case, spaces and marks of their headings."""

import re
from collections.abc import Iterable
from functools import lru_cache

from paracap.core.errors import ParacapError, first_few
from paracap.data.names import fold
from paracap.data.readers.table import Table, as_string

Choice = tuple[int, ...]  # One column, or a numbered family such as caption_1 to caption_5.


@lru_cache(4096)
def heading_key(name: str) -> str:
    return re.sub(r"[\s_\-.:*()（）\ufeff]", "", fold(name))


def has_name(header: Iterable[str], names: Iterable[str | None]) -> bool:
    keys = {key for cell in header for key in (heading_key(cell), _family(heading_key(cell)))}
    return any(heading_key(name) in keys for name in names if name is not None)


def choices(table: Table, names: Iterable[str]) -> list[Choice]:
    """The columns of each of these keys that the table has."""
    keys = list(map(heading_key, table.header))
    families = list(map(_family, keys))
    found = []
    for name in names:
        if keys.count(name) > 1:
            raise ParacapError(
                f"{table.name} has several columns named {table.header[keys.index(name)].strip()}.",
                "Number them, as in caption_1 and caption_2, or keep one.",
            )
        if choice := tuple(at for at, key in enumerate(keys) if name in (key, families[at])):
            found.append(choice)
    return found


def first_choice(table: Table, names: Iterable[str]) -> Choice:
    return next(iter(choices(table, names)), ())


def column_named(table: Table, name: str) -> int | None:
    """The column of that very name, or else the first of its numbered family."""
    key = heading_key(name)
    return min(first_choice(table, [key]), key=lambda at: heading_key(table.header[at]) != key, default=None)


def filled(table: Table, among: Iterable[Choice]) -> list[Choice]:
    return [choice for choice in among if any(as_string(cell) for at in choice for cell in table.column(at))]


def list_headings(table: Table) -> str:
    return first_few((repr(name.strip()) for name in table.header if name.strip()), 40)


def _family(key: str) -> str:
    return re.sub(r"(?<=\D)\d{1,2}\Z", "", key)
