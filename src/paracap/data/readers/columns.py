"""Tell which columns hold the photo, the text, the split and the fields, or ask."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

from paracap.core.errors import ParacapError, first_few
from paracap.core.settings.schema import DataSettings
from paracap.data.drafts import CHECKSUM_COLUMN
from paracap.data.names import SPLIT_NAMES, fold, is_photo_name, url_path
from paracap.data.photo_index import key_of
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
)
PRODUCT_COLUMNS = ("handle", "urlhandle", "productid", "sku", "objectid", "objectnumber", "accessionnumber", "id")
ID_COLUMNS = (*(photo + "id" for photo in _PHOTO), *PRODUCT_COLUMNS)
PHOTO_COLUMNS = (*FILE_COLUMNS, *URL_COLUMNS, *ID_COLUMNS)
TEXT_COLUMNS = (
    *(text + plural for text in ("caption", "paragraph", "description", "text", "sentence") for plural in ("", "s")),
    *("bodyhtml", "descriptionhtml", "productdescription", "longdescription", "imagedescription", "imagecaption"),
)
FALLBACK_TEXT_COLUMNS = ("shortdescription", "alttext", "alt", "body", "comment", "raw")
# These may also mean something else, so they count only if they hold nothing but the names of splits.
FALLBACK_SPLIT_COLUMNS = ("set", "subset", "partition", "dataset")
AUTHOR_COLUMNS = ("writtenby", "annotator", "author")

# A text under such a heading is about one photo, and not about the thing that it shows.
_ALT_TEXT = re.compile(r"(?i:(?<![a-z])(?:alt(?![a-z])|alt(?:ernative)?.?te?xt))")
_ONE_PHOTOS_TEXT = re.compile(rf"{_ALT_TEXT.pattern}|(?i:(?<![a-z])(?:{'|'.join(_PHOTO)}))")

HEADER_SEARCH_ROWS, SAMPLE_ROWS = 30, 200

Finder = Callable[[list[str]], set[str]]  # The photos that some names lead to.
Choice = tuple[int, ...]  # One column, or a numbered family such as caption_1 to caption_5.


@dataclass(frozen=True)
class Columns:
    image: Choice
    text: Choice
    fields: dict[str, int]
    single: dict[str, int]  # Those that it has of split, group, product, author, model and checksum (a draft's).
    by_id: bool  # The photo's column has a name that tables about anything else have too.
    of_one_photo: bool  # The text is about one photo, as alt text is, so a product's other rows do not share it.
    is_alt: bool  # Nor do several photos that its own row names.
    in_pairs: bool  # Each numbered photo has the text of its number, as in image_1, alt_1, image_2, alt_2.


@dataclass
class Rules:
    """How a table's header and texts are recognised. `paracap score` extends them to tables of results."""

    settings: DataSettings
    keep_drafts: bool = False

    def is_header(self, cells: Collection[str]) -> bool:
        has_photo = _has_name(cells, [*PHOTO_COLUMNS, self.settings.image_column])
        return has_photo and (_has_name(cells, FALLBACK_TEXT_COLUMNS) or any(map(self.is_text_column, cells)))

    def is_text_column(self, name: str) -> bool:
        return _has_name([name], [*TEXT_COLUMNS, self.settings.text_column])

    def text_column(self, table: Table) -> str | None:
        """None leaves it to the usual names."""
        return self.settings.text_column

    def read_texts(self, cells: list[Any]) -> list[str]:
        return texts_in(cells)


def is_file_column(name: str) -> bool:
    return _key(name) in FILE_COLUMNS


def counts_rows(ids: Sequence[str]) -> bool:
    """Whether these ids look like the numbers that a program gives to rows: from 0 or 1, or with no gap."""
    if not ids or not all(it.isdecimal() and len(it) < 10 for it in ids):
        return False
    numbers = set(map(int, ids))
    return min(numbers) <= 1 or 1 < len(numbers) == max(numbers) - min(numbers) + 1


