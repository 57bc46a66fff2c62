"""Find the items of a sheet that lack a description, by the rules that training reads it by, and put theirs in."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any
from unicodedata import normalize

from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal, printable
from paracap.core.items import SIMILAR_TEXT, Split
from paracap.core.progress import note
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.locating import NOT_DOWNLOADED, SAME_NAME, Locator, reject_contested_urls
from paracap.data.markup import plain_text
from paracap.data.names import main_host, split_in_name, url_path
from paracap.data.photo_index import PhotoIndex, files_near, files_under
from paracap.data.readers.columns import SAMPLE_ROWS, TEXT_COLUMNS, Columns, Rules, choose_columns
from paracap.data.readers.formats import read_tables
from paracap.data.readers.headings import choices, filled
from paracap.data.readers.products import Product, read_products
from paracap.data.readers.returned import row_names
from paracap.data.readers.table import BadCellError, Table, as_string
from paracap.data.records import Issue, Record
from paracap.data.sheets import open_sheet
from paracap.data.sheets.cells import Cell, Cells, written_in
from paracap.data.similar import Described, similar_texts

Photos = Mapping[tuple[str, Split | None], list[Record]]  # What a name means in a split.


@dataclass(eq=False)
class Blank:
    """An item that needs a text."""

    origin: str
    photos: list[Record]
    fields: Mapping[str, str]
    cells: Cells
    places: dict[Cell, drafts.Names]  # Where its text goes, and what each of those rows is known by.
    text: str = ""  # What it has already, as written.


class _Rules(Rules):
    def read_texts(self, cells: list[Any]) -> list[str]:
        return [text for cell in cells for text in written_in(cell)]


class Catalogue:
    """With `everything`, earlier drafts count as blank, and an item with a person's text has a cell for a draft too."""

    def __init__(self, file: Path, settings: DataSettings, everything: bool = False) -> None:
        # That field is no column. It comes from the sheet's other items.
        self._gives_similar, self._described = SIMILAR_TEXT in settings.fields, list[Described]()
        settings = settings.model_copy(update={"fields": [name for name in settings.fields if name != SIMILAR_TEXT]})
        self.settings, self._everything, self._file = settings, everything, _absolute(file)
        self.read: list[str] = []  # How each table was understood.
        self.blanks: list[Blank] = []
        self.unwritten: list[Issue] = []
        self.drafted = 0  # Items.
        self.drafts: set[drafts.Draft] = set()
        self.copied = 0  # Rows that got a text which their item had elsewhere.

        tables = read_tables(file, file.name, _Rules(settings, keep_drafts=True))
        self._sheet = open_sheet(file, tables, settings.encoding)
        folder = _absolute(Path(settings.images or file.parent))
        files = files_under(folder) if settings.images else files_near(self._file)
        self._index = PhotoIndex(folder.as_posix(), files)
        self._logs = drafts.DraftLogs(drafts.logs_among([*files, str(self._file.with_name(drafts.LOG))]))
        self._tables: list[Cells] = []
        self._names: set[str] = set()
        for table in tables:
            self._add_table(table, alone=len(tables) == 1)
        if self._gives_similar and self.blanks:
            self._add_similar_texts()
        # Only a user who has turned downloading on has vouched for a host on the private network.
        self.main_host = main_host(self._names) if settings.download else None

    def put_draft(self, blank: Blank, text: str) -> None:
        with self._reporting(blank.origin):
            if not text.strip():
                raise BadCellError("the model wrote nothing")
            texts = {cell: blank.cells.formatted(for_terminal(text), cell[1]) for cell in blank.places}
            blank.cells.put(texts)
            for cell, names in blank.places.items():
                is_spare = drafts.column_key(blank.cells.table.header[cell[1]]) == drafts.COLUMN
                self.drafts.add(drafts.Draft(names, texts[cell], is_spare))
            self.drafted += 1

    def drop_bad_photos(self, blanks: Iterable[Blank]) -> list[Blank]:
        """Returns the items that have a photo left."""
        kept = []
        for blank in blanks:
            problems = "; ".join(f"the photo {it.written_as[:300]} {it.problem}" for it in blank.photos if it.problem)
            blank.photos = [photo for photo in blank.photos if not photo.problem]
            if not blank.photos:
                self.unwritten.append(Issue(blank.origin, problems))
                continue
            kept.append(blank)
            if problems:
                note(printable(f"{blank.origin}: {problems}. Its other photos are used."))
        return kept

    def save(self, file: Path) -> None:
        self._sheet.save([change for cells in self._tables for change in cells.changes()], file)

    def _add_table(self, table: Table, alone: bool) -> None:
        columns, rules, has_photos = self._choose_columns(table)
        image, text = (", ".join(table.header[at].strip() for at in it) for it in (columns.image, columns.text))
        if columns.by_id and not (alone or has_photos):  # Such as a sheet of categories.
            self.read.append(f"{table.name}: skipped, since no {image} is the name of a photo.")
            return
        products = read_products(table, columns, rules)
        used = {name for product in products for name in product.fields}
        lacking = ", ".join(name for name in columns.fields if name not in used)
        how = f"{table.name}: photos from {image}; texts in {text}"
        self.read.append(how + (f"; it lacks the model's fields {lacking}." if lacking else "."))
        self.unwritten += table.rejected
        self._tables.append(cells := Cells(self._sheet, table))
        photos = self._locate(products, views=not columns.is_alt)
        respelt = _respelt_ids(products)
        for product in products:
            origin = table.origin(product.text_rows[0]) + (f" ({product.id:.80})" if product.id else "")
            text = next(iter(product.texts), "")
            if self._gives_similar and text and not self._is_draft(product, columns, cells):
                self._described.append(Described(product.fields, text, group=text))
            with self._reporting(origin):
                if places := self._places(product, columns, cells):
                    if other := next((respelt[it.id] for it in product.entries if it.id in respelt), None):
                        raise BadCellError(f"it may be the item {other!r:.80} (write the two ids alike, or rename one)")
                    cells.require_writable(dict.fromkeys(places, ""))
                    own = _photos_of(product, columns, photos)
                    self.blanks += self.drop_bad_photos([Blank(origin, own, product.fields, cells, places, text)])

    def _is_draft(self, product: Product, columns: Columns, cells: Cells) -> bool:
        if not self._logs.has_items or (row := product.main.row) in cells.approved:
            return False
        names = row_names(cells.row(row), columns)
        return self._logs.knows(names) and self._logs.is_items_draft(names, plain_text(product.texts[0]))

    def _add_similar_texts(self) -> None:
        """Never an item's own text, or the draft that is set beside it would be a copy."""
        found = similar_texts([(blank.fields, blank.text) for blank in self.blanks], self._described)
        for blank, text in zip(self.blanks, found, strict=True):
            if text:
                blank.fields = {**blank.fields, SIMILAR_TEXT: plain_text(text)}
        if not any(found):
            self.read.append("No described item is like the blank ones. With such rows, the drafts would be better.")

    def _choose_columns(self, table: Table) -> tuple[Columns, Rules, bool]:
        """And whether any of its photos is on disk or behind a URL."""

        def find(names: list[str]) -> set[str]:
            return self._locator(names).photos_of(names, split_in_name(self._file.name))

        rules = _Rules(self.settings, keep_drafts=True)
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

    def _locator(self, names: Iterable[str]) -> Locator:
        return Locator(self._index, self._file.parent.as_posix(), names, self.settings.allow_outside)

    def _locate(self, products: list[Product], views: bool) -> Photos:
        """Those of every row, since a file that two names lead to is neither's."""
        wanted = dict.fromkeys((str(name), entry.split) for it in products for name, entry in it.photos.items())
        self._names |= (names := {name for name, _ in wanted})
        records = [Record(name, "", "", split) for name, split in wanted]
        records = list(self._locator(names).locate(records, split_in_name(self._file.name), views))
        reject_contested_urls(records, ())
        photos = defaultdict(list)
        for record in records:
            if record.problem in (NOT_DOWNLOADED, SAME_NAME) or (
                self.settings.download and url_path(record.written_as)
            ):
                record.problem, record.fetch_from = None, record.written_as
            photos[record.written_as, record.split].append(record)
        return photos

    def _places(self, product: Product, columns: Columns, cells: Cells) -> dict[Cell, drafts.Names]:
        """The cells for an item's draft. If a person has described it, its blank rows get that text here."""
        if (product.texts and not (product.blank_rows or self._everything)) or (
            (columns.of_one_photo or columns.in_pairs) and not product.photos and not product.shared
        ):
            return {}
        rows, texts = set(product.text_rows), (product.text_column, *columns.twins)
        names = {row: row_names(cells.row(row), columns) for row in rows}

        def is_free(cell: Cell, redo: bool) -> bool:
            written, redo = written_in(cells[cell]), redo and cell[0] not in cells.approved
            return not written or (redo and all(self._logs.is_untouched(names[cell[0]], it) for it in written))

        # Whoever cleared a draft wants another, even if its twin is still there.
        own = [(row, at) for at in texts for row in sorted(rows)]
        free = [cell for cell in own if is_free(cell, redo=self._everything or not product.texts)]
        # In a family such as caption_1 to caption_5, the text may be in any.
        is_in_family = product.texts and len(columns.text) > 1 and not columns.in_pairs
        if len(free) == len(own) and not is_in_family:
            if rows & cells.approved:
                raise BadCellError(f"its {drafts.APPROVED_COLUMN} would approve a draft unseen (clear it)")
            return {cell: names[cell[0]] for cell in own}
        if not is_in_family:
            blank_rows = set(product.blank_rows)
            self._copy(cells, [it for it in own if it not in free], [it for it in free if it[0] in blank_rows], names)
        if self._everything and is_free(cell := (min(rows), cells.column(drafts.COLUMN)), redo=True):
            return {cell: names[cell[0]]}
        return {}

    def _copy(self, cells: Cells, sources: list[Cell], targets: list[Cell], names: Mapping[int, drafts.Names]) -> None:
        by_column = {cell[1]: written_in(cells[cell])[0] for cell in reversed(sources)}
        plain = plain_text(by_column[sources[0][1]]) if targets else ""
        texts = {cell: by_column.get(cell[1]) or cells.formatted(plain, cell[1]) for cell in targets}
        cells.put(texts := {cell: text for cell, text in texts.items() if text})
        self.copied += len({row for row, _ in texts})
        if texts and self._logs.is_items_draft(names[sources[0][0]], plain):
            self.drafts |= {drafts.Draft(names[row], text) for (row, _), text in texts.items()}

    @contextmanager
    def _reporting(self, origin: str) -> Iterator[None]:
        try:
            yield
        except BadCellError as error:
            self.unwritten.append(Issue(origin, error.args[0]))


def _respelt_ids(products: Iterable[Product]) -> dict[str, str]:
    """Each id that may be a slip for the next or last row's, with that one. Further apart, case may tell ids apart."""
    ids = [own for _, own in sorted((entry.row, entry.id) for product in products for entry in product.entries)]
    loose = {own: normalize("NFKC", own).casefold().rstrip(".") for own in ids}
    slips = {one: other for one, other in pairwise(ids) if one != other and loose[one] == loose[other]}
    return slips | {other: one for one, other in slips.items()}


def _photos_of(product: Product, columns: Columns, photos: Photos) -> list[Record]:
    if not product.photos:
        shared = (
            f"its photo {product.shared[0][:300]} is a placeholder, or many items share it" if product.shared else ""
        )
        raise BadCellError(shared or "it names no photo")
    if columns.is_alt and len(product.photos) > 1:
        raise BadCellError(f"it has {len(product.photos)} photos, and which one its text is about is unknown")
    return [replace(photo) for name, entry in product.photos.items() for photo in photos[str(name), entry.split]]


def _absolute(path: Path) -> Path:
    return Path(os.path.normpath(path.absolute()))
