"""Tell which rows of a table make each item, in one pass. Training and `paracap fill` both go by it.

A shop writes a product's description once, and gives each further photo or variant a row of its own. Shopify repeats
the product's handle there, a WooCommerce variation names its parent, and a Magento parent lists its variants.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from paracap.core.items import Split
from paracap.data.names import SPLIT_NAMES
from paracap.data.readers.columns import Columns, Rules
from paracap.data.readers.fields import FieldReader
from paracap.data.readers.table import BadCellError, Table, as_id, as_string, cell_at, names_in
from paracap.data.records import Embedded
from paracap.data.shared import is_placeholder, shared_by_unrelated, shared_photos

_VARIANT = re.compile(r"(?:\A|[,|])sku=([^,|]+)")  # In Magento's sku=A-S,size=S|sku=A-M,size=M.


@dataclass(slots=True, eq=False)
class Entry:
    """What a row says about some photos that share their texts. Most rows are one entry."""

    row: int
    photos: Sequence[str | Embedded]
    texts: list[str]
    text_column: int
    fields: dict[str, str]
    id: str
    parent: str  # The id that it names as its parent's.
    split: Split | None
    group: str  # From the column of groups.
    shared_text_group: str  # Set if its row has several photos.
    author: str | None
    model: str | None
    is_edited: bool


@dataclass(slots=True, eq=False)
class Product:
    """An item as a table has it: a product, an object or a lone photo."""

    id: str  # Its handle or SKU, or else the name of its first photo.
    entries: list[Entry]
    photos: dict[str | Embedded, Entry]  # As written, the main one first, each with the entry that names it.
    fields: dict[str, str]
    texts: list[str]
    group: str  # Set if it has several photos, which must share a split.
    shared: list[str] = field(default_factory=list)  # Size charts and the like, which are not among `photos`.

    @property
    def main(self) -> Entry:
        """The one that has its text."""
        return next((entry for entry in self.entries if entry.texts), self.entries[0])

    @property
    def has_id(self) -> bool:
        return any(entry.id or entry.parent for entry in self.entries)

    @property
    def rows(self) -> list[int]:
        return sorted(entry.row for entry in self.entries)

    @property
    def text_column(self) -> int:
        return self.main.text_column

    @property
    def text_rows(self) -> list[int]:
        """The rows that should hold its text. The shop gives the others that of their product's first, or parent."""
        seen, rows = set[str](), []
        for entry in self.entries:
            if entry.texts or not (entry.id in seen or (entry.parent and seen)):
                rows.append(entry.row)
            seen.add(entry.id)
        return sorted(rows)

    @property
    def blank_rows(self) -> list[int]:
        described = {entry.row for entry in self.entries if entry.texts}
        return [row for row in self.text_rows if row not in described]


def store_view_rows(table: Table, columns: Columns) -> set[int]:
    """Magento repeats a product for each store view that overrides it, usually in another language."""
    if (view := columns.single.get("store_view")) is None:
        return set()
    sku = columns.single.get("product")
    rows = [(number, as_id(cell_at(cells, sku)), as_id(cell_at(cells, view))) for number, cells in table.rows]
    with_default = {id_ for _, id_, code in rows if id_ and not code}
    return {number for number, id_, code in rows if code and id_ in with_default}


def read_products(table: Table, columns: Columns, rules: Rules) -> list[Product]:
    """`table` is told of each bad row."""
    reader, entries = FieldReader(table, columns.fields), list[Entry]()
    parent_of, rejected = dict[str, str](), set[str]()
    by_post: dict[str, Entry] = {}  # WooCommerce names a parent that has no SKU by its post, as in id:40.
    overrides = store_view_rows(table, columns)
    for number, cells in table.rows:
        if number in overrides:
            continue
        try:
            if any(at in columns.text and at + 1 not in columns.image for at in table.cut_short.get(number, ())):
                raise BadCellError("its text seems to go on in the next cell (put a text with commas in double quotes)")
            entries += [*_read_row(number, cells, reader.read(cells), columns, rules)]
        except BadCellError as error:
            table.reject(number, error.args[0])
            rejected.add(as_id(cell_at(cells, columns.single.get("product"))))
            continue
        if (last := entries[-1]).id:
            variants = _VARIANT.findall(as_string(cell_at(cells, columns.single.get("variants"))))
            parent_of |= dict.fromkeys(variants, last.id)
        if "post" in columns.single:
            by_post[f"id:{as_string(cell_at(cells, columns.single['post']))}"] = last

    for entry in entries:
        if parent := by_post.get(entry.parent):
            entry.parent = parent.id = parent.id or entry.parent
    families: dict[str | Entry, list[Entry]] = defaultdict(list)
    for entry in entries:
        families[entry.parent or parent_of.get(entry.id) or entry.id or entry].append(entry)
    for id_ in rejected & families.keys():  # Its text may be in the bad row, and then it only seems to be waiting.
        if not any(entry.texts for entry in families[id_]):
            del families[id_]
    products = [
        product
        for key, family in families.items()
        for product in _products(key if isinstance(key, str) else "", family, columns)
    ]
    _set_shared_apart(products, columns.is_catalogue)
    return sorted(products, key=lambda product: product.rows[0])