def no_header(name: str, top_rows: Iterable[Iterable[str]]) -> NoTextsError:
    """The error lists the first of the fullest rows, which is most likely the header."""
    filled = ([cell.strip()[:40] for cell in cells if cell.strip()] for cells in top_rows)
    header = max(filled, key=len, default=[])
    listing = f" Its columns seem to be: {first_few(map(repr, header), 40)}." if header else " It is empty."
    return NoTextsError(
        f"{name} has no header that names a photo's column and a text's.{listing}",
        "Call them image and caption, or name yours: --set data.image_column=NAME --set data.text_column=NAME.",
    )


def choose_columns(table: Table, rules: Rules, find: Finder) -> Columns:
    if not rules.is_header(table.header):
        raise no_header(table.name, [table.header])
    settings = rules.settings
    given = (
        (None,) * 3 if table.fixed_columns else (settings.image_column, rules.text_column(table), settings.split_column)
    )
    image = _named(table, "image_column", given[0]) or _image(table, settings.download, find)
    text = _named(table, "text_column", given[1]) or _text(table)
    fields = {name: choice[0] for name in settings.fields if (choice := _first(table, [_key(name)]))}
    others = {_key(name): (at,) for at, name in enumerate(table.header) if at not in fields.values()}
    single = {
        "split": _named(table, "split_column", given[2]) or _split(table),
        "group": _named(table, "group", settings.group) or _first(table, ["group"]),
        "product": _first(table, [*PRODUCT_COLUMNS[:-1], "product"]) or _id_of_product(table),
        "author": next(filter(None, map(others.get, AUTHOR_COLUMNS)), ()),  # A book's author is one of its fields.
        "model": others.get("model", ()),
        "checksum": others.get(_key(CHECKSUM_COLUMN), ()),
    }
    if taken := [name for name, at in fields.items() if at in (*image, *text, *single["split"], *single["group"])]:
        cause = f"In {table.name}, {taken[0]!r} is the column of the photo, the text, the split or the group."
        raise ParacapError(cause, "Take it out of data.fields.")
    by_id = given[0] is None and _has_name([table.header[image[0]]], [*PRODUCT_COLUMNS, "url"])
    of_one_photo = _ONE_PHOTOS_TEXT.search(table.header[text[0]]) is not None
    is_alt = _ALT_TEXT.search(table.header[text[0]]) is not None
    # Texts that follow their photos one by one are theirs under any heading.
    alternate = all(photo < own < after for photo, own, after in zip(image, text, image[1:], strict=False))
    in_pairs = len(image) == len(text) > 1 and (of_one_photo or alternate)
    present = {role: choice[0] for role, choice in single.items() if choice}
    return Columns(image, text, fields, present, by_id, of_one_photo, is_alt, in_pairs)


def _id_of_product(table: Table) -> Choice:
    """A plain id may number the rows, and then never repeats, or starts again where tables were joined."""
    choice = _first(table, ["id"])
    ids = list(filter(None, map(as_id, table.column(choice[0])))) if choice else []
    runs = [value for value, _ in groupby(ids)]
    starts_again = len(runs) > len(set(runs)) and all(map(str.isdecimal, runs))
    return () if starts_again or (len(runs) == len(ids) and counts_rows(ids)) else choice


def _image(table: Table, download: bool, find: Finder) -> Choice:
    """The files on disk decide between columns. An id is tried only where no column names a file."""
    files, urls, ids = (_filled(table, _choices(table, names)) for names in (FILE_COLUMNS, URL_COLUMNS, ID_COLUMNS))
    # A shop's column of images may hold either.
    remote = [choice for choice in files if any(map(url_path, _sample(table, choice)))]
    files, urls = [choice for choice in files if choice not in remote], remote + urls
    # An id may be a mere row number, so file names under any heading come before it.
    unusual = [] if files else [(at,) for at in range(len(table.header)) if _holds_file_names(table, at)]
    plain_id = _first(table, ["id"])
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
    return ((urls if download else []) + files + unusual + urls + ids or _choices(table, PHOTO_COLUMNS))[0]


