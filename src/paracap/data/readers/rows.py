"""Turn a table's rows into records: one for each pair of a photo and a text."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paracap.data import drafts
from paracap.data.names import SPLIT_NAMES, url_path
from paracap.data.readers.columns import Columns, Rules
from paracap.data.readers.table import BadCellError, Table, as_field, as_id, as_string, cell_at, names_in
from paracap.data.records import Embedded, Issue, Record, Source


@dataclass(slots=True)
class _Entry:
    """Photos that share some texts."""

    photos: Sequence[str | Embedded]
    texts: list[str]
    product: str
    record: Record  # All else that the row says.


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
    source, entries = Source(rejected=table.rejected), list[_Entry]()
    for number, cells in table.rows:
        try:
            if any(at in columns.text and at + 1 not in columns.image for at in table.cut_short.get(number, ())):
                raise BadCellError("its text seems to go on in the next cell (put a text with commas in double quotes)")
            entries += _read_row(table.origin(number), cells, columns, rules)
        except BadCellError as error:
            table.reject(number, error.args[0])
    _share_within_products(entries, share_texts=not (columns.of_one_photo or columns.in_pairs))

    for entry in entries:
        if rules.settings.unpaired and not entry.photos:
            source.unpaired += [replace(entry.record, text=text) for text in entry.texts]
        elif entry.texts and not entry.photos:
            source.rejected.append(Issue(entry.record.origin, "it names no photo"))
        for photo in entry.photos:
            name = photo.name if isinstance(photo, Embedded) else photo
            fetch_from = photo if isinstance(photo, Embedded) or (rules.settings.download and url_path(photo)) else None
            for text in entry.texts or [""]:
                source.records.append(replace(entry.record, image=name, text=text, fetch_from=fetch_from))
    return source


def _read_row(origin: str, cells: Sequence[Any], columns: Columns, rules: Rules) -> Iterator[_Entry]:
    row = defaultdict(str, {role: as_string(cell_at(cells, at)) for role, at in columns.single.items()})
    if row["split"] and row["split"].lower() not in SPLIT_NAMES:
        raise BadCellError(f"its split is {row['split']!r:.40}, not train, val or test")
    record, product = Record("", "", origin, SPLIT_NAMES.get(row["split"].lower())), as_id(row["product"])
    fields = {name: value for name, at in columns.fields.items() if (value := as_field(cell_at(cells, at)))}
    record.fields, record.author = fields or None, as_id(row["author"]) or None
    if row["checksum"]:  # Had it matched the text, it would have gone with that draft.
        record.model, record.status = row["model"] or None, "edited"

    photo_cells, text_cells = ([cell_at(cells, at) for at in choice] for choice in (columns.image, columns.text))
    # Photos that share a text share a split, or the test would ask for a text that training has seen.
    names = names_in([cell for cell in photo_cells if not isinstance(cell, Embedded)])
    record.group = row["group"] or ((product or names[0]) if len(names) > 1 else None)
    for part in [slice(at, at + 1) for at in range(len(photo_cells))] if columns.in_pairs else [slice(None)]:
        photos: list[str | Embedded] = [cell for cell in photo_cells[part] if isinstance(cell, Embedded)]
        if columns.in_pairs:
            names = [] if photos else names_in(photo_cells[part])
        photos += dict.fromkeys(names)
        texts = rules.read_texts(text_cells[part])
        has_several = columns.of_one_photo and len(photos) > 1
        if has_several and len(photos) == len(texts):
            yield from (_Entry([photo], [text], product, record) for photo, text in zip(photos, texts, strict=True))
        elif has_several and texts and (columns.is_alt or len(texts) > 1):
            raise BadCellError(f"it has {len(photos)} photos, and which one its text is about is unknown")
        else:
            yield _Entry(photos, texts, product, record)


def _share_within_products(entries: list[_Entry], share_texts: bool) -> None:
    """A shop writes a product's description and fields once, and gives each further photo or variant a bare row."""
    products = defaultdict(list)
    for entry in entries:
        if entry.product:
            products[entry.product].append(entry)
    for product, rows in products.items():
        described = [row for row in rows if row.texts]
        photos = {photo for row in rows for photo in row.photos}
        if len({tuple(row.texts) for row in described}) != 1 or not photos:
            continue
        texts, main = described[0].texts, described[0].record
        for row in rows:
            row.record.fields = {**(main.fields or {}), **(row.record.fields or {})} or None
            if share_texts:
                if not row.texts:
                    row.record = replace(row.record, author=main.author, model=main.model, status=main.status)
                # A variant's row may repeat a photo, which needs the text only once.
                row.photos = [photo for photo in row.photos if photo in photos]
                row.texts = texts if row.photos else []
                photos.difference_update(row.photos)
        if sum(len(row.photos) for row in rows) > 1:
            for row in rows:
                row.record.group = row.record.group or product
