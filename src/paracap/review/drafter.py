"""Have the model rate the waiting items in the background, and keep its work on the disk for the next start."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.files import value_digest
from paracap.core.images import UnreadablePhotoError
from paracap.core.items import SIMILAR_TEXT
from paracap.core.progress import note
from paracap.data.fetching import PhotoStore
from paracap.data.item_tables import photo_problems
from paracap.data.listing import ListedItem
from paracap.data.names import url_path
from paracap.data.records import Issue, Record
from paracap.data.similar import Described, similar_texts
from paracap.inference.captioner import Captioner, Read
from paracap.inference.inputs import ItemInput
from paracap.review.order import is_sample_due, is_sampled, least_sure_first, lot
from paracap.review.rating import Rating, rate

log = logging.getLogger(__name__)

RATINGS_FORMAT = 1
BATCH_SECONDS = 1.0  # A reviewer who opens an item waits for the batch in hand.
MOST_AT_ONCE = 64
RANKING_SHARE = 0.1  # Of the thread's time, since ranking takes longer as more items are rated.
SIMILAR_BATCH = 2000  # Each search for similar texts indexes all the described items anew.


class Drafter:
    """`with drafter:` runs its thread. Other threads may read `ratings`, `unusable` and `failure`."""

    def __init__(self, captioner: Captioner, items: Sequence[ListedItem], store: PhotoStore, folder: Path) -> None:
        self.model = captioner.name
        self.ratings: dict[ListedItem, Rating] = {}
        self.unusable: dict[ListedItem, str] = {}  # Each with why.
        self.failure = ""  # Why the thread has stopped.
        self._captioner, self._store = captioner, store
        self._described = [Described(captioner.known(it.fields), it.texts[0], it.texts[0]) for it in items if it.texts]
        self._similar: dict[ListedItem, str | None] = {}
        model = value_digest(captioner.manifest.model_dump(mode="json"))[:16]
        self._file = folder / f"ratings-{RATINGS_FORMAT}-{model}.jsonl"
        self._saved: dict[str, Rating] = {}
        self._queue = deque[ListedItem]()
        self._ranked: list[ListedItem] = []
        self._rankable: dict[ListedItem, Rating] = {}
        self._next_ranking, self._is_working = 0.0, False
        self._wake, self._is_stopped = threading.Event(), False
        self._thread = threading.Thread(target=self._run, name="paracap-drafter", daemon=True)

    def __enter__(self) -> None:
        self._thread.start()

    def __exit__(self, *_: object) -> None:
        self._is_stopped = True
        self._wake.set()

    @property
    def is_busy(self) -> bool:
        return not self.failure and (bool(self._queue) or self._is_working)

    def add(self, items: Iterable[ListedItem]) -> None:
        """They are rated in random order, and the sample as fast as it is served."""
        drawn = sorted(items, key=lambda item: lot(item.name))
        sample, others = (deque(it for it in drawn if is_sampled(it.name) == side) for side in (True, False))
        taken = 0
        for turn in range(len(drawn)):
            is_sample = bool(sample) and (is_sample_due(taken, turn - taken) or not others)
            self._queue.append((sample if is_sample else others).popleft())
            taken += is_sample
        self._wake.set()

    def rush(self, item: ListedItem) -> None:
        self._queue.appendleft(item)
        self._wake.set()

    def ranked(self) -> Iterator[ListedItem]:
        """Those rated so far, the most in need of a person first. The sample's are never among them."""
        return iter(self._ranked)

    def set_aside(self, item: ListedItem, problem: str) -> None:
        self.unusable[item] = problem
        note(f"Left out: {Issue(item.origin, problem)}")

    def work(self) -> None:
        """Until the queue is empty."""
        size, self._is_working = 1, True
        while self._queue and not self._is_stopped:
            started, batch = time.monotonic(), list[ListedItem]()
            # Saved ratings cost next to nothing, so they are not counted.
            while self._queue and len(batch) < size and time.monotonic() < started + BATCH_SECONDS:
                item = self._queue.popleft()
                if item in self.ratings or item in self.unusable:
                    continue
                if saved := self._saved.pop(self._key(item), None):
                    self._keep(item, saved)
                else:
                    batch.append(item)
            self._rate(batch)
            if not self._queue or time.monotonic() > self._next_ranking:
                self._rank()
            is_quick = time.monotonic() < started + BATCH_SECONDS
            size = min(2 * size, MOST_AT_ONCE) if is_quick else max(size // 2, 1)
        self._is_working = False

    def load(self) -> None:
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with suppress(ValueError, TypeError):  # A kill or a full disk may have cut it short.
                key, *rating = json.loads(line)
                self._saved[key] = Rating(*rating)

    def _run(self) -> None:
        try:
            self.load()
            while self._wake.wait() and not self._is_stopped:
                self._wake.clear()
                self.work()
        except Exception as error:
            log.exception("The model has stopped drafting.")
            self.failure = f"The model has stopped drafting: {error} Start `paracap review` again."

    def _rate(self, batch: list[ListedItem]) -> None:
        most = self._captioner.manifest.photos
        self._store.fetch(photo for item in batch for photo in item.photos[:most])
        self._find_similar_texts(batch)
        if not (reads := {item: read for item in batch if (read := self._read(item))}):
            return
        ratings = rate(self._captioner, self._captioner.encode(list(reads.values())), [item.draft for item in reads])
        for item, rating in zip(reads, ratings, strict=True):
            self._keep(item, rating)
        # Reviewing goes on without it, and a save will say that the disk is full.
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="utf-8") as lines:
                lines.writelines("\n" + json.dumps([self._key(item), *self.ratings[item]]) for item in reads)

    def _read(self, item: ListedItem) -> Read | None:
        """An item is known by its main photo, so it can do without any but that."""
        captioner, similar = self._captioner, self._similar.pop(item, None)
        fields = captioner.known({**item.fields, SIMILAR_TEXT: similar or ""})
        while not item.photos[0].problem:
            photos = {it.image: it for it in item.photos[: captioner.manifest.photos] if not it.problem}
            try:
                return captioner.read(ItemInput(list(photos), fields))
            except UnreadablePhotoError as error:
                photos[error.args[0]].problem = f"cannot be read: {error.reason}"
            except ParacapError as error:
                self.set_aside(item, error.cause)
                return None
        self.set_aside(item, photo_problems(item.photos[:1]))
        return None

    def _find_similar_texts(self, batch: list[ListedItem]) -> None:
        if SIMILAR_TEXT in self._captioner.fields and any(item not in self._similar for item in batch):
            items = [*batch, *islice(self._queue.copy(), SIMILAR_BATCH)]
            texts = similar_texts([(self._captioner.known(item.fields), "") for item in items], self._described)
            self._similar = dict(zip(items, texts, strict=True))

    def _keep(self, item: ListedItem, rating: Rating) -> None:
        self.ratings[item] = rating
        if not is_sampled(item.name):
            self._rankable[item] = rating

    def _rank(self) -> None:
        started, items, ratings = time.monotonic(), list(self._rankable), self._rankable.values()
        order = least_sure_first([it.sureness for it in ratings], [it.familiarity for it in ratings])
        self._ranked = [items[at] for at in order.tolist()]
        self._next_ranking = started + (time.monotonic() - started) / RANKING_SHARE

    def _key(self, item: ListedItem) -> str:
        photos = [_stamp(photo) for photo in item.photos[: self._captioner.manifest.photos]]
        return value_digest([photos, item.fields, item.draft])[:24]


def _stamp(photo: Record) -> object:
    """What changes when the photo does, since a start should neither hash nor fetch them all."""
    if url_path(photo.written_as):
        return photo.written_as
    with suppress(OSError):
        stat = Path(photo.image).stat()
        return photo.image, stat.st_size, stat.st_mtime_ns
    return None
