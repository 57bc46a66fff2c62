"""Turn a table's rows into records: one for each pair of a photo and a text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from paracap.data.names import SPLIT_NAMES, url_path
from paracap.data.readers.cells import BadCellError, as_string, names_in, texts_in
from paracap.data.readers.columns import Columns
from paracap.data.readers.table import Table, cell_at
from paracap.data.records import Embedded, Fault, Record, Split


@dataclass(slots=True)
class _Entry:
    origin: str
    photos: Sequence[str | Embedded]
    texts: list[str]
    split: Split | None
    group: str | None
    product: str


def read_rows(table: Table, columns: Columns, download: bool, unpaired: bool) -> tuple[list[Record], list[Fault]]:
    """With `unpaired`, a text whose row names no photo is a record with a blank image, and no fault."""
    entries, faults = [], list(table.faults)
    for number, cells in table.rows:
        try:
            entries.append(_read_row(table.origin(number), cells, columns))
        except BadCellError as error:
            faults.append(Fault(table.origin(number), error.args[0]))
    _share_within_products(entries)

    records = []
    for entry in entries:
        if unpaired and not entry.photos:
            records += [Record("", text, entry.split, entry.group, entry.origin) for text in entry.texts]
        elif entry.texts and not entry.photos:
            faults.append(Fault(entry.origin, "it names no photo"))
        for photo in entry.photos:
            name = photo.name if isinstance(photo, Embedded) else photo
            fetch_from = photo if isinstance(photo, Embedded) or (download and url_path(photo)) else None
            for text in entry.texts or [""]:
                records.append(Record(name, text, entry.split, entry.group, entry.origin, fetch_from=fetch_from))
    return records, faults


def _read_row(origin: str, cells: Sequence[Any], columns: Columns) -> _Entry:
    split, group, product = (as_string(cell_at(cells, at)) for at in (columns.split, columns.group, columns.product))
    if split and split.lower() not in SPLIT_NAMES:
        raise BadCellError(f"its split is {split!r:.40}, not train, val or test")
    photo_cells = [cell_at(cells, at) for at in columns.image]
    names = names_in([cell for cell in photo_cells if not isinstance(cell, Embedded)])
    photos: list[str | Embedded] = [
        *(cell for cell in photo_cells if isinstance(cell, Embedded)),
        *dict.fromkeys(names),
    ]
    texts = texts_in([cell_at(cells, at) for at in columns.text])
    # Photos that share a text share a split, or the test would ask for a text that training has seen.
    group = group or ((product or names[0]) if len(names) > 1 else "")
    return _Entry(origin, photos, texts, SPLIT_NAMES.get(split.lower()), group or None, product)


def _share_within_products(entries: list[_Entry]) -> None:
    """A shop writes a product's description once, and gives each further photo or variant a row without it."""
    products = defaultdict(list)
    for entry in entries:
        if entry.product:
            products[entry.product].append(entry)
    for product, rows in products.items():
        descriptions = {tuple(row.texts) for row in rows if row.texts}
        photos = {photo for row in rows for photo in row.photos}
        if len(descriptions) != 1 or not photos:
            continue
        texts = list(descriptions.pop())
        for row in rows:
            # A variant's row may repeat a photo, which needs the text only once.
            row.photos = [photo for photo in row.photos if photo in photos]
            row.texts = texts if row.photos else []
            photos.difference_update(row.photos)
        if sum(len(row.photos) for row in rows) > 1:
            for row in rows:
                row.group = row.group or product
