"""Turn a table's rows into records: one for each pair of a photo and a text."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from paracap.core.items import Split
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.names import SPLIT_NAMES, url_path
from paracap.data.readers.cells import BadCellError, as_id, as_string, names_in, texts_in
from paracap.data.readers.columns import Choice, Columns, is_text_column
from paracap.data.readers.table import Table, cell_at
from paracap.data.records import Embedded, Fault, Record


@dataclass(slots=True)
class _Entry:
    origin: str
    photos: Sequence[str | Embedded]
    texts: list[str]
    split: Split | None
    group: str | None
    product: str


def without_drafts(table: Table, settings: DataSettings) -> tuple[Table, int]:
    """The table less paracap's unedited texts, and their number. A row stays if a person wrote in another column."""
    if not drafts.may_hold_drafts(table.header):
        return table, 0
    text_columns = [at for at, name in enumerate(table.header) if is_text_column(name, settings)]
    rows, count = [], 0
    for number, cells in table.rows:
        if keys := drafts.draft_keys({name: cell_at(cells, at) for at, name in enumerate(table.header)}):
            count += 1
            cells = [None if name in keys else cell for name, cell in zip(table.header, cells, strict=False)]
        if not keys or any(as_string(cell_at(cells, at)) for at in text_columns):
            rows.append((number, cells))
    # The rows of photos that could not be captioned are left, and have no text either.
    if count and not any(as_string(cell_at(cells, at)) for _, cells in rows for at in text_columns):
        raise drafts.only_drafts(table.name)
    return replace(table, rows=rows), count


def read_rows(table: Table, columns: Columns, download: bool, unpaired: bool) -> tuple[list[Record], list[Fault]]:
    """With `unpaired`, a text whose row names no photo is a record with a blank image, and no fault."""
    entries, faults = [], list(table.faults)
    for number, cells in table.rows:
        try:
            if any(at in columns.text and at + 1 not in columns.image for at in table.cut_short.get(number, ())):
                raise BadCellError("its text seems to go on in the next cell (put a text with commas in double quotes)")
            pairs = [((photo,), (text,)) for photo, text in zip(columns.image, columns.text, strict=False)]
            for chosen in pairs if columns.in_pairs else [(columns.image, columns.text)]:
                entries += _read_row(table.origin(number), cells, columns, *chosen)
        except BadCellError as error:
            faults.append(Fault(table.origin(number), error.args[0]))
    _share_within_products(entries, lend=not (columns.of_one_photo or columns.in_pairs))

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


def _read_row(origin: str, cells: Sequence[Any], columns: Columns, image: Choice, text: Choice) -> list[_Entry]:
    split, group = (as_string(cell_at(cells, at)) for at in (columns.split, columns.group))
    product = as_id(cell_at(cells, columns.product))
    if split and split.lower() not in SPLIT_NAMES:
        raise BadCellError(f"its split is {split!r:.40}, not train, val or test")
    photo_cells = [cell_at(cells, at) for at in image]
    names = names_in([cell for cell in photo_cells if not isinstance(cell, Embedded)])
    photos: list[str | Embedded] = [
        *(cell for cell in photo_cells if isinstance(cell, Embedded)),
        *dict.fromkeys(names),
    ]
    texts = texts_in([cell_at(cells, at) for at in text])
    # Photos that share a text share a split, or the test would ask for a text that training has seen.
    in_row = names_in([cell_at(cells, at) for at in columns.image]) if columns.in_pairs and names else names
    group = group or ((product or in_row[0]) if len(in_row) > 1 else "")
    shares = [(photos, texts)]
    if columns.of_one_photo and len(photos) > 1 and texts:
        if len(photos) == len(texts):
            shares = [([photo], [own]) for photo, own in zip(photos, texts, strict=True)]
        elif columns.is_alt or len(texts) > 1:
            raise BadCellError(f"it has {len(photos)} photos, and which one its text is about is unknown")
    return [_Entry(origin, *share, SPLIT_NAMES.get(split.lower()), group or None, product) for share in shares]


def _share_within_products(entries: list[_Entry], lend: bool) -> None:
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
        for row in rows if lend else ():
            # A variant's row may repeat a photo, which needs the text only once.
            row.photos = [photo for photo in row.photos if photo in photos]
            row.texts = texts if row.photos else []
            photos.difference_update(row.photos)
        if sum(len(row.photos) for row in rows) > 1:
            for row in rows:
                row.group = row.group or product
