"""Read a catalogue that `paracap fill` wrote as it was before, but for what people have changed or approved."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from posixpath import basename
from typing import Any

from paracap.data import drafts
from paracap.data.names import url_path
from paracap.data.photo_index import key_of
from paracap.data.readers.columns import Columns
from paracap.data.readers.table import BadCellError, Table, as_id, cell_at, names_in, texts_in
from paracap.data.records import Issue, Source


def row_names(cells: Sequence[Any], columns: Columns) -> drafts.Names:
    """What a shop keeps of a row from an import to the next export: its id, and its main photo's name."""
    names = [as_id(cell_at(cells, columns.single.get("product")))]
    with suppress(BadCellError):
        photos = names_in([cell_at(cells, at) for at in columns.image])
        for path in (url_path(photo) or photo for photo in photos[:1]):
            names = [names[0] or path, basename(path)]
    return tuple(dict.fromkeys(key_of(name) for name in names if name)) or ("",)


def row_ids(cells: Sequence[Any], columns: Columns) -> set[str]:
    """Its product's id and its parent's, as far as it gives them."""
    ids = (as_id(cell_at(cells, columns.single.get(role))) for role in ("product", "parent"))
    return {key_of(id_) for id_ in ids if id_}


def approved_rows(table: Table) -> set[int]:
    columns = [at for at, name in enumerate(table.header) if drafts.column_key(name) == drafts.APPROVED_COLUMN]
    return {number for at in columns for number, cells in table.rows if drafts.approves(cell_at(cells, at))}


def without_logged_drafts(table: Table, columns: Columns, logs: drafts.DraftLogs, source: Source) -> Table:
    """The table with those cells blank. `source` is told of them, and of the approved ones."""
    _note_approved(table, columns, logs, source)
    if not logs.has_items:
        return table
    rows, found, drafted_by, approved = [], [], {}, approved_rows(table)
    for number, cells in table.rows:
        names = row_names(cells, columns)
        # Variants share a photo, and a product's alt texts share its id.
        if not columns.in_pairs and (model := logs.item_models.get(names if columns.of_one_photo else names[:1])):
            drafted_by[number] = model
        if number not in approved and logs.knows(names):
            kept = list(cells)
            for at in (*columns.text, *columns.twins):
                with suppress(BadCellError):  # It is reported when its row is read.
                    texts = texts_in(cell_at(cells, at))
                    if (own := [text for text in texts if not logs.is_items_draft(names, text)]) != texts:
                        kept[at] = own or None
            if kept != list(cells):
                found.append(table.origin(number))
                cells = kept
        rows.append((number, cells))
    if found:
        source.drafts += found
        source.skipped.append(Issue(table.name, f"its drafts ({len(found):,}), which nobody has edited or approved"))
    return replace(table, rows=rows, drafted_by=drafted_by)


def _note_approved(table: Table, columns: Columns, logs: drafts.DraftLogs, source: Source) -> None:
    """The text of an approved row is a draft, unless a log or a checksum shows that a person wrote or edited it."""
    approved, can_tell = approved_rows(table), logs.has_items or "checksum" in columns.single
    others = {at: name for at, name in enumerate(table.header) if drafts.column_key(name) != drafts.APPROVED_COLUMN}
    for number, cells in (row for row in table.rows if row[0] in approved):
        marked = drafts.draft_keys({name: cell_at(cells, at) for at, name in others.items()})
        names, origin = row_names(cells, columns), table.origin(number)
        for at in columns.text:
            with suppress(BadCellError):
                for text in texts_in(cell_at(cells, at)):
                    if not can_tell or table.header[at] in marked or logs.is_items_draft(names, text):
                        for name in (origin, *row_ids(cells, columns)):
                            source.approved.setdefault(name, set()).add(drafts.checksum(text))
