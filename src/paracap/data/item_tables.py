"""Read a sheet's items whether or not they have a text, by the rules that training reads it by."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import basename
from typing import Any

from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.core.items import SIMILAR_TEXT, Split
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.locating import NOT_DOWNLOADED, SAME_NAME, Locator, reject_contested_urls
from paracap.data.names import is_photo_name, main_host, split_in_name, url_path
from paracap.data.photo_index import PhotoIndex, files_near, files_under
from paracap.data.readers.columns import SAMPLE_ROWS, TEXT_COLUMNS, Columns, Rules, choose_columns
from paracap.data.readers.formats import read_tables
from paracap.data.readers.headings import choices, filled, heading_key
from paracap.data.readers.products import Product, read_products
from paracap.data.readers.table import BadCellError, Table, as_string
from paracap.data.records import Embedded, Record
from paracap.data.sheets.cells import written_in

Photos = Mapping[tuple[str | Embedded, Split | None], list[Record]]  # What a name means in a split.


class _Rules(Rules):
    def read_texts(self, cells: list[Any]) -> list[str]:
        return [text for cell in cells for text in written_in(cell)]


@dataclass(frozen=True)
class ItemTable:
    table: Table
    columns: Columns
    products: list[Product]  # Their texts are as written, with any HTML.
    photos: Photos

    def origin(self, product: Product) -> str:
        return self.table.origin(product.text_rows[0]) + (f" ({product.id:.80})" if product.id else "")

    def photos_of(self, product: Product) -> list[Record]:
        """Raises BadCellError if it has none to be described from."""
        if not product.photos:
            shared = product.shared and f"its photo {product.shared[0][:300]} is a placeholder, or many items share it"
            raise BadCellError(shared or "it names no photo")
        if self.columns.is_alt and len(product.photos) > 1:
            raise BadCellError(f"it has {len(product.photos)} photos, and which one its text is about is unknown")
        return [replace(photo) for name, entry in product.photos.items() for photo in self.photos[name, entry.split]]


class TableReader:
    """For the sheet at `path`, or for any in that folder."""

    def __init__(self, path: Path, settings: DataSettings) -> None:
        # That field is no column. It comes from the sheet's other items.
        self.settings = settings.model_copy(update={"fields": [it for it in settings.fields if it != SIMILAR_TEXT]})
        self.rules: Rules = _Rules(self.settings, keep_drafts=True)
        self.read: list[str] = []  # How each table was understood.
        self._names: set[str] = set()

        path = _absolute(path)
        folder, images = path if path.is_dir() else path.parent, settings.images and _absolute(Path(settings.images))
        self.folder = folder.as_posix()
        self.files = files_under(path) if path.is_dir() else [] if images else files_near(path)
        photos = files_under(images) if images else []
        self.index = PhotoIndex((images or folder).as_posix(), photos if images else self.files)
        self.logs = drafts.DraftLogs(drafts.logs_among([*photos, *self.files, str(folder / drafts.LOG)]))

    @property
    def main_host(self) -> str | None:
        """Only a user who has turned downloading on has vouched for a host on the private network."""
        return main_host(self._names) if self.settings.download else None

    def tables(self, file: Path, name: str) -> list[Table]:
        return read_tables(file, name, self.rules)

    def items(self, file: Path, table: Table, alone: bool) -> ItemTable | None:
        """None for a table that is about something else. One that is `alone` must be meant."""
        file = _absolute(file)
        columns, rules, has_photos = self._choose_columns(file, table)
        image, text = (", ".join(table.header[at].strip() for at in it) for it in (columns.image, columns.text))
        if columns.by_id and not (alone or has_photos):  # Such as a sheet of categories.
            self.read.append(f"{table.name}: skipped, since no {image} is the name of a photo.")
            return None
        products = read_products(table, columns, rules)
        used = {name for product in products for name in product.fields}
        lacking = ", ".join(name for name in columns.fields if name not in used)
        how = f"{table.name}: photos from {image}; texts in {text}"
        self.read.append(how + (f"; it lacks the model's fields {lacking}." if lacking else "."))
        return ItemTable(table, columns, products, self._locate(file, products, views=not columns.is_alt))

    def _choose_columns(self, file: Path, table: Table) -> tuple[Columns, Rules, bool]:
        """And whether any of its photos is on disk or behind a URL."""

        def find(names: list[str]) -> set[str]:
            return self._locator(file, names).photos_of(names, split_in_name(file.name))

        rules = self.rules
        columns = choose_columns(table, rules, find)
        sample = table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]
        names = [as_string(cell) for cell in replace(table, rows=sample).column(columns.image[0])]
        if not (is_local := bool(find(list(filter(None, names))))):
            rules = _Rules(self.settings.model_copy(update={"download": True}), keep_drafts=True)
            columns = choose_columns(table, rules, find)
        usual = choices(table, TEXT_COLUMNS)
        # Training can only mean the column that has texts. Here, the empty one may be what is wanted.
        if not self.settings.text_column and usual and not filled(table, usual) and columns.text not in usual:
            empty, other = (table.header[choice[0]].strip() for choice in (usual[0], columns.text))
            cause = f"In {table.name}, the column to fill could be {empty!r}, which is empty, or {other!r}."
            raise ParacapError(cause, "Choose with --set data.text_column=NAME.")
        return columns, rules, is_local or main_host(names) is not None

    def _locator(self, file: Path, names: Iterable[str]) -> Locator:
        return Locator(self.index, file.parent.as_posix(), names, self.settings.allow_outside)

    def _locate(self, file: Path, products: list[Product], views: bool) -> Photos:
        """Those of every row, since a file that two names lead to is neither's."""
        wanted = dict.fromkeys((name, entry.split) for it in products for name, entry in it.photos.items())
        records = [Record(name, "", "", split) for name, split in wanted if isinstance(name, str)]
        self._names |= (names := {record.image for record in records})
        records = list(self._locator(file, names).locate(records, split_in_name(file.name), views))
        reject_contested_urls(records, ())
        photos: dict[tuple[str | Embedded, Split | None], list[Record]] = defaultdict(list)
        for record in records:
            is_wanted_url = self.settings.download and url_path(record.written_as)
            if is_wanted_url or record.problem in (NOT_DOWNLOADED, SAME_NAME):
                record.problem, record.fetch_from = None, record.written_as
            photos[record.written_as, record.split].append(record)
        for cell, split in wanted:
            if isinstance(cell, Embedded):
                photos[cell, split].append(Record(cell.name, "", "", written_as=cell.name, fetch_from=cell))
        return photos


def item_name(product: Product) -> str:
    """Its handle or SKU, or else its main photo's name without the folders, which differ from sheet to sheet."""
    is_photo = product.id in product.photos and (url_path(product.id) or is_photo_name(product.id))
    return for_terminal(basename(url_path(product.id) or product.id) if is_photo else product.id)


def fields_differ(rows: Iterable[Mapping[str, str]]) -> bool:
    """Whether any field has two values among them. A blank one says nothing."""
    first: dict[str, str] = {}
    return any(first.setdefault(heading_key(name), value) != value for row in rows for name, value in row.items())


def photo_problems(photos: Iterable[Record]) -> str:
    return "; ".join(f"the photo {it.written_as[:300]} {it.problem}" for it in photos if it.problem)


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
