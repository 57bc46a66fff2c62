"""Tell which columns hold the photo, the text, the split and the fields, or ask."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any

from paracap.core.errors import ParacapError, first_few
from paracap.core.settings.schema import DataSettings
from paracap.data.drafts import CHECKSUM_COLUMN
from paracap.data.markup import plain_text
from paracap.data.names import SPLIT_NAMES, is_photo_name, url_path
from paracap.data.photo_index import key_of
from paracap.data.readers.headings import (
    Choice,
    choices,
    column_named,
    filled,
    first_choice,
    has_name,
    heading_key,
    list_headings,
)
from paracap.data.readers.table import BadCellError, Table, as_id, as_string, names_in, texts_in
from paracap.data.records import NoTextsError

# Names are compared in lower case, without spaces or marks. Within a kind, the earlier is preferred.
_PHOTO = ("image", "photo", "img", "picture")
FILE_COLUMNS = (
    *(photo + ending for photo in _PHOTO for ending in ("", "s", "path", "file", "filename", "name")),
    *("filename", "filepath", "file", "path"),
)
URL_COLUMNS = (
    *(photo + ending for photo in _PHOTO for ending in ("url", "urls", "src", "link")),
    *("productimageurl", "primaryimage", "cocourl", "url"),
    "captioning",  # Label Studio's template calls the photo so.
)
MAIN_COLUMNS = ("baseimage", "mainimage", "mainimageurl", "mainphoto", "featuredimage", "frontimage", "imagefront")
PRODUCT_COLUMNS = ("handle", "urlhandle", "productid", "sku", "objectid", "objectnumber", "accessionnumber", "id")
ID_COLUMNS = (*(photo + "id" for photo in _PHOTO), *PRODUCT_COLUMNS)
PHOTO_COLUMNS = (*FILE_COLUMNS, *URL_COLUMNS, *MAIN_COLUMNS, *ID_COLUMNS)
TEXT_COLUMNS = (
    *(text + plural for text in ("caption", "paragraph", "description", "text", "sentence") for plural in ("", "s")),
    *("bodyhtml", "descriptionhtml", "productdescription", "longdescription", "imagedescription", "imagecaption"),
)
FALLBACK_TEXT_COLUMNS = ("shortdescription", "alttext", "alt", "body")
VAGUE_TEXT_COLUMNS = ("comment", "raw", "conversations", "messages")
# These may also mean something else, so they count only if they hold nothing but the names of splits.
FALLBACK_SPLIT_COLUMNS = ("set", "subset", "partition", "dataset")
AUTHOR_COLUMNS = ("writtenby", "annotator", "author")

# A text under such a heading is about one photo, and not about the thing that it shows.
_ALT_TEXT = re.compile(r"(?i:(?<![a-z])(?:alt(?![a-z])|alt(?:ernative)?.?te?xt))")
_ONE_PHOTOS_TEXT = re.compile(rf"{_ALT_TEXT.pattern}|(?i:(?<![a-z])(?:{'|'.join(_PHOTO)}))")
# An item's further photos, as in additional_image_link, Variant Image and photo_back.
_VIEW, _ANY_PHOTO = (
    "(?:additional|other|extra|more|gallery|variant|front|back|side|detail)",
    f"(?:{'|'.join(_PHOTO)})s?",
)
_FURTHER = re.compile(rf"(?:{_VIEW}{_ANY_PHOTO}|{_ANY_PHOTO}{_VIEW})(?:url|link|path|file|src)?s?\d*")
# Beside Magento's base_image these are other photos of the gallery. Anywhere else they are smaller copies.
_MAGENTO_ROLES = ("smallimage", "thumbnailimage")

HEADER_SEARCH_ROWS, SAMPLE_ROWS = 30, 200
TWIN_SHARE = 0.8  # Of the rows that fill both columns.

Finder = Callable[[list[str]], set[str]]  # The photos that some names lead to.


@dataclass(frozen=True)
class Columns:
    image: Choice
    text: Choice
    twins: Choice  # They hold the same text again, as description_html does beside description.
    fields: tuple[str, ...]  # The names of columns, or of a shop's attributes. The table may lack some.
    single: dict[str, int]  # By role, such as split, group, product and author.
    has_products: bool  # It has a column such as sku, which a table of captions does not.
    by_id: bool  # The photo's column has a name that tables about anything else have too.
    of_one_photo: bool  # The text is about one photo, as alt text is, so a product's other rows do not share it.
    is_alt: bool  # Nor do several photos that its own row names.
    in_pairs: bool  # Each numbered photo has the text of its number, as in image_1, alt_1, image_2, alt_2.

    @property
    def is_catalogue(self) -> bool:
        """Whether a row is about a thing, and not just about its photo."""
        return self.has_products or bool(self.fields)


@dataclass
class Rules:
    """How a table's header and texts are recognised. `paracap score` extends them to tables of results."""

    settings: DataSettings
    keep_drafts: bool = False
    choose_fields: bool = False  # Take the columns that describe an item, in place of data.fields.

    def is_header(self, cells: Collection[str]) -> bool:
        has_photo = has_name(cells, [*PHOTO_COLUMNS, self.settings.image_column])
        others = [*FALLBACK_TEXT_COLUMNS, *VAGUE_TEXT_COLUMNS]
        return has_photo and (has_name(cells, others) or any(map(self.is_text_column, cells)))

    def is_text_column(self, name: str) -> bool:
        return has_name([name], [*TEXT_COLUMNS, self.settings.text_column])

    def text_column(self, table: Table) -> str | None:
        """None leaves it to the usual names."""
        return self.settings.text_column

    def read_texts(self, cells: list[Any]) -> list[str]:
        return texts_in(cells)


