"""JSON and JSON Lines: a list of objects, a mapping from photo to text, COCO captions, or Karpathy's splits."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from paracap.core.errors import ParacapError
from paracap.data.limits import MAX_NESTING
from paracap.data.names import is_photo_name
from paracap.data.readers import label_studio
from paracap.data.readers.columns import Rules, counts_rows, is_file_column
from paracap.data.readers.table import Table, as_string
from paracap.data.records import NoTextsError

HINT = "Correct it there, or export it again."

_SPACE = re.compile(r"\s*")


def tables(name: str, values: list[tuple[int, Any]], rules: Rules) -> list[Table]:
    """`values` is what `parse` gave."""
    match [value for _, value in values]:
        case [list(rows)]:
            unit, values = "entry", list(enumerate(rows, 1))
        case [dict(document)] if not label_studio.is_export(values):
            return _document(name, document, rules)
        case _:
            unit = "line"
    if label_studio.is_export(values):
        return [_objects(name, "entry", label_studio.rows(values, rules))]
    return [_objects(name, unit, values)]


def parse(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """The one value of a JSON file, or each value of JSON Lines, with the line that it starts on."""
    # Not strict, which allows a line break that was typed into a text.
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats, strict=False)
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
            _require_shallow(value)
        except RecursionError:
            raise ParacapError(f"{name}, line {line}, is nested more than {MAX_NESTING} deep.", HINT) from None
        except ValueError as error:
            raise ParacapError(f"{name} is not valid JSON: {error}.", HINT) from None
        yield line, value


def _document(name: str, document: dict[str, Any], rules: Rules) -> list[Table]:
    match {key.lower(): value for key, value in document.items()}:
        case {"annotations": list(annotations), "images": list(images)}:
            return [_coco(name, annotations, images)]
        case {"images": [{"sentences": list(), "filename": str()}, *_] as images}:
            return [_objects(name, "image", enumerate(map(_karpathy, images), 1), fixed_columns=True)]
        case {"columns": list(header), "data": list(rows)} if all(isinstance(row, list) for row in rows):
            return [Table(name, "entry", list(map(as_string, header)), list(enumerate(rows, 1)))]
    if document and all(map(is_photo_name, document)):
        return [by_photo(name, document)]
    lists = [
        _objects(f"{name}, list {key}", "entry", enumerate(rows, 1))
        for key, rows in document.items()
        if isinstance(rows, list) and rows and isinstance(rows[0], dict)
    ]
    if usable := [table for table in lists if rules.is_header(table.header)]:
        return usable
    if rules.is_header(document):
        return [_by_column(name, document)]
    if document and all(re.search(r"\d", key) for key in document):
        return [by_photo(name, document)]
    return lists[:1] or [_objects(name, "entry", [(1, document)])]


def _objects(name: str, unit: str, rows: Iterable[tuple[int, Any]], fixed_columns: bool = False) -> Table:
    table = Table(name, unit, [], fixed_columns=fixed_columns)
    column_of: dict[str, int] = {}

    @cache
    def column(key: str) -> int:
        """Rows may differ in a key's case. Its first spelling is the heading."""
        if (key := key.strip()).lower() not in column_of:
            table.header.append(key)
        return column_of.setdefault(key.lower(), len(column_of))

    for number, row in rows:
        if isinstance(row, dict):
            cells = {column(key): cell for key, cell in row.items() if not _rates_sentences(cell)}
            table.rows.append((number, [cells.get(at) for at in range(max(cells, default=-1) + 1)]))
        else:
            table.reject(number, "it is not a JSON object")
        if len(column_of) > 1000:
            raise NoTextsError(f"{name} has over 1,000 keys, so it is no table.", "Give each row the same keys.")
    return table


def _rates_sentences(cell: Any) -> bool:
    """`caption --json` and `verify` list a text's sentences with their support. Those are no further texts."""
    match cell:
        case [{"text": str(), "support": int() | float()}, *_]:
            return True
    return False


def by_photo(name: str, document: dict[str, Any]) -> Table:
    # A key may be a mere row number, as pandas writes them, so whatever else an entry names its photo by outranks it.
    is_numbered, rows = counts_rows(list(document)), []
    for number, (key, value) in enumerate(document.items(), 1):
        has_objects = isinstance(value, list) and value and all(isinstance(entry, dict) for entry in value)
        for entry in value if has_objects else [value if isinstance(value, dict) else {"caption": value}]:
            by_key = {} if any(map(is_file_column, entry)) else {"image": key}
            rows.append((number, {"id": key} | entry if is_numbered else entry | by_key))
    return _objects(name, "entry", rows)


def _by_column(name: str, document: dict[str, Any]) -> Table:
    """A table as pandas saves it, a column at a time; or else the only row of JSON Lines."""
    columns = list(document.values())
    if all(isinstance(column, dict) and column.keys() == columns[0].keys() for column in columns):
        columns = [[column[index] for index in columns[0]] for column in columns]
    if not all(isinstance(column, list) for column in columns):
        return _objects(name, "line", [(1, document)])
    if len(set(map(len, columns))) > 1:
        raise ParacapError(f"The lists in {name} differ in length, so they are not a table's columns.", HINT)
    return Table(name, "entry", list(document), list(enumerate(zip(*columns, strict=True), 1)))


def _coco(name: str, annotations: list[Any], images: list[Any]) -> Table:
    listed = [image for image in images if isinstance(image, dict) and "id" in image]
    by_id = {as_string(image["id"]): image for image in listed}
    if any(by_id[as_string(image["id"])] != image for image in listed):
        raise ParacapError(f"In {name}, two different images have one id.", "Give each its own, and export it again.")
    rows, unlisted = [], {}
    for number, row in enumerate(annotations, 1):
        if not isinstance(row, dict):
            rows.append((number, row))
        elif (image := by_id.get(as_string(row.get("image_id")))) is not None or not by_id:
            # The two lists both have ids, and neither is a product's.
            rows.append((number, {key: cell for key, cell in ((image or {}) | row).items() if key != "id"}))
        else:
            unlisted[number] = row.get("image_id")
    table = _objects(name, "annotation", rows)
    for number, image_id in unlisted.items():
        table.reject(number, f"its image_id, {image_id!r:.40}, is not in the list of images")
    return table


def _karpathy(image: Any) -> Any:
    if not isinstance(image, dict):
        return image
    path = "/".join(filter(None, (as_string(image.get(key)) for key in ("filepath", "filename"))))
    return {"image": path, "sentences": image.get("sentences"), "split": image.get("split")}


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {key!r:.60} twice, so one value would hide the other")
    return mapping


def _require_shallow(value: Any) -> None:
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [it.values() if isinstance(it, dict) else it for it in level if isinstance(it, dict | list)]
        if not containers:
            return
        level = [item for container in containers for item in container]
    raise RecursionError
