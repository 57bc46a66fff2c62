"""Know a draft: a text that paracap wrote and nobody has edited or approved. It is never a reference.

The evidence travels with the texts, so that a data set reads the same on any machine. It is a checksum of the text as
it was written: in the text's own row, or in a log in its folder where the file has no room for one. A catalogue goes to
a shop and comes back without its log, so the workspace has a log of those too.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from posixpath import basename
from typing import NamedTuple

import regex

from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.core.files import file_digest
from paracap.data.markup import plain_text
from paracap.data.records import NoTextsError

CHECKSUM_COLUMN = "draft_checksum"
APPROVED_COLUMN = "draft_approved"
LOG = "paracap-drafts.jsonl"
COLUMN = "paracap_draft"  # Where `fill --all` drafts the items that have a person's text.
# A checksum starts with its format's version, which also keeps a spreadsheet from taking it for a number.
VERSION = "d1"
UNDETECTED_EDITS = (
    f"In a file with no {CHECKSUM_COLUMN}, an edit cannot be seen: "
    "clear each corrected row's model, or copy those rows to a table with the columns image and caption."
)

Names = tuple[str, ...]  # What a catalogue's row is known by. The first is its own, and other rows may share the rest.


class Draft(NamedTuple):
    """What a catalogue's cell now holds."""

    names: Names
    text: str
    is_spare: bool = False  # It is in COLUMN, beside a person's text.
    model: str = ""  # The one that wrote it, if that was in an earlier run.


_YES = frozenset({"yes", "y", "x", "true", "1", "1.0"})
_MODEL_NAME = re.compile(r"[^/]+/[0-9]+|bundle/[0-9a-f]{12}")
_RATED_SENTENCES = re.compile(r"\[\{.text.: .*.support.: ")  # Of `caption --json`, once saved as a table.
_STRING = r'"(?:[^"\\]|\\.)*+"'
_BARE_COCO_ROW = re.compile(rf'\{{"image_id": (?:\d+|{_STRING}), "file_name": {_STRING}, "caption": {_STRING}\}},?')
_PARAGRAPHS_BY_DIGEST = re.compile(r'\{\s+"[0-9a-f]{64}": "')


def checksum(text: str) -> str:
    """Of the words alone. Programs change quotes, spaces, capitals and markup, and none of that is an edit."""
    words = regex.findall(r"\w+", plain_text(for_terminal(text.replace("\r\n", "\n"))).casefold())
    return f"{VERSION}-{_digest(' '.join(words))}"


def may_hold_drafts(columns: Iterable[str]) -> bool:
    return not {CHECKSUM_COLUMN, "paragraph"}.isdisjoint(map(column_key, columns))


def draft_keys(row: Mapping[str, object]) -> list[str]:
    """The keys of a draft and its checksum. With no checksum an edit cannot be seen, so a model's paragraph is one."""
    cells = {column_key(key): cell for key, cell in row.items()}
    if approves(cells.get(APPROVED_COLUMN)):
        return []
    if isinstance(written := cells.get(CHECKSUM_COLUMN), str) and (written := _known(written.strip())):
        keys = [key for key, cell in row.items() if isinstance(cell, str) and checksum(cell) == written]
        return keys and keys + [key for key in row if column_key(key) == CHECKSUM_COLUMN]
    is_answer = _MODEL_NAME.fullmatch(str(cells.get("model")).strip())
    is_scored = "references" in cells and "cider" in cells  # reports/predictions
    keys = [key for key, cell in row.items() if column_key(key) == "paragraph" or _RATED_SENTENCES.match(str(cell))]
    return keys if is_answer or is_scored else []


def is_unmarked_output(name: str, content: str) -> bool:
    """Files that only their layout gives away: COCO results without checksums, and a run's paragraphs.json."""
    if name.endswith("paragraphs.json") and _PARAGRAPHS_BY_DIGEST.match(content):
        return True
    if not content.startswith(('[\n{"image_id": ', '[\r\n{"image_id": ')):
        return False
    return all(map(_BARE_COCO_ROW.fullmatch, content.strip().splitlines()[1:-1]))


def only_drafts(name: str) -> NoTextsError:
    cause = f"{name} holds only drafts that paracap wrote, and a model's own texts are no references."
    return NoTextsError(f"{cause} {UNDETECTED_EDITS}", "Correct them, or add people's texts.")


def approves(cell: object) -> bool:
    return str(cell).strip().lower() in _YES


def log_draft(file: Path, text: str, model: str) -> None:
    """Note that `file` holds this draft. Call it before writing the file, so that a kill leaves none unmarked."""
    _append(file.with_name(LOG), [{"file": file.name, CHECKSUM_COLUMN: checksum(text), "model": model}])


