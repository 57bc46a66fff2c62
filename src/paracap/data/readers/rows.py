"""Turn a table's rows into records: one for each pair of a photo and a text."""

from collections.abc import Iterator
from dataclasses import replace

from paracap.core.items import Status
from paracap.data import drafts
from paracap.data.names import url_path
from paracap.data.photo_index import key_of
from paracap.data.readers.columns import Columns, Rules
from paracap.data.readers.products import Entry, Product, read_products, store_view_rows
from paracap.data.readers.returned import row_ids
from paracap.data.readers.table import Table, as_string, cell_at
from paracap.data.records import Embedded, Issue, Record, Source


def without_drafts(table: Table, rules: Rules, skipped: list[Issue]) -> Table:
    """The table less paracap's unedited texts. A row stays if a person wrote in another column."""
    if rules.keep_drafts or not drafts.may_hold_drafts(table.header):
        return table
    text_columns = [at for at, name in enumerate(table.header) if rules.is_text_column(name)]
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
    if count:
        skipped.append(Issue(table.name, f"its drafts ({count:,}). {drafts.UNDETECTED_EDITS}"))
    return replace(table, rows=rows)


def read_rows(table: Table, columns: Columns, rules: Rules) -> Source:
    source = Source(rejected=table.rejected)
    if overrides := store_view_rows(table, columns):
        source.skipped.append(Issue(table.name, f"its rows for one store view ({len(overrides):,})"))
    products = read_products(table, columns, rules)
    source.ids = _ids_by_origin(table, columns, products)
    for product in products:
        if product.photos or product.shared:
            source.records += _photo_records(table, product, columns, rules.settings.download)
        elif rules.settings.unpaired:
            source.unpaired += [_record(table, product, product.main, text) for text in product.texts]
        elif product.texts:
            source.rejected.append(Issue(table.origin(product.main.row), "it names no photo"))
    return source


def _ids_by_origin(table: Table, columns: Columns, products: list[Product]) -> dict[str, set[str]]:
    ids = {number: own for number, cells in table.rows if (own := row_ids(cells, columns))}
    # A Magento parent may have no photo of its own, and its variants' rows do not name it.
    for product in (it for it in products if it.main.id):
        for number in product.rows:
            ids.setdefault(number, set()).add(key_of(product.id))
    return {table.origin(number): own for number, own in ids.items()}


def _photo_records(table: Table, product: Product, columns: Columns, download: bool) -> Iterator[Record]:
    photos = product.photos | dict.fromkeys(product.shared, product.main)
    is_item = columns.is_catalogue or len(photos) > 1
    item = f"{table.origin(product.main.row)}, {next(iter(photos))}" if is_item else None
    for photo, entry in photos.items():
        for text in product.texts or [""]:
            record = _record(table, product, entry, text)
            record.item, record.is_shared, record.is_alt = item, photo in product.shared, columns.is_alt
            record.image = photo.name if isinstance(photo, Embedded) else photo
            if isinstance(photo, Embedded) or (download and url_path(photo) and not record.is_shared):
                record.fetch_from = photo
            yield record


def _record(table: Table, product: Product, entry: Entry, text: str) -> Record:
    main, group = product.main, entry.group or product.group or None
    filled_by = table.drafted_by.get(main.row) if text else None
    status: Status = "edited" if main.is_edited or filled_by else "written"
    origin, model = table.origin(entry.row), main.model or filled_by
    return Record("", text, origin, entry.split, group, product.fields or None, main.author, model, status)
