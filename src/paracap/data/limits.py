"""What is refused at once, because it would exhaust memory or time. A photo's limits are in `paracap.core.images`."""

import re
from collections.abc import Iterable
from pathlib import Path

from paracap.core.errors import ParacapError

MAX_FILE_BYTES = 2 * 10**9
MAX_TEXT_CHARACTERS = 20_000
# A shop's HTML may be far longer than the text in it.
MAX_CELL_CHARACTERS = 1_000_000
MAX_NESTING = 50

_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")


def require_small(file: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise ParacapError(
            f"{file.name} holds {size / 1e9:.1f} GB, and the limit for a file of texts is {MAX_FILE_BYTES / 1e9:g} GB.",
            "Split it into several files in one folder, or move it out of the data if it holds no texts.",
        )


def text_problem(values: Iterable[tuple[str, str | None]]) -> str:
    """Why one of these named values cannot be stored. Blank if all can."""
    for name, value in values:
        if value and len(value) > MAX_TEXT_CHARACTERS:
            return f"its {name} has {len(value):,} characters, and the limit is {MAX_TEXT_CHARACTERS:,}"
        if value and not value.isascii() and _LONE_SURROGATE.search(value):
            return f"its {name} has a character that is not valid Unicode"
    return ""