def _other_numberings(table: Table, numbers: Choice, find: Finder) -> list[Choice]:
    """Columns under any heading that lead to photos as well as the rows' numbers do, but to other ones."""
    own = _sample(table, numbers)
    enough = max(2, 0.9 * len(find(own)))
    samples = {(at,): _sample(table, (at,)) for at, name in enumerate(table.header) if _key(name)}
    own_keys = list(map(key_of, own))
    return [it for it, names in samples.items() if len(find(names)) >= enough and list(map(key_of, names)) != own_keys]


def _holds_file_names(table: Table, column: int) -> bool:
    names = _sample(table, (column,))
    return 2 * sum(is_photo_name(name) and not url_path(name) for name in names) > len(names)


def _text(table: Table) -> Choice:
    usual, fallback = _choices(table, TEXT_COLUMNS), _choices(table, FALLBACK_TEXT_COLUMNS)
    candidates = _filled(table, usual) or usual[:1] or _filled(table, fallback) or fallback[:1]
    if not candidates:
        raise no_header(table.name, [table.header])
    if len(candidates) > 1:
        raise _unsure(table, "the text", "text_column", candidates)
    return candidates[0]


def _split(table: Table) -> Choice:
    def values(at: int) -> Iterator[str]:
        return filter(None, (as_string(cell).lower() for cell in table.column(at)))

    if named := _first(table, ["split"]):
        return named
    of_splits = [at for at in range(len(table.header)) if all(value in SPLIT_NAMES for value in values(at))]
    if fallback := [choice for choice in _choices(table, FALLBACK_SPLIT_COLUMNS) if choice[0] in of_splits]:
        return fallback[0]
    # Under any other heading it takes two splits, since a column of subjects may hold nothing but "train".
    telling = tuple(at for at in of_splits if len({SPLIT_NAMES[value] for value in values(at)}) > 1)
    if len(telling) > 1:
        raise _unsure(table, "the split", "split_column", [(at,) for at in telling])
    return telling


def _named(table: Table, setting: str, name: str | None) -> Choice:
    choice = () if name is None else _first(table, [_key(name)])
    if name is not None and not choice:
        raise ParacapError(f"{table.name} has no column {name!r}.", f"Set data.{setting} to one of: {_listing(table)}.")
    return choice


def _first(table: Table, names: Iterable[str]) -> Choice:
    return next(iter(_choices(table, names)), ())


def _choices(table: Table, names: Iterable[str]) -> list[Choice]:
    keys = list(map(_key, table.header))
    families = list(map(_family, keys))
    choices = []
    for name in names:
        if keys.count(name) > 1:
            raise ParacapError(
                f"{table.name} has several columns named {table.header[keys.index(name)].strip()}.",
                "Number them, as in caption_1 and caption_2, or keep one.",
            )
        if choice := tuple(at for at, key in enumerate(keys) if name in (key, families[at])):
            choices.append(choice)
    return choices


def _filled(table: Table, choices: Iterable[Choice]) -> list[Choice]:
    return [choice for choice in choices if any(as_string(cell) for at in choice for cell in table.column(at))]


def _sample(table: Table, choice: Choice) -> list[str]:
    names = []
    for cells in zip(*(table.column(at, step=len(table.rows) // SAMPLE_ROWS + 1) for at in choice), strict=True):
        with suppress(BadCellError):  # It is reported when its row is read.
            names += names_in(list(cells))
    return names


def _unsure(table: Table, what: str, setting: str, choices: Iterable[Choice]) -> ParacapError:
    names = " or ".join(repr(table.header[choice[0]].strip()) for choice in choices)
    return ParacapError(
        f"In {table.name}, {what} could be the column {names}. Its columns are: {_listing(table)}.",
        f"Choose with --set data.{setting}=NAME.",
    )


def _listing(table: Table) -> str:
    return first_few((repr(name.strip()) for name in table.header if name.strip()), 40)


def _has_name(header: Iterable[str], names: Iterable[str | None]) -> bool:
    keys = {key for cell in header for key in (_key(cell), _family(_key(cell)))}
    return any(_key(name) in keys for name in names if name is not None)


@lru_cache(4096)
def _key(name: str) -> str:
    return re.sub(r"[\s_\-.:*()（）\ufeff]", "", fold(name))


def _family(key: str) -> str:
    return re.sub(r"(?<=\D)\d{1,2}\Z", "", key)
