"""A Parquet file, whose photos may be named in it or, as in a Hugging Face data set, held in it."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from paracap.core.errors import ParacapError
from paracap.data.limits import require_small
from paracap.data.readers.table import Table
from paracap.data.records import Embedded

SIGNATURE = b"PAR1"
# Few, since each row may hold a photo.
BATCH_ROWS = 256


def read(file: Path, name: str) -> Table:
    table = Table(name, "row", [])
    for number, row in enumerate(_rows(file), 1):
        table.header[:] = row
        table.rows.append((number, [_without_bytes(cell, file, column, number) for column, cell in row.items()]))
    return table


def embedded_photos(file: Path, column: str) -> Iterator[tuple[int, bytes]]:
    for number, row in enumerate(_rows(file, [column]), 1):
        if (content := _bytes_in(row[column])) is not None:
            yield number, content


def _rows(file: Path, columns: list[str] | None = None) -> Iterator[dict[str, Any]]:
    # Imported here because it takes a third of a second, which no other format should cost.
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            require_small(file, sum(group.total_byte_size for group in groups))
            for batch in parquet.iter_batches(BATCH_ROWS, columns=columns):
                yield from batch.to_pylist()
    except (pyarrow.ArrowException, OSError, ValueError) as error:
        raise ParacapError(f"{file.name} cannot be read as Parquet: {error}", "Copy or export it again.") from None


def _without_bytes(cell: Any, file: Path, column: str, number: int) -> Any:
    if _bytes_in(cell) is None:
        return cell
    path = photo.get("path") if isinstance(photo := _unlisted(cell), dict) else None
    return Embedded(file, column, number, PurePosixPath(str(path or f"{file.stem}-{number}")).name)


def _bytes_in(cell: Any) -> bytes | None:
    content = photo.get("bytes") if isinstance(photo := _unlisted(cell), dict) else photo
    return content if isinstance(content, bytes) else None


def _unlisted(cell: Any) -> Any:
    """A set of chats keeps each row's photo in a list."""
    return cell[0] if isinstance(cell, list) and len(cell) == 1 else cell
