"""Photos for the page. They are encoded anew, so it gets no file's own bytes or tags, and can show any format."""

import io
from functools import lru_cache
from pathlib import Path

from paracap.core.images import open_photo

LONGEST_SIDE, QUALITY = 1600, 85
KEPT = 64


def preview(photo: Path) -> bytes:
    """A JPEG. Raises UnreadablePhotoError or OSError."""
    return _encode(photo, photo.stat().st_mtime_ns)


@lru_cache(KEPT)
def _encode(photo: Path, _changed: int) -> bytes:
    image, file = open_photo(photo), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