def is_file_column(name: str) -> bool:
    return heading_key(name) in FILE_COLUMNS


def counts_rows(ids: Sequence[str]) -> bool:
    """Whether these ids look like the numbers that a program gives to rows: from 0 or 1, or with no gap."""
    if not ids or not all(it.isdecimal() and len(it) < 10 for it in ids):
        return False
    numbers = set(map(int, ids))
    return min(numbers) <= 1 or 1 < len(numbers) == max(numbers) - min(numbers) + 1


def no_header(name: str, top_rows: Iterable[Iterable[str]], rules: Rules) -> NoTextsError:
    """The error lists the row that is most like a header, and asks only for the column that it lacks."""

    def unknown(cells: list[str]) -> list[str]:
        return [kind for kind, other in (("image", "text"), ("text", "image")) if not rules.is_header([*cells, other])]

    def likeness(cells: list[str]) -> tuple[bool, int]:
        return len(cells) > 1 and len(unknown(cells)) < 2 and not any(map(is_photo_name, cells)), len(cells)

    header = max(([cell.strip() for cell in cells if cell.strip()] for cells in top_rows), key=likeness, default=[])
    kinds = unknown(header) or ["text"]
    lacking = " or ".join({"image": "a photo's column", "text": "a text's column"}[kind] for kind in kinds)
    listing = f"Its columns seem to be: {first_few((repr(it[:40]) for it in header), 40)}" if header else "It is empty"
    names = "them image and caption" if len(kinds) > 1 else "it image" if "image" in kinds else "it caption"
    return NoTextsError(
        f"{name} has no header that names {lacking}. {listing}.",
        f"Call {names}, or name yours: {' '.join(f'--set data.{kind}_column=NAME' for kind in kinds)}.",
    )


