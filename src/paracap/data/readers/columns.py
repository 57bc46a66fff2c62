"""Tell which columns hold the photo, the text and the split, or ask."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from paracap.core.errors import ParacapError, first_few
from paracap.core.settings.schema import DataSettings
from paracap.data.names import SPLIT_NAMES, fold, is_photo_name, url_path
from paracap.data.photo_index import key_of
from paracap.data.readers.cells import BadCellError, as_id, as_string, names_in
from paracap.data.readers.table import NoTextsError, Table, cell_at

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
TEXT_COLUMNS = (
    *(text + plural for text in ("caption", "paragraph", "description", "text", "sentence") for plural in ("", "s")),
    *("bodyhtml", "descriptionhtml", "productdescription", "longdescription", "imagedescription", "imagecaption"),
)
LESSER_TEXT_COLUMNS = ("shortdescription", "alttext", "alt", "body", "comment", "raw")
# These may also mean something else, so they count only if they hold nothing but the names of splits.
LESSER_SPLIT_COLUMNS = ("set", "subset", "partition", "dataset")

# A text under such a heading is about one photo, and not about the thing that it shows.
_ALT_TEXT = re.compile(r"(?i:(?<![a-z])(?:alt(?![a-z])|alt(?:ernative)?.?te?xt))")
_ONE_PHOTOS_TEXT = re.compile(rf"{_ALT_TEXT.pattern}|(?i:(?<![a-z])(?:{'|'.join(_PHOTO)}))")

HEADER_SEARCH_ROWS = 30
SAMPLE_ROWS = 200

Finder = Callable[[list[str]], set[str]]  # The photos that some names lead to.
Choice = tuple[int, ...]  # One column, or a numbered family such as caption_1 to caption_5.


@dataclass(frozen=True)
class Columns:
    image: Choice
    text: Choice
    split: int | None
    group: int | None
    product: int | None  # Rows with one value here are about one thing.
    by_id: bool  # The photo's column has a name that tables about anything else have too.
    of_one_photo: bool  # The text is about one photo, as alt text is, so a product's other rows do not share it.
    is_alt: bool  # Nor do several photos that its own row names.
    in_pairs: bool  # Each numbered photo has the text of its number, as in image_1, alt_1, image_2, alt_2.


def is_header(cells: Iterable[str], settings: DataSettings) -> bool:
    keys = {key for cell in cells for key in (_key(cell), _family(_key(cell)))}
    images = [*FILE_COLUMNS, *URL_COLUMNS, *ID_COLUMNS, *_given(settings.image_column)]
    texts = [*TEXT_COLUMNS, *LESSER_TEXT_COLUMNS, *_given(settings.text_column)]
    return not keys.isdisjoint(images) and not keys.isdisjoint(texts)


def is_text_column(name: str, settings: DataSettings) -> bool:
    return not {_key(name), _family(_key(name))}.isdisjoint([*TEXT_COLUMNS, *_given(settings.text_column)])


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


def choose_columns(table: Table, settings: DataSettings, find: Finder) -> Columns:
    if table.fixed:
        settings = settings.model_copy(update=dict.fromkeys(["image_column", "text_column", "split_column"]))
    if not is_header(table.header, settings):
        raise no_header(table.name, [table.header])
    image = _named(table, "image_column", settings.image_column) or _image(table, settings.download, find)
    text = _named(table, "text_column", settings.text_column) or _text(table)
    split = _named(table, "split_column", settings.split_column) or _split(table)
    group = _named(table, "group", settings.group) or _first(_choices(table, ["group"]))
    product = _first(_choices(table, [*PRODUCT_COLUMNS[:-1], "product"])) or _id_of_product(table)
    by_id = settings.image_column is None and _family(_key(table.header[image[0]])) in (*PRODUCT_COLUMNS, "url")
    split_at, group_at, product_at = (choice[0] if choice else None for choice in (split, group, product))
    of_one_photo = _ONE_PHOTOS_TEXT.search(table.header[text[0]]) is not None
    is_alt = _ALT_TEXT.search(table.header[text[0]]) is not None
    # Texts that follow their photos one by one are theirs under any heading.
    alternate = all(photo < own < after for photo, own, after in zip(image, text, image[1:], strict=False))
    in_pairs = len(image) == len(text) > 1 and (of_one_photo or alternate)
    return Columns(image, text, split_at, group_at, product_at, by_id, of_one_photo, is_alt, in_pairs)


def _id_of_product(table: Table) -> Choice:
    """A plain id may number the rows, and then never repeats, or starts again where tables were joined."""
    choice = _first(_choices(table, ["id"]))
    ids = _ids(table, choice)
    runs = [value for value, _ in groupby(ids)]
    starts_again = len(runs) > len(set(runs)) and all(map(str.isdecimal, runs))
    return () if starts_again or (len(runs) == len(ids) and counts_rows(ids)) else choice


def _ids(table: Table, choice: Choice) -> list[str]:
    return list(filter(None, (as_id(cell_at(cells, at)) for _, cells in table.rows for at in choice[:1])))


def _image(table: Table, download: bool, find: Finder) -> Choice:
    """The files on disk decide between columns. An id is tried only where no column names a file."""
    files, urls, ids = (_filled(table, _choices(table, names)) for names in (FILE_COLUMNS, URL_COLUMNS, ID_COLUMNS))
    # A shop's column of images may hold either.
    remote = [choice for choice in files if any(map(url_path, _sample(table, choice)))]
    files, urls = [choice for choice in files if choice not in remote], remote + urls
    # An id may be a mere row number, so file names under any heading come before it.
    unusual = [] if files else [(at,) for at in range(len(table.header)) if _holds_file_names(table, at)]
    plain_id = _first(_choices(table, ["id"]))
    numbers = [plain_id] if counts_rows([as_string(cell_at(it, at)) for _, it in table.rows for at in plain_id]) else []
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
    every_name = [*FILE_COLUMNS, *URL_COLUMNS, *ID_COLUMNS]
    return _first((urls if download else []) + files + unusual + urls + ids) or _choices(table, every_name)[0]


def _other_numberings(table: Table, numbers: Choice, find: Finder) -> list[Choice]:
    """Columns under any heading that lead to photos as well as the rows' numbers do, but to other ones."""
    own = _sample(table, numbers)
    enough = max(2, 0.9 * len(find(own)))
    samples = {(at,): _sample(table, (at,)) for at, name in enumerate(table.header) if _key(name)}
    return [
        choice
        for choice, names in samples.items()
        if len(find(names)) >= enough and list(map(key_of, names)) != list(map(key_of, own))
    ]


