"""Change cells of a delimited file, or values of JSON Lines."""

import codecs
import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.escape import reads_as_formula
from paracap.data.readers.formats import decode
from paracap.data.readers.table import BadCellError, Row, Table
from paracap.data.sheets.base import Change, splice

_MARKS = re.compile("\ufeff*")
_SPACES = re.compile(" *")
_JSON_SPACE = re.compile(r"[\s\ufeff]*")


class _TextFile:
    """Its text keeps any byte-order mark, so that it encodes to the very bytes that it came from."""

    line_end: str

    def __init__(self, file: Path, fallback: str | None) -> None:
        content, encoding = file.read_bytes(), decode(file, fallback)[1]
        if encoding in ("utf-16", "utf-32"):
            encoding += "-le" if content.startswith(codecs.BOM_LE) else "-be"
        elif fallback and content.isascii() and encoding == "utf-8" and "a".encode(fallback) == b"a":
            encoding = fallback  # Nothing in the file says otherwise.
        self.encoding = encoding.removesuffix("-sig")
        self._text = content.decode(self.encoding)
        if self._text.encode(self.encoding) != content:
            raise ParacapError(f"{file.name} would not stay the same in {encoding}.", "Save it as UTF-8.")
        self._line_starts = [0, *(found.end() for found in re.finditer(self.line_end, self._text))]

    def save(self, changes: Iterable[Change], file: Path) -> None:
        with file.open("w", encoding=self.encoding, newline="") as output:
            output.writelines(splice(self._text, (change[:3] for change in changes)))

    def _skip(self, pattern: re.Pattern[str], at: int) -> int:
        return found.end() if (found := pattern.match(self._text, at)) else at


class Delimited(_TextFile):
    line_end = r"\r\n?|\n"

    def changes(self, table: Table, row: Row, texts: Mapping[int, str]) -> list[Change]:
        spans = self._spans(row, separator := table.layout.separator)
        changes = [
            Change(start, end, self._cell(texts[column], separator, was_quoted=self._text.endswith('"', start, end)))
            for column, (start, end) in enumerate(spans)
            if column in texts
        ]
        lacking = (self._cell(texts.get(column, ""), separator) for column in range(len(spans), max(texts) + 1))
        return [*changes, Change(spans[-1][1], spans[-1][1], "".join(separator + cell for cell in lacking))]

    def _spans(self, row: Row, separator: str) -> list[tuple[int, int]]:
        """Each cell that the reader gave is looked for where it should be, so the two cannot disagree unnoticed."""
        number, cells = row
        start, spans = self._skip(_MARKS, self._line_starts[number - 1]), []
        for cell in cells:
            at = self._skip(_SPACES, start)
            written = _quoted(cell) if self._text.startswith(_quoted(cell), at) else cell
            end = self._skip(_SPACES, at + len(written))
            if not self._text.startswith(written, at) or self._text[end : end + 1] not in f"{separator}\r\n":
                raise BadCellError("its cells cannot be told apart (save the file again from a spreadsheet)")
            spans.append((start, end))
            start = end + 1
        return spans

    def _cell(self, text: str, separator: str, was_quoted: bool = False) -> str:
        for character in dict.fromkeys(text):
            if character.encode(self.encoding, "replace").decode(self.encoding) != character:
                raise BadCellError(f"{self.encoding} has no {character!r} for its text (save the file as UTF-8)")
        text = f"'{text}" if reads_as_formula(text) else text
        return _quoted(text) if was_quoted or not set(text).isdisjoint(f'{separator}"\r\n') else text


class JsonLines(_TextFile):
    line_end = r"\n"

    def __init__(self, file: Path, fallback: str | None) -> None:
        super().__init__(file, fallback)
        self._escapes = self._text.isascii() or not self.encoding.startswith("utf")
        self._parse = json.JSONDecoder(strict=False).raw_decode
        self._usual = cache(self._first_member)

    def changes(self, table: Table, row: Row, texts: Mapping[int, str]) -> list[Change]:
        members, changes = self._members(row[0]), []
        last = max(end for _, end in members.values())
        for column, text in texts.items():
            name = table.header[column].strip().lower()
            key, opening = self._usual(name)
            if "{" in opening:
                raise BadCellError(f"its {name} should be an object, and not a text")
            value = json.dumps([text] if opening else text, ensure_ascii=self._escapes)
            changes.append(
                Change(*members[name], value) if name in members else Change(last, last, f", {key}: {value}")
            )
        return changes

    def _members(self, line: int) -> dict[str, tuple[int, int]]:
        """Where each value of the line's object is, under the reader's name for it."""
        at, members = self._skip(_JSON_SPACE, self._line_starts[line - 1]), {}
        while self._text.startswith(("{", ","), at):
            key, at = self._parse(self._text, self._skip(_JSON_SPACE, at + 1))
            start = self._skip(_JSON_SPACE, self._skip(_JSON_SPACE, at) + 1)
            members[key.strip().lower()] = start, (end := self._parse(self._text, start)[1])
            at = self._skip(_JSON_SPACE, end)
        if not members:
            raise BadCellError("it shares its line with another object")
        return members

    def _first_member(self, name: str) -> tuple[str, str]:
        """How the file spells a key, and the brackets that its first value opens with."""
        key = json.dumps(name, ensure_ascii=self._escapes)
        found = re.search(rf"(?i)({re.escape(key)})\s*:\s*+(?!null)([\[{{\s]*)", self._text)
        return (found[1], found[2]) if found else (key, "")


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'