def log_sheet(file: Path, content: Path, drafts: Iterable[Draft], model: str) -> None:
    """As `log_draft`, for a sheet that is about to be renamed from `content`. It may come back in any shape."""
    entries: list[Mapping[str, object]] = [
        {"item": names, CHECKSUM_COLUMN: checksum(text), "exact": _digest(text), "model": own or model, "spare": spare}
        for names, text, spare, own in sorted(drafts)
    ]
    for log in _logs_of(file):
        whole = [{"file": file.name, CHECKSUM_COLUMN: _file_checksum(content), "model": model}]
        _append(log, [*entries, *(whole if log.parent == file.parent.resolve() else [])])


def require_logs(file: Path) -> None:
    """Stop now, and not after an hour's work, if this sheet's drafts could not be logged."""
    for log in _logs_of(file):
        _append(log, [])
    DraftLogs(_logs_of(file))


def is_unedited_sheet(file: Path) -> bool:
    log = file.with_name(LOG)
    return file.is_file() and log.is_file() and file in DraftLogs([log]).files[_file_checksum(file)]


def logs_among(files: Iterable[str]) -> list[Path]:
    """Those that bear on a data set: its own, and that of the workspace that this process is in."""
    from paracap.core.workspace import Workspace  # `caption` should not wait for this import.

    logs = [Path(file) for file in files if basename(file) == LOG]
    with suppress(ParacapError):
        logs.append(Workspace.find().home / LOG)
    return list(dict.fromkeys(logs))


class DraftLogs:
    """What some logs say. A draft is known after a move within the data, or a new name."""

    def __init__(self, logs: Iterable[Path]) -> None:
        self.files: dict[str, list[Path]] = defaultdict(list)  # By checksum.
        # For each name of a catalogue's row, the digests of its drafts' very characters.
        self._items: dict[str, set[str]] = {}
        self.models: dict[Path, str] = {}  # The model that last drafted each file.
        self.item_models: dict[Names, str] = {}  # And each row's text, by its own name and by all of them.
        self._writers: dict[str, str] = {}  # The model that last wrote each checksum.
        self._item_writers: dict[tuple[str, str], str] = {}  # Likewise, for each name of a row.
        for log in filter(Path.exists, logs):
            for number, line in enumerate(log.read_bytes().splitlines(), 1):
                try:
                    if line.strip():
                        self._add(json.loads(line), log.parent)
                except (ValueError, LookupError, TypeError):
                    raise ParacapError(f"{log}, line {number}, is damaged.", "Delete that line.") from None

    def is_draft(self, file: Path, text: str) -> bool:
        # While the logged file is in place, the same words under another name are a person's, which the model learned.
        logged = self.files.get(checksum(text), []) if self.files else []
        return any(other.name == file.name or not other.exists() for other in logged)

    def file_model(self, text: str) -> str:
        """The model that wrote a text file's draft."""
        return self._writers[checksum(text)]

    @property
    def has_items(self) -> bool:
        return bool(self._items)

    def knows(self, names: Names) -> bool:
        return any(name in self._items for name in names)

    def is_items_draft(self, names: Names, text: str) -> bool:
        """The same words about another item are a person's, which the model learned."""
        return self.item_model(names, text) is not None

    def item_model(self, names: Names, text: str) -> str | None:
        """The model that wrote this text for this row, if one did."""
        written = checksum(text) if self.knows(names) else ""
        return next(
            (self._item_writers[name, written] for name in names if (name, written) in self._item_writers), None
        )

    def is_untouched(self, names: Names, cell: str) -> bool:
        """A draft with a new capital or a link is still no reference, but it holds a person's work."""
        return _digest(cell) in self._items.get(names[0], ())

    def _add(self, entry: Mapping[str, str], folder: Path) -> None:
        written = _known(entry[CHECKSUM_COLUMN])
        if "item" in entry:
            for name in (names := tuple(entry["item"])):
                self._items.setdefault(name, set())
                self._item_writers[name, written] = str(entry["model"])
            self._items[names[0]].add(entry["exact"])
            if not entry.get("spare"):
                self.item_models |= dict.fromkeys([names[:1], names], str(entry["model"]))
        else:
            self.files[written].append(file := folder / entry["file"])
            self.models[file] = self._writers[written] = str(entry["model"])


def _logs_of(sheet: Path) -> list[Path]:
    return logs_among([str(sheet.parent.resolve() / LOG)])


def _append(log: Path, entries: Iterable[Mapping[str, object]]) -> None:
    if log.is_symlink():
        raise OSError(f"{log} is a link")
    with log.open("a", encoding="utf-8") as lines:
        lines.write("".join(json.dumps(entry) + "\n" for entry in entries))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]


def _file_checksum(file: Path) -> str:
    return f"{VERSION}-{file_digest(file)[:16]}"


def column_key(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _known(written: str) -> str:
    if (version := re.match(r"d\d+(?=-)", written)) and version[0] != VERSION:
        raise ParacapError(f"The {CHECKSUM_COLUMN} {written:.40} is from a newer paracap.", "Upgrade paracap.")
    return written
