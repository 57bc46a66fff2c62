"""Tell a file's format by what is in it, since exports are often misnamed."""

from contextlib import suppress
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.limits import require_small
from paracap.data.readers import delimited, json_file, parquet, token_file, workbook
from paracap.data.readers.table import NoTextsError, Table

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab")
JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
TABLE_SUFFIXES = (*DELIMITED_SUFFIXES, *JSON_SUFFIXES, ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet", ".token")


def read_tables(file: Path, name: str, settings: DataSettings, keep_drafts: bool) -> list[Table]:
    """`name` is what messages call the file."""
    require_small(file, file.stat().st_size)
    with file.open("rb") as content:
        signature = content.read(4)
    if signature in workbook.SIGNATURES:
        return workbook.read(file, name, settings)
    if signature == parquet.SIGNATURE:
        return [parquet.read(file, name)]
    text, suffix = delimited.read_text(file, settings.encoding), file.suffix.lower()
    if not keep_drafts and drafts.is_unmarked_output(name, text):
        raise drafts.only_drafts(name)
    if suffix in JSON_SUFFIXES or (suffix not in DELIMITED_SUFFIXES and text.lstrip()[:1] in ("[", "{")):
        return json_file.read(name, text, settings)
    try:
        return [delimited.read(name, text, settings)]
    except NoTextsError:
        if token_file.recognise(text):
            return [token_file.read(name, text)]
        raise


def holds_texts(file: Path, settings: DataSettings) -> bool:
    """Whether a .txt file starts like a table. A readme in an odd encoding is no reason to stop."""
    with file.open("rb") as content:
        # Enough of ASCII survives this in any encoding to show a header.
        top = content.read(10_000).decode("ascii", errors="ignore").replace("\0", "")
    if settings.image_column or settings.text_column:  # Their names may not be ASCII.
        with suppress(ParacapError):
            top = delimited.read_text(file, settings.encoding)[:10_000]
    return top.lstrip().startswith(('{"', "[{")) or token_file.recognise(top) or delimited.has_header(top, settings)
