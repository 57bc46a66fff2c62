"""Make Label Studio's tasks of the waiting items."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field

from paracap.core.errors import ParacapError
from paracap.data.drafts import CHECKSUM_COLUMN, checksum
from paracap.data.fetching import PhotoStore
from paracap.data.listing import ListedItem
from paracap.data.names import url_path
from paracap.data.readers.label_studio import BOX, METADATA, REJECT
from paracap.data.records import Record
from paracap.data.reviews import ItemKey, ReviewLog
from paracap.data.reviews.matching import current_decisions, item_key
from paracap.inference.inputs import MOST_PHOTOS
from paracap.review.drafter import Drafter
from paracap.review.order import interleave, uniform_hash
from paracap.review.source import is_waiting

TASKS_FORMAT = 1
# Header and Table show a value as text, where HyperText would run it.
CONFIG = f"""<View>
  <Header value="$item"/>
  <Image name="image" valueList="$images" maxHeight="60vh"/>
  <TextArea name="{BOX}" toName="image" rows="6" editable="true" maxSubmissions="1"/>
  <Choices name="verdict" toName="image" choice="multiple">
    <Choice value="{REJECT}"/>
  </Choices>
  <Table name="fields" value="$fields"/>
</View>"""


class DraftMetadata(BaseModel):
    """What a task's data says of its draft, since an export gives only the ids of predictions."""

    format: int = Field(TASKS_FORMAT, le=TASKS_FORMAT)
    item: str
    photo: str  # The SHA-256 of its main photo.
    is_alt: bool = False
    model: str
    draft: str
    draw: float | None = None  # For an item of the sample, which is in the order of these.
    after: ItemKey | None = None  # And the one before it there.


def in_review_order(
    items: Sequence[ListedItem], log: ReviewLog, store: PhotoStore, drafter: Drafter
) -> list[ListedItem]:
    """Those that wait, once `drafter` has scored them all."""
    decisions = current_decisions(items, log, store)

    def waiting(among: Iterable[ListedItem]) -> list[ListedItem]:
        return [item for item in among if is_waiting(item, decisions.get(item), log, drafter)]

    drafter.load()
    drafter.add(waiting(items), decisions)
    drafter.work()
    ordered = list(interleave((item for item in drafter.sample if item in drafter.scored), waiting(drafter.ranked())))
    store.fetch(photo for item in ordered for photo in _photos(item) if not url_path(photo.written_as))  # In cells.
    store.fetch(item.photos[0] for item in ordered)
    return ordered


def local_photos(items: Iterable[ListedItem]) -> list[Path]:
    return [Path(photo.image) for item in items for photo in _photos(item) if not url_path(photo.written_as)]


def storage_folder(photos: Sequence[Path], root: Path | None) -> tuple[Path, Path]:
    """Label Studio's document root, and the folder for its local storage, which it wants strictly inside that."""
    folder = Path(os.path.commonpath([photo.parent for photo in photos]))
    if (root := Path(os.path.normpath((root or folder.parent).absolute()))) not in folder.parents:
        cause = f"Label Studio could not show the photos in {folder}, which is not a folder inside {root}."
        raise ParacapError(cause, "Move them, or correct --document-root.")
    return root, folder


def make_tasks(
    items: Iterable[ListedItem], store: PhotoStore, drafter: Drafter, root: Path | None
) -> Iterator[dict[str, Any]]:
    """`root` is the document root, if any photo is a local file."""
    last_sampled = None
    for item in items:
        try:
            key = item_key(item, store)
        except OSError as error:
            drafter.leave_out(item, f"its photo cannot be had: {error.strerror or error}")
            continue
        scored, model = drafter.scored[item], item.model or drafter.model
        metadata = DraftMetadata(item=item.name, photo=key.digest, is_alt=key.is_alt, model=model, draft=scored.draft)
        if item in drafter.sample:
            metadata.draw, metadata.after, last_sampled = uniform_hash(item.label), last_sampled, key
        data = {
            "item": item.label,
            "images": [_address(photo, root) for photo in _photos(item)],
            "fields": dict(item.fields),
            CHECKSUM_COLUMN: checksum(scored.draft),  # So that even a CSV export is known to hold drafts.
            METADATA: metadata.model_dump(),
        }
        result = {"type": "textarea", "from_name": BOX, "to_name": "image", "value": {"text": [scored.draft]}}
        yield {"data": data, "predictions": [{"model_version": model, "score": scored.confidence, "result": [result]}]}


def _photos(item: ListedItem) -> list[Record]:
    return [photo for photo in item.photos[:MOST_PHOTOS] if not photo.problem]


def _address(photo: Record, root: Path | None) -> str:
    if url_path(photo.written_as):
        return photo.written_as
    return "/data/local-files/?d=" + quote(os.fsencode(Path(os.path.relpath(photo.image, root)).as_posix()))
