"""Every item of a sheet or a folder, with whatever text it has: a person's, a model's draft, or none."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from posixpath import basename, commonprefix, dirname

from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.item_tables import ItemTable, TableReader, fields_differ, item_name, photo_problems
from paracap.data.markup import plain_text
from paracap.data.photo_index import relative
from paracap.data.readers import text_files
from paracap.data.readers.folder import LINK_OUT, classify_files
from paracap.data.readers.products import Product
from paracap.data.readers.returned import approved_rows, row_names
from paracap.data.readers.table import BadCellError, as_string, cell_at
from paracap.data.records import Issue, NoTextsError, Record

UNKNOWN_MODEL = "unknown"  # Of a draft in a file that has its checksum and no column of models.
NEEDS_ID = "a row with other fields has its photo too (give each its own id, in a column named sku)"


@dataclass(eq=False, slots=True)
class ListedItem:
    name: str
    origin: str
    photos: list[Record]  # The main one first. Those behind URLs need a `PhotoStore`.
    fields: Mapping[str, str] = field(default_factory=dict)
    texts: Sequence[str] = ()  # People's.
    draft: str = ""  # One that `fill` or `caption` wrote, if it has no person's text.
    model: str | None = None  # The one that wrote that.
    is_alt: bool = False  # Its text is alt text, and no description.
    has_id: bool = False  # Or else it has its photo's name.
    label: str = ""  # Its name, with the folders that tell it from other photos of that name.

    @property
    def identity(self) -> object:
        """What tells it from the others, until its photo is fetched."""
        return self.name, self.photos[0].fetch_from or self.photos[0].image, self.is_alt


class Listing:
    """No photo is opened or fetched."""

    def __init__(self, path: Path, settings: DataSettings) -> None:
        self._reader = TableReader(path, settings)
        self._items: dict[object, ListedItem] = {}
        self._named: set[str] = set()  # The photos that some row is about.
        self._is_catalogue = False
        self.issues: list[Issue] = []  # The items that are left out.
        if path.is_dir():
            self._add_folder()
        else:
            self._add_file(path, path.name, alone=True)
        self.items = list(self._items.values())
        _label(self.items)
        self.read, self.main_host = self._reader.read, self._reader.main_host
        del self._reader  # Its index is as large as the items.

    def _add_folder(self) -> None:
        reader = self._reader
        kinds = classify_files(reader.files, reader.index, reader.rules)
        self.issues += [Issue(relative(file, reader.folder), LINK_OUT) for file in kinds.links_out]
        for file in kinds.tables:
            with suppress(NoTextsError):
                self._add_file(Path(file), relative(file, reader.folder), alone=False)
        for file, photos in kinds.sidecars.items():
            self._add_sidecar(Path(file), relative(file, reader.folder), photos)
        # Beside a catalogue, a photo that no row names is a banner or an old view, and no item.
        if not self._is_catalogue:
            named = self._named.union(*kinds.sidecars.values())
            for photo in (it for it in reader.index.paths if it not in named):
                self._add(_lone_photo(photo, relative(photo, reader.index.root)))

    def _add_sidecar(self, file: Path, name: str, photos: list[str]) -> None:
        try:
            records = text_files.read_sidecar(file, name, photos, self._reader.settings.encoding)
        except ParacapError as error:
            self.issues.append(Issue(name, f"{error.cause} {error.hint}"))
            return
        for record in (it for it in records if it.image not in self._named):
            item = _lone_photo(record.image, name)
            if self._reader.logs.is_draft(file, record.text):
                item.draft, item.model = record.text, self._reader.logs.file_model(record.text)
            elif any(map(str.isalpha, record.text)):  # A file of box labels holds only numbers.
                item.texts = [record.text]
            self._add(item)

    def _add_file(self, file: Path, name: str, alone: bool) -> None:
        tables = self._reader.tables(file, name)
        for table in tables:
            if found := self._reader.items(file, table, alone and len(tables) == 1):
                self._add_table(found)

    def _add_table(self, found: ItemTable) -> None:
        self.issues += found.table.rejected
        self._is_catalogue |= found.columns.is_catalogue
        self._named.update(photo.image for photos in found.photos.values() for photo in photos)
        approved = approved_rows(found.table)
        rows = {number: cells for number, cells in found.table.rows if number not in approved}
        alike: dict[object, list[ListedItem]] = defaultdict(list)
        for product in found.products:
            try:
                photos = found.photos_of(product)
                if not (usable := [photo for photo in photos if not photo.problem]):
                    raise BadCellError(photo_problems(photos))
            except BadCellError as error:
                self.issues.append(Issue(found.origin(product), error.args[0]))
                continue
            item = ListedItem(item_name(product), found.origin(product), usable, product.fields)
            item.is_alt, item.has_id = found.columns.is_alt, product.has_id
            texts = list(filter(None, map(plain_text, product.texts)))
            if texts and (cells := rows.get(product.main.row)) and (model := self._drafted_by(found, product, cells)):
                item.draft, item.model = texts[0], model
            else:
                item.texts = texts
            alike[item.identity].append(item)
        for items in alike.values():
            if fields_differ(item.fields for item in items):  # One decision would stand for them all.
                self.issues += [Issue(item.origin, NEEDS_ID) for item in items]
                continue
            for item in items:
                self._add(item)

    def _drafted_by(self, found: ItemTable, product: Product, cells: Sequence[object]) -> str | None:
        """The model that wrote the product's text, unless a person has changed it."""
        header, columns, logs = found.table.header, found.columns, self._reader.logs
        if drafts.may_hold_drafts(header):
            keys = drafts.draft_keys(dict(zip(header, cells, strict=False)))
            if header[product.text_column] in keys:
                return as_string(cell_at(cells, columns.single.get("model"))) or UNKNOWN_MODEL
        return logs.item_model(row_names(cells, columns), product.texts[0]) if logs.has_items else None

    def _add(self, item: ListedItem) -> None:
        """A table of captions has a row for each of a photo's texts, and a folder may hold a sheet's filled copy."""
        known = self._items.setdefault(item.identity, item)
        if known is item:
            return
        known.fields = {**item.fields, **known.fields}
        if item.texts:
            known.texts, known.draft, known.model = list(dict.fromkeys([*known.texts, *item.texts])), "", None
        elif not (known.texts or known.draft):
            known.draft, known.model = item.draft, item.model


def _label(items: Iterable[ListedItem]) -> None:
    """A shop may keep a front.jpg in a folder for each product."""
    namesakes: dict[str, dict[ListedItem, str]] = defaultdict(dict)
    for item in items:
        item.label = item.name
        if not item.has_id:
            namesakes[item.name][item] = item.photos[0].image
    for paths in (it for it in namesakes.values() if len(it) > 1):
        shared = dirname(commonprefix(list(paths.values())))
        for item, path in paths.items():
            item.label = for_terminal(relative(path, shared))


def _lone_photo(photo: str, origin: str) -> ListedItem:
    return ListedItem(for_terminal(basename(photo)), origin, [Record(photo, "", "", written_as=basename(photo))])
