"""Know a draft: a text that paracap wrote and nobody has edited. It is never a reference.

The evidence travels with the texts, so that a data set reads the same on any machine. It is a checksum of the text as
it was written: in the text's own row, or in a log in its folder where the file has no room for one.
"""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import regex

from paracap.core.errors import ParacapError
from paracap.core.escape import for_terminal
from paracap.data.markup import plain_text
from paracap.data.records import NoTextsError

CHECKSUM_COLUMN = "draft_checksum"
LOG = "paracap-drafts.jsonl"
# A checksum starts with its format's version, which also keeps a spreadsheet from taking it for a number.
VERSION = "d1"
UNDETECTED_EDITS = (
    f"In a file with no {CHECKSUM_COLUMN}, an edit cannot be seen: "
    "clear each corrected row's model, or copy those rows to a table with the columns image and caption."
)

_MODEL_NAME = re.compile(r"[^/]+/[0-9]+|bundle/[0-9a-f]{12}")
_RATED_SENTENCES = re.compile(r"\[\{.text.: .*.support.: ")  # Of `caption --json`, once saved as a table.
_STRING = r'"(?:[^"\\]|\\.)*+"'
_BARE_COCO_ROW = re.compile(rf'\{{"image_id": (?:\d+|{_STRING}), "file_name": {_STRING}, "caption": {_STRING}\}},?')
_PARAGRAPHS_BY_DIGEST = re.compile(r'\{\s+"[0-9a-f]{64}": "')


def checksum(text: str) -> str:
    """Of the words alone. Programs change quotes, spaces, capitals and markup, and none of that is an edit."""
    words = regex.findall(r"\w+", plain_text(for_terminal(text.replace("\r\n", "\n"))).casefold())
    return f"{VERSION}-{hashlib.sha256(' '.join(words).encode()).hexdigest()[:16]}"


def may_hold_drafts(columns: Iterable[str]) -> bool:
    return not {CHECKSUM_COLUMN, "paragraph"}.isdisjoint(map(_column, columns))


def draft_keys(row: Mapping[str, object]) -> list[str]:
    """The keys of a draft and its checksum. With no checksum an edit cannot be seen, so a model's paragraph is one."""
    cells = {_column(key): cell for key, cell in row.items()}
    if isinstance(written := cells.get(CHECKSUM_COLUMN), str) and (written := _known(written.strip())):
        keys = [key for key, cell in row.items() if isinstance(cell, str) and checksum(cell) == written]
        return keys and keys + [key for key in row if _column(key) == CHECKSUM_COLUMN]
    is_answer = _MODEL_NAME.fullmatch(str(cells.get("model")).strip())
    is_scored = "references" in cells and "cider" in cells  # reports/predictions
    keys = [key for key, cell in row.items() if _column(key) == "paragraph" or _RATED_SENTENCES.match(str(cell))]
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


def log_draft(file: Path, text: str, model: str) -> None:
    """Note that `file` holds this draft. Call it before writing the file, so that a kill leaves none unmarked."""
    if (log := file.with_name(LOG)).is_symlink():
        raise OSError(f"{log} is a link")
    line = json.dumps({"file": file.name, CHECKSUM_COLUMN: checksum(text), "model": model})
    with log.open("a", encoding="utf-8") as lines:
        lines.write(line + "\n")


class DraftLogs:
    """What the logs among a data set's files say. A draft is known after a move within the data, or a new name."""

    def __init__(self, logs: Iterable[Path]) -> None:
        self._files: dict[str, list[Path]] = defaultdict(list)
        self.models: dict[Path, str] = {}  # The model that last drafted each file.
        for log in logs:
            for number, line in enumerate(log.read_bytes().splitlines(), 1):
                try:
                    if line.strip():
                        entry = json.loads(line)
                        self._files[_known(entry[CHECKSUM_COLUMN])].append(file := log.parent / entry["file"])
                        self.models[file] = str(entry["model"])
                except (ValueError, LookupError, TypeError):
                    raise ParacapError(f"{log}, line {number}, is damaged.", "Delete that line.") from None

    def is_draft(self, file: Path, text: str) -> bool:
        # While the logged file is in place, the same words under another name are a person's, which the model learned.
        logged = self._files.get(checksum(text), []) if self._files else []
        return any(other.name == file.name or not other.exists() for other in logged)


def _column(name: str) -> str:
    return name.strip().lower().replace(" ", "_")


def _known(written: str) -> str:
    if (version := re.match(r"d\d+(?=-)", written)) and version[0] != VERSION:
        raise ParacapError(f"The {CHECKSUM_COLUMN} {written:.40} is from a newer paracap.", "Upgrade paracap.")
    return written