def choose_columns(table: Table, rules: Rules, find: Finder) -> Columns:
    if not rules.is_header(table.header):
        raise no_header(table.name, [table.header], rules)
    settings = rules.settings
    given = (
        (None,) * 3 if table.fixed_columns else (settings.image_column, rules.text_column(table), settings.split_column)
    )
    image = _named(table, "image_column", given[0]) or _image(table, settings.download, find)
    text = _named(table, "text_column", given[1]) or _text(table, rules)
    fields = {name: at for name in settings.fields if (at := column_named(table, name)) is not None}
    others = {heading_key(name): (at,) for at, name in enumerate(table.header) if at not in fields.values()}
    product = first_choice(table, [*PRODUCT_COLUMNS[:-1], "product"])
    # Without SKUs, a parent is more likely the series or the box that an object belongs to.
    parent = first_choice(table, ["parent", "parentsku"]) if has_name(table.header, ["sku"]) else ()
    single = {
        "split": _named(table, "split_column", given[2]) or _split(table),
        "group": _named(table, "group", settings.group) or first_choice(table, ["group"]),
        "product": product or _id_of_product(table),
        "parent": parent,
        "post": parent and first_choice(table, ["id"]),
        "variants": first_choice(table, ["configurablevariations"]),
        "store_view": first_choice(table, ["storeviewcode"]),
        "author": next(filter(None, map(others.get, AUTHOR_COLUMNS)), ()),  # A book's author is one of its fields.
        "model": others.get("model", ()),
        "checksum": others.get(heading_key(CHECKSUM_COLUMN), ()),
    }
    if taken := [name for name, at in fields.items() if at in (*image, *text, *single["split"])]:
        cause = f"In {table.name}, {taken[0]!r} is the column of the photo, the text or the split."
        raise ParacapError(cause, "Take it out of data.fields.")
    by_id = given[0] is None and has_name([table.header[image[0]]], [*PRODUCT_COLUMNS, "url"])
    of_one_photo = _ONE_PHOTOS_TEXT.search(table.header[text[0]]) is not None
    is_alt = _ALT_TEXT.search(table.header[text[0]]) is not None
    # Texts that follow their photos one by one are theirs under any heading.
    alternate = all(photo < own < after for photo, own, after in zip(image, text, image[1:], strict=False))
    in_pairs = len(image) == len(text) > 1 and (of_one_photo or alternate)
    present = {role: choice[0] for role, choice in single.items() if choice}
    if not (given[0] or of_one_photo or in_pairs):
        image += _further_photos(table, image, settings.download, find)
    twins, names = _twins(table, text), tuple(settings.fields)
    return Columns(image, text, twins, names, present, bool(product), by_id, of_one_photo, is_alt, in_pairs)


def _id_of_product(table: Table) -> Choice:
    """A plain id may number the rows, and then never repeats, or starts again where tables were joined."""
    choice = first_choice(table, ["id"])
    ids = list(filter(None, map(as_id, table.column(choice[0])))) if choice else []
    runs = [value for value, _ in groupby(ids)]
    starts_again = len(runs) > len(set(runs)) and all(map(str.isdecimal, runs))
    return () if starts_again or (len(runs) == len(ids) and counts_rows(ids)) else choice


def _image(table: Table, download: bool, find: Finder) -> Choice:
    """The files on disk decide between columns. An id is tried only where no column names a file."""
    files, urls, ids = (filled(table, choices(table, names)) for names in (FILE_COLUMNS, URL_COLUMNS, ID_COLUMNS))
    if not (files or urls):
        files = filled(table, choices(table, MAIN_COLUMNS))[:1]
    # A shop's column of images may hold either.
    remote = [choice for choice in files if any(map(url_path, _sample(table, choice)))]
    files, urls = [choice for choice in files if choice not in remote], remote + urls
    # An id may be a mere row number, so file names under any heading come before it.
    unusual = [] if files else [(at,) for at in range(len(table.header)) if _holds_file_names(table, at)]
    plain_id = first_choice(table, ["id"])
    numbers = [plain_id] if counts_rows([as_string(cell) for at in plain_id for cell in table.column(at)]) else []
    real_ids = [choice for choice in ids if choice not in numbers]
    for candidates in [files] if files or (download and urls) else [urls, unusual + real_ids, numbers]:
        found = {choice: photos for choice in candidates if (photos := find(_sample(table, choice)))}
        if found:
            best = max(found, key=lambda choice: len(found[choice]))
            if not all(photos <= found[best] for photos in found.values()):
                raise _unsure(table, "the photo", "image_column", found)
            # Many rows may name one file that is not their photo, such as a size chart.
            if best in unusual and numbers and len(find(_sample(table, plain_id))) > 2 * len(found[best]):
                raise _unsure(table, "the photo", "image_column", [best, plain_id])
            if best == plain_id and (rivals := unusual or (numbers and (urls or _other_numberings(table, best, find)))):
                raise _unsure(table, "the photo", "image_column", [*rivals, best])
            return best
    return ((urls if download else []) + files + unusual + urls + ids or choices(table, PHOTO_COLUMNS))[0]


def _further_photos(table: Table, main: Choice, download: bool, find: Finder) -> Choice:
    """A column counts only if its photos can be had, so that its absent ones do not stop data that is usable."""
    keys = list(map(heading_key, table.header))
    roles = _MAGENTO_ROLES if keys[main[0]] == "baseimage" else ()

    def has_photos(at: int) -> bool:
        with suppress(BadCellError):
            names = names_in([*islice(filter(as_string, table.column(at)), SAMPLE_ROWS)])
            return bool(find(names)) or (download and any(map(url_path, names)))
        return False

    named = (at for at, key in enumerate(keys) if at not in main and (key in roles or _FURTHER.fullmatch(key)))
    return tuple(filter(has_photos, named))


