"""Read a row's fields: from their own columns, or from the attributes that shops keep in shared ones."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from paracap.data.readers.headings import column_named, heading_key
from paracap.data.readers.table import Table, as_field, as_string, cell_at

# Magento's: material=Wool|Fleece,pattern=Solid. With its "fields enclosure", each value is in quotes.
_PACKED_COLUMN = "additionalattributes"
_PACKED = re.compile(r'(?:\A|,)(\w++)=(?:"((?:[^"]|""|"\|")*+)"(?=,|\Z)|((?:[^,]|,(?!\w++=))*+))')
# Shopify's "Option1 Name" and "Option1 Value", and WooCommerce's "Attribute 1 name" and "Attribute 1 value(s)".
_NAME_COLUMN = re.compile(r"((?:option|attribute)\d+)name")
_NO_OPTION = "Default Title"
# A list may have a bar between its values, and a missing value among them.
_BAR, _MISSING_VALUE = re.compile(r"(?<=\S)\|(?=\S)"), re.compile(r",NA(?=,|\Z)")


class Attributes:
    """Give it a table's rows in order: Shopify names an option only in a product's first row."""

    def __init__(self, header: Sequence[str]) -> None:
        self._column_of = column_of = {heading_key(name): at for at, name in enumerate(header)}
        self._packed = column_of.get(_PACKED_COLUMN)
        self._value_of = {
            at: column_of[value]
            for key, at in column_of.items()
            if (pair := _NAME_COLUMN.fullmatch(key))
            for value in (f"{pair[1]}value", f"{pair[1]}values")
            if value in column_of
        }
        self._names = dict.fromkeys(self._value_of, "")
        self.columns = {self._packed, *self._value_of, *self._value_of.values()}

    def read(self, cells: Sequence[Any]) -> dict[str, str]:
        """A column outranks an attribute of the same name."""
        packed = _PACKED.findall(as_string(cell_at(cells, self._packed)))
        found = {name: bare or quoted.replace('"|"', "|").replace('""', '"') for name, quoted, bare in packed}
        for at, value_at in self._value_of.items():
            self._names[at] = as_string(cell_at(cells, at)) or self._names[at]
            if self._names[at] and (value := as_string(cell_at(cells, value_at))) != _NO_OPTION:
                found[self._names[at]] = value
        return {name: value for name, value in found.items() if heading_key(name) not in self._column_of}


class FieldReader:
    def __init__(self, table: Table, names: Iterable[str]) -> None:
        column_of, attributes = {name: column_named(table, name) for name in names}, Attributes(table.header)
        self._attributes = attributes if None in column_of.values() and attributes.columns != {None} else None
        self._column_of = {name: at for name, at in column_of.items() if at is not None or self._attributes}

    def read(self, cells: Sequence[Any]) -> dict[str, str]:
        """The fields that this row fills, in the order of the names."""
        found = self._attributes.read(cells) if self._attributes else {}
        attributes = {heading_key(name): value for name, value in found.items()}
        return {
            name: value
            for name, at in self._column_of.items()
            if (value := field_value(attributes.get(heading_key(name)) if at is None else cell_at(cells, at)))
        }


def field_value(cell: Any) -> str:
    return _string_value(cell) if isinstance(cell, str) else _value(cell)


def _value(cell: Any) -> str:
    return _BAR.sub(", ", _MISSING_VALUE.sub("", as_field(cell)))


_string_value = lru_cache(4096)(_value)  # Most columns repeat a few values, such as brands or colours.
