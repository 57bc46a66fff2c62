"""Decode a file, and tell its format by what is in it, since exports are often misnamed."""

import json
import re
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.data import drafts
from paracap.data.limits import require_small
from paracap.data.readers import delimited, json_file, parquet, workbook
from paracap.data.readers.columns import Rules
from paracap.data.readers.table import Table

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".json", ".jsonl", ".jsonlines", ".ndjson")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".token")

# Files that were joined end to end have a byte-order mark where each began.
_INNER_MARKS = re.compile(r"(?<![^\r\n])\ufeff+")


def read_tables(file: Path, name: str, rules: Rules) -> list[Table]:
    """`name` is what messages call the file."""
    require_small(file, file.stat().st_size)
    if (signature := _start_of(file)[:4]) in workbook.SIGNATURES:
        return workbook.read(file, name, rules)
    if signature == parquet.SIGNATURE:
        return [parquet.read(file, name)]
    text = read_text(file, rules.settings.encoding)
    if not rules.keep_drafts and drafts.is_unmarked_output(name, text):
        raise drafts.only_drafts(name)
    if is_json(file):
        return json_file.tables(name, list(json_file.parse(name, text)), rules)
    return [delimited.read(name, text, rules)]


def is_json(file: Path) -> bool:
    if file.suffix.lower() in (*JSON_SUFFIXES, *DELIMITED_SUFFIXES):
        return file.suffix.lower() in JSON_SUFFIXES
    start = _start_of(file)
    return start.decode(_encodings(start)[0], "ignore").lstrip().startswith(("[", "{"))


def starts_like_table(file: Path, rules: Rules) -> bool:
    """For a .txt file. A readme in an odd encoding is no reason to stop."""
    start = _start_of(file)
    texts = (start.decode(encoding, "ignore") for encoding in _encodings(start, rules.settings.encoding))
    return any(text.lstrip().startswith(('{"', "[{")) or delimited.is_table(text, rules) for text in texts)


def read_text(file: Path, fallback: str | None = None) -> str:
    text, _ = decode(file, fallback)
    return _INNER_MARKS.sub("", text) if "\ufeff" in text else text


def decode(file: Path, fallback: str | None) -> tuple[str, str]:
    """A file's text and its encoding.

    `fallback` is for a file that is not Unicode. It is never guessed: a wrong guess would teach garbled words.
    """
    try:
        require_small(file, file.stat().st_size)
        content = file.read_bytes()
    except OSError as error:
        raise ParacapError(f"{file} cannot be read: {error.strerror}.", "Check its permissions.") from None
    for encoding in _encodings(content, fallback):
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            line, problem = content.count(b"\n", 0, error.start) + 1, "is not"
            continue
        if "\0" not in text:
            return text, encoding
        line, problem = text.count("\n", 0, text.index("\0")) + 1, "holds a NUL character, so it is damaged or is not"
    raise ParacapError(
        f"{file.name}, line {line}, {problem} {encoding.upper()} text.",
        "Save the file as UTF-8 (in Excel: CSV UTF-8), or name its encoding as in --set data.encoding=cp1252.",
    )


def _encodings(content: bytes, fallback: str | None = None) -> list[str]:
    # The json module's function tells UTF-8, UTF-16 and UTF-32 apart in any text, by its first bytes.
    return [json.detect_encoding(content), *filter(None, [fallback])]


def _start_of(file: Path) -> bytes:
    with file.open("rb") as content:
        return content.read(10_000)
