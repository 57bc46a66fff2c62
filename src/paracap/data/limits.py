"""What is refused at once, because it would exhaust memory or time. A photo's limits are in `paracap.core.images`."""

from pathlib import Path

from paracap.core.errors import ParacapError

MAX_FILE_BYTES = 2 * 10**9
MAX_TEXT_CHARACTERS = 20_000
# A shop's HTML may be far longer than the text in it.
MAX_CELL_CHARACTERS = 1_000_000
MAX_NESTING = 50


def require_small(file: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ParacapError(
            f"{file.name} holds {size / 1e9:.1f} GB, and the limit for a file of texts is {MAX_FILE_BYTES / 1e9:g} GB.",
            "Split it into several files in one folder, or move it out of the data if it holds no texts.",
        )
