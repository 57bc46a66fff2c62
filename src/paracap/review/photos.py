"""An item's photos: previews for the page, and the originals for the log."""

import io
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.data.fetching import PhotoStore
from paracap.data.listing import ListedItem
from paracap.data.reviews import ItemKey, ReviewLog
from paracap.inference.inputs import MOST_PHOTOS

LONGEST_SIDE, QUALITY = 1600, 85
CACHED_PREVIEWS = 64


def keep_photos(item: ListedItem, key: ItemKey, store: PhotoStore, log: ReviewLog) -> tuple[str, ...]:
    """Have the log keep the readable ones, and return their names. Empty unless the first is the one in `key`."""
    main, *others = (readable_photo(item, number, store) for number in range(MOST_PHOTOS))
    if main is None:
        return ()
    names = tuple(dict.fromkeys(log.keep_photo(file) for file in (main, *others) if file))
    return names if names[0].startswith(key.digest) else ()


def readable_photo(item: ListedItem, number: int, store: PhotoStore) -> Path | None:
    """Its file, which is fetched if need be. None if there is no such photo, or it cannot be read."""
    store.fetch(photos := item.photos[:MOST_PHOTOS][number : number + 1])
    with suppress(UnreadablePhotoError, OSError):
        if photos and not photos[0].problem and preview(file := Path(photos[0].image)):
            return file
    return None


def preview(photo: Path) -> bytes:
    """A new JPEG, so the page gets no file's own bytes or tags. Raises UnreadablePhotoError or OSError."""
    return _encode(photo, photo.stat().st_mtime_ns)


@lru_cache(CACHED_PREVIEWS)
def _encode(photo: Path, _changed: int) -> bytes:
    image, file = open_photo(photo), io.BytesIO()
    image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    image.save(file, "JPEG", quality=QUALITY)
    return file.getvalue()
