"""Find the items of a sheet that lack a description, and put theirs in."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from posixpath import commonpath, dirname
from unicodedata import normalize

from paracap.core.escape import for_terminal, printable
from paracap.core.items import SIMILAR_TEXT
from paracap.core.progress import note
from paracap.core.settings.schema import DataSettings
from paracap.core.workspace import Workspace
from paracap.data import drafts
from paracap.data.item_tables import ItemTable, TableReader, photo_problems
from paracap.data.markup import plain_text
from paracap.data.readers.columns import Columns
from paracap.data.readers.products import Product
from paracap.data.readers.returned import row_names
from paracap.data.readers.table import BadCellError
from paracap.data.records import Issue, Record
from paracap.data.reviews.sheet import Review, SheetReviews
from paracap.data.reviews.writer import ReviewWriter
from paracap.data.sheets import open_sheet
from paracap.data.sheets.cells import Cell, Cells, Places, text_cells, written_in
from paracap.data.similar import Described, similar_texts


@dataclass(eq=False)
class Blank:
    """An item that needs a text."""

    origin: str
    photos: list[Record]
    fields: Mapping[str, str]
    cells: Cells
    places: Places  # Where its text goes.
    text: str = ""  # What it has already, as written.
    rejected: frozenset[str] = frozenset()  # The checksums of the drafts that reviewers have rejected.


class Catalogue:
    """The texts that the reviewers of `workspace` gave are put in at once.

    With `everything`, earlier drafts count as blank, and an item with a person's text has a cell for a draft too.
    With `only_approved`, no item counts as blank, and the drafts that nobody approved are cleared.
    """

    def __init__(
        self,
        file: Path,
        settings: DataSettings,
        everything: bool = False,
        workspace: Workspace | None = None,
        only_approved: bool = False,
    ) -> None:
        reader = TableReader(file, settings)
        self._gives_similar, self._described = SIMILAR_TEXT in settings.fields, list[Described]()
        self.settings, self._everything, self._logs = reader.settings, everything, reader.logs
        self._only_approved, self.read = only_approved, reader.read
        self.blanks: list[Blank] = []
        self.unwritten: list[Issue] = []
        self.drafted = 0  # Items.
        self.drafts: set[drafts.Draft] = set()
        self.copied = 0  # Rows that got a text which their item had elsewhere.
        self.repeated = 0  # Items for which the model wrote a rejected draft again.
        self.reviews = ReviewWriter(reader.logs)

        tables = reader.tables(file, file.name)
        self._sheet = open_sheet(file, tables, settings.encoding)
        self._tables: list[Cells] = []
        item_tables = [found for table in tables if (found := reader.items(file, table, alone=len(tables) == 1))]
        self.main_host = reader.main_host
        logged = workspace and SheetReviews(workspace)
        matched = logged.match(item_tables, settings.allow_hosts, self.main_host) if logged else {}
        self.unmatched = len(logged.unmatched) if logged else 0  # Reviewed texts.
        folders = set[str]()
        for found in item_tables:
            self._add_table(found, matched)
            folders.update(dirname(it.image) for own in found.photos.values() for it in own if it.is_local)
        self.drafts |= self.reviews.drafts
        if self._gives_similar and self.blanks:
            self._described += logged.described(item_tables, self.settings.fields) if logged else []
            self._add_similar_texts()
        inside = list(filter(reader.index.holds, folders))
        self.photo_folder = Path(commonpath(inside)) if inside else None  # The narrowest that has all of its photos.

    def put_draft(self, blank: Blank, text: str) -> None:
        with self._reporting(blank.origin):
            if not text.strip():
                raise BadCellError("the model wrote nothing")
            if blank.rejected and drafts.checksum(text) in blank.rejected:
                self.repeated += 1
                return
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
            problems = photo_problems(blank.photos)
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

    def _add_table(self, found: ItemTable, reviews: Mapping[Product, Review]) -> None:
        self.unwritten += found.table.rejected
        self._tables.append(cells := Cells(self._sheet, found.table))
        columns, respelt, unreviewed = found.columns, _respelt_ids(found.products), Review()
        for product in found.products:
            origin, review = found.origin(product), reviews.get(product, unreviewed)
            text = next(iter(product.texts), "")
            if self._gives_similar and text and not review.text and not self._is_draft(product, columns, cells):
                self._described.append(Described(product.fields, text, group=text))
            with self._reporting(origin):
                if review.problem:
                    raise BadCellError(f"its review cannot be matched, since {review.problem}")
                if self._only_approved and review.is_outdated and self._needs_review(product, columns, cells, review):
                    raise BadCellError("its main photo or its fields have changed since its review (review it again)")
                is_reviewed = review.text and self.reviews.put(origin, product, columns, cells, review)
                is_wanted = not (is_reviewed or self._only_approved)
                if is_wanted and (places := self._places(product, columns, cells, review)):
                    if other := next((respelt[it.id] for it in product.entries if it.id in respelt), None):
                        raise BadCellError(f"it may be the item {other!r:.80} (write the two ids alike, or rename one)")
                    cells.require_writable(dict.fromkeys(places, ""))
                    photos = found.photos_of(product)
                    blank = Blank(origin, photos, product.fields, cells, places, text, review.rejected)
                    self.blanks += self.drop_bad_photos([blank])
            if self._only_approved:
                self.reviews.clear_unapproved(product, columns, cells, review)

    def _is_draft(self, product: Product, columns: Columns, cells: Cells) -> bool:
        if not self._logs.has_items or (row := product.main.row) in cells.approved:
            return False
        names = row_names(cells.row(row), columns)
        return self._logs.knows(names) and self._logs.is_items_draft(names, plain_text(product.texts[0]))

    def _needs_review(self, product: Product, columns: Columns, cells: Cells, review: Review) -> bool:
        """Not once a person has given it a new text."""
        if not product.texts:
            return True
        return plain_text(product.texts[0]) in review.replaces or self._is_draft(product, columns, cells)

    def _add_similar_texts(self) -> None:
        """Never an item's own text, or the draft that is set beside it would be a copy."""
        found = similar_texts([(blank.fields, blank.text) for blank in self.blanks], self._described)
        for blank, text in zip(self.blanks, found, strict=True):
            if text:
                blank.fields = {**blank.fields, SIMILAR_TEXT: plain_text(text)}
        if not any(found):
            self.read.append("No described item is like the blank ones. With such rows, the drafts would be better.")

    def _places(self, product: Product, columns: Columns, cells: Cells, review: Review) -> Places:
        """The cells for an item's draft. If a person has described it, its blank rows get that text here."""
        is_rejected = bool(review.rejected) and any(drafts.checksum(it) in review.rejected for it in product.texts)
        if (product.texts and not (product.blank_rows or self._everything or is_rejected)) or (
            (columns.of_one_photo or columns.in_pairs) and not product.photos and not product.shared
        ):
            return {}
        rows, own = set(product.text_rows), text_cells(product, columns, cells)
        names = {row: known_by for (row, _), known_by in own.items()}

        def is_free(cell: Cell, redo: bool) -> bool:
            written, redo = written_in(cells[cell]), redo and cell[0] not in cells.approved
            return not written or (redo and all(self._logs.is_untouched(names[cell[0]], it) for it in written))

        # Whoever cleared a draft wants another, even if its twin is still there.
        free = [cell for cell in own if is_free(cell, redo=self._everything or is_rejected or not product.texts)]
        # In a family such as caption_1 to caption_5, the text may be in any.
        is_in_family = product.texts and len(columns.text) > 1 and not columns.in_pairs
        if len(free) == len(own) and not is_in_family:
            if rows & cells.approved:
                raise BadCellError(f"its {drafts.APPROVED_COLUMN} would approve a draft unseen (clear it)")
            if is_rejected:  # It goes even if the model has no other.
                cells.put(dict.fromkeys(own, ""))
            return own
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
        if texts and (model := self._logs.item_model(names[sources[0][0]], plain)):
            self.drafts |= {drafts.Draft(names[row], text, model=model) for (row, _), text in texts.items()}

    @contextmanager
    def _reporting(self, origin: str) -> Iterator[None]:
        try:
            yield
        except BadCellError as error:
            self.unwritten.append(Issue(origin, error.args[0]))


def _respelt_ids(products: Iterable[Product]) -> dict[str, str]:
    """Each id that may be a typo for the next or last row's, with that one. Further apart, case may tell ids apart."""
    ids = [own for _, own in sorted((entry.row, entry.id) for product in products for entry in product.entries)]
    loose = {own: normalize("NFKC", own).casefold().rstrip(".") for own in ids}
    typos = {one: other for one, other in pairwise(ids) if one != other and loose[one] == loose[other]}
    return typos | {other: one for one, other in typos.items()}