def _read_row(
    number: int, cells: Sequence[Any], fields: dict[str, str], columns: Columns, rules: Rules
) -> Iterator[Entry]:
    row = defaultdict(str, {role: as_string(cell_at(cells, at)) for role, at in columns.single.items()})
    if row["split"] and row["split"].lower() not in SPLIT_NAMES:
        raise BadCellError(f"its split is {row['split']!r:.40}, not train, val or test")
    photo_cells, text_cells = ([cell_at(cells, at) for at in choice] for choice in (columns.image, columns.text))
    names, product = names_in([cell for cell in photo_cells if not isinstance(cell, Embedded)]), as_id(row["product"])
    # Photos that share a text share a split, or the test would ask for a text that training has seen.
    group = (product or names[0]) if len(set(names)) > 1 else ""

    def entry(photos: Sequence[str | Embedded], texts: list[str], text_column: int) -> Entry:
        # Had a checksum matched the text, it would have gone with that draft.
        is_edited, split = bool(row["checksum"]), SPLIT_NAMES.get(row["split"].lower())
        author, model = as_id(row["author"]) or None, row["model"] if is_edited and row["model"] else None
        place = (product, as_id(row["parent"]), split, row["group"], group)
        return Entry(number, photos, texts, text_column, fields, *place, author, model, is_edited)

    for part in [slice(at, at + 1) for at in range(len(photo_cells))] if columns.in_pairs else [slice(None)]:
        photos: list[str | Embedded] = [cell for cell in photo_cells[part] if isinstance(cell, Embedded)]
        if columns.in_pairs:
            names = [] if photos else names_in(photo_cells[part])
        photos += dict.fromkeys(names)
        texts, text_column = rules.read_texts(text_cells[part]), columns.text[part][0]
        has_several = columns.of_one_photo and len(photos) > 1
        if has_several and len(photos) == len(texts):
            yield from (entry([photo], [text], text_column) for photo, text in zip(photos, texts, strict=True))
        elif has_several and texts and (columns.is_alt or len(texts) > 1):
            raise BadCellError(f"it has {len(photos)} photos, and which one its text is about is unknown")
        else:
            yield entry(photos, texts, text_column)


def _products(id_: str, family: list[Entry], columns: Columns) -> Iterator[Product]:
    """A family is one product, but for the variants that have another text, and any text that is about one photo."""
    if not id_:  # A row by itself, as in most tables of captions.
        yield _product("", family, family[0].fields, family[0].texts, "")
        return
    own = [entry for entry in family if entry.id == id_ and not entry.parent]
    parent = own[0] if 0 < len(own) < len(family) else None
    family = sorted(family, key=lambda entry: entry is not parent)
    # WooCommerce shows a variation's text beside its parent's, so it cannot stand in for that.
    written = {tuple(entry.texts) for entry in family if entry.texts and not entry.parent}
    texts = parent.texts if parent and parent.texts else list(*written) if len(written) == 1 else []
    # An id whose rows differ in their texts may be that of a kind of thing.
    is_one_thing = parent is not None or len(written) <= 1
    group = id_ if is_one_thing and len({photo for entry in family for photo in entry.photos}) > 1 else ""
    fields = _joined_fields(family, columns.fields) | (parent.fields if parent else {}) if is_one_thing else {}

    shares_text = is_one_thing and not (columns.of_one_photo or columns.in_pairs)
    if together := [entry for entry in family if shares_text and entry.texts in ([], texts)]:
        yield _product(id_, together, fields, texts, group)
    for entry in family:
        if not (shares_text and entry.texts in ([], texts)):
            yield _product(entry.id, [entry], fields | entry.fields, entry.texts, group)


def _product(id_: str, entries: list[Entry], fields: dict[str, str], texts: list[str], group: str) -> Product:
    photos: dict[str | Embedded, Entry] = {}
    for entry in entries:
        for photo in entry.photos:
            photos.setdefault(photo, entry)
    name = next((photo.name if isinstance(photo, Embedded) else photo for photo in photos), "")
    return Product(id_ or name, entries, photos, fields, texts, group or entries[0].shared_text_group)


def _joined_fields(family: list[Entry], names: Iterable[str]) -> dict[str, str]:
    """Where variants differ, as in colour or size, their product has each of their values."""
    if len(family) == 1:
        return family[0].fields
    values = {name: dict.fromkeys(entry.fields[name] for entry in family if name in entry.fields) for name in names}
    return {name: ", ".join(own) for name, own in values.items() if own}


def _set_shared_apart(products: list[Product], is_catalogue: bool) -> None:
    """In a table of captions, a photo that is in many rows has many captions."""
    items = [product for product in products if is_catalogue or len(product.photos) > 1]
    shared = shared_photos((tuple(product.photos), "\n".join(product.texts)) for product in items)
    shared |= shared_by_unrelated((product.photos, product.fields) for product in items if not product.texts)
    for product in products:
        names = [photo for photo in product.photos if isinstance(photo, str)]
        product.shared = [name for name in names if name in shared or is_placeholder(name)]
        for name in product.shared:
            del product.photos[name]
        first_own = next((name for name in names if name in product.photos), "")
        product.id, product.group = (first_own if it in product.shared else it for it in (product.id, product.group))