def _other_numberings(table: Table, numbers: Choice, find: Finder) -> list[Choice]:
    """Columns under any heading that lead to photos as well as the rows' numbers do, but to other ones."""
    own = _sample(table, numbers)
    enough = max(2, 0.9 * len(find(own)))
    samples = {(at,): _sample(table, (at,)) for at, name in enumerate(table.header) if heading_key(name)}
    own_keys = list(map(key_of, own))
    return [it for it, names in samples.items() if len(find(names)) >= enough and list(map(key_of, names)) != own_keys]


def _holds_file_names(table: Table, column: int) -> bool:
    names = _sample(table, (column,))
    return 2 * sum(is_photo_name(name) and not url_path(name) for name in names) > len(names)


def _text(table: Table, rules: Rules) -> Choice:
    usual, fallback, vague = (choices(table, it) for it in (TEXT_COLUMNS, FALLBACK_TEXT_COLUMNS, VAGUE_TEXT_COLUMNS))
    # Comments beside an empty column of texts are notes about the work, and that column is waiting.
    others = fallback if usual else fallback + vague
    candidates = filled(table, usual) or filled(table, others) or (usual + others)[:1]
    if not candidates:
        raise no_header(table.name, [table.header], rules)
    if len(candidates) > 1 and not {at for it in candidates[1:] for at in it} <= {*_twins(table, candidates[0])}:
        raise _unsure(table, "the text", "text_column", candidates)
    return candidates[0]


def _twins(table: Table, text: Choice) -> Choice:
    keys = list(map(heading_key, table.header))

    def is_twin(at: int) -> bool:
        is_namesake = keys[at].removesuffix("html") == keys[text[0]].removesuffix("html")
        if at in text or not (is_namesake or keys[at] in TEXT_COLUMNS):
            return False
        pairs = filter(all, zip(*(map(as_string, table.column(it)) for it in (text[0], at)), strict=True))
        # Programs that strip tags differ in the spaces that they leave.
        same = [_letters(one) == _letters(other) for one, other in islice(pairs, SAMPLE_ROWS)]
        return sum(same) >= TWIN_SHARE * len(same) if same else is_namesake

    return tuple(filter(is_twin, range(len(keys)))) if len(text) == 1 else ()


def _letters(text: str) -> str:
    return "".join(filter(str.isalnum, plain_text(text)))


def _split(table: Table) -> Choice:
    def values(at: int) -> Iterator[str]:
        return filter(None, (as_string(cell).lower() for cell in table.column(at)))

    if named := first_choice(table, ["split"]):
        return named
    of_splits = [at for at in range(len(table.header)) if all(value in SPLIT_NAMES for value in values(at))]
    if fallback := [choice for choice in choices(table, FALLBACK_SPLIT_COLUMNS) if choice[0] in of_splits]:
        return fallback[0]
    # Under any other heading it takes two splits, since a column of subjects may hold nothing but "train".
    telling = tuple(at for at in of_splits if len({SPLIT_NAMES[value] for value in values(at)}) > 1)
    if len(telling) > 1:
        raise _unsure(table, "the split", "split_column", [(at,) for at in telling])
    return telling


def _named(table: Table, setting: str, name: str | None) -> Choice:
    choice = () if name is None else first_choice(table, [heading_key(name)])
    if name is not None and not choice:
        raise ParacapError(
            f"{table.name} has no column {name!r}.", f"Set data.{setting} to one of: {list_headings(table)}."
        )
    return choice


def _sample(table: Table, choice: Choice) -> list[str]:
    names = []
    for cells in zip(*(table.column(at, step=len(table.rows) // SAMPLE_ROWS + 1) for at in choice), strict=True):
        with suppress(BadCellError):  # It is reported when its row is read.
            names += names_in(list(cells))
    return names


def _unsure(table: Table, what: str, setting: str, among: Iterable[Choice]) -> ParacapError:
    names = " or ".join(repr(table.header[choice[0]].strip()) for choice in among)
    return ParacapError(
        f"In {table.name}, {what} could be the column {names}. Its columns are: {list_headings(table)}.",
        f"Keep one and rename the rest, or choose with --set data.{setting}=NAME.",
    )