def _holds_file_names(table: Table, column: int) -> bool:
    names = _sample(table, (column,))
    return 2 * sum(is_photo_name(name) and not url_path(name) for name in names) > len(names)


def _text(table: Table) -> Choice:
    usual, lesser = _choices(table, TEXT_COLUMNS), _choices(table, LESSER_TEXT_COLUMNS)
    candidates = _filled(table, usual) or usual[:1] or _filled(table, lesser) or lesser[:1]
    if len(candidates) > 1:
        raise _unsure(table, "the text", "text_column", candidates)
    return candidates[0]


def _split(table: Table) -> Choice:
    def values(choice: Choice) -> Iterator[str]:
        return filter(None, (as_string(cell_at(cells, choice[0])).lower() for _, cells in table.rows))

    if named := _choices(table, ["split"]):
        return named[0]
    of_splits = [(at,) for at in range(len(table.header)) if all(it in SPLIT_NAMES for it in values((at,)))]
    if lesser := [choice for choice in _choices(table, LESSER_SPLIT_COLUMNS) if choice[:1] in of_splits]:
        return lesser[0]
    # Under any other heading it takes two splits, since a column of subjects may hold nothing but "train".
    telling: list[Choice] = [choice for choice in of_splits if len({SPLIT_NAMES[it] for it in values(choice)}) > 1]
    if len(telling) > 1:
        raise _unsure(table, "the split", "split_column", telling)
    return _first(telling)


def _named(table: Table, setting: str, name: str | None) -> Choice:
    if name is None:
        return ()
    if choice := _first(_choices(table, [_key(name)])):
        return choice
    raise ParacapError(f"{table.name} has no column {name!r}.", f"Set data.{setting} to one of: {_listing(table)}.")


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
    return [
        choice for choice in choices if any(as_string(cell_at(cells, at)) for _, cells in table.rows for at in choice)
    ]


def _sample(table: Table, choice: Choice) -> list[str]:
    names = []
    for _, cells in table.rows[:: len(table.rows) // SAMPLE_ROWS + 1]:
        with suppress(BadCellError):  # It is reported when its row is read.
            names += names_in([cell_at(cells, at) for at in choice])
    return names


def _unsure(table: Table, what: str, setting: str, choices: Iterable[Choice]) -> ParacapError:
    names = " or ".join(repr(table.header[choice[0]].strip()) for choice in choices)
    return ParacapError(
        f"In {table.name}, {what} could be the column {names}. Its columns are: {_listing(table)}.",
        f"Choose with --set data.{setting}=NAME.",
    )


def _listing(table: Table) -> str:
    return first_few((repr(name.strip()) for name in table.header if name.strip()), 40)


def _first(choices: Sequence[Choice]) -> Choice:
    return choices[0] if choices else ()


def _given(name: str | None) -> list[str]:
    return [] if name is None else [_key(name)]


def _key(name: str) -> str:
    return re.sub(r"[\s_\-.:*()（）\ufeff]", "", fold(name))


def _family(key: str) -> str:
    return re.sub(r"(?<=\D)\d{1,2}\Z", "", key)
