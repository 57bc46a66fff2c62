"""Draft and score the waiting items in the background, and keep that work on the disk for the next start."""

import json
import logging
import threading
import time
from collections import deque
from collections.abc import Collection, Container, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, value_digest
from paracap.core.images import UnreadablePhotoError
from paracap.core.items import SIMILAR_TEXT
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.data.fetching import PhotoStore
from paracap.data.item_tables import photo_problems
from paracap.data.listing import ListedItem
from paracap.data.markup import plain_text
from paracap.data.names import url_path
from paracap.data.records import Issue, Record
from paracap.data.reviews import ReviewLog
from paracap.data.reviews.sheet import described_by_reviewers
from paracap.data.similar import Described, similar_texts
from paracap.inference.captioner import Captioner, Read
from paracap.inference.inputs import ItemInput
from paracap.review.order import interleave, least_confident_first, sample_of, shuffled
from paracap.review.scoring import ScoredDraft, score_drafts

log = logging.getLogger(__name__)

CACHE_FORMAT = 2
BATCH_SECONDS = 1.0  # A reviewer who opens an item waits for the batch in hand.
MAX_BATCH = 64
RANKING_SHARE = 0.1  # Of the thread's time, since ranking takes longer as more items are scored.
SIMILAR_BATCH = 2000  # Each search for similar texts indexes all the described items anew.


class Drafter:
    """`with drafter:` runs its thread. Other threads may read `sample`, `scored`, `unusable` and `failure`."""

    def __init__(
        self, captioner: Captioner, items: Sequence[ListedItem], store: PhotoStore, workspace: Workspace
    ) -> None:
        self.model = captioner.name
        self.sample: dict[ListedItem, None] = {}  # In its order.
        self.scored: dict[ListedItem, ScoredDraft] = {}
        self.unusable: dict[ListedItem, str] = {}  # Each with why.
        self.failure = ""  # Why the thread has stopped.
        self._captioner, self._store = captioner, store
        self._reviews, self._described = ReviewLog(workspace), [item for item in items if item.texts]
        self._kinds = {item.is_alt for item in items}
        self._similar: dict[ListedItem, str] = {}
        model = value_digest(captioner.manifest.model_dump(mode="json"))[:16]
        self._file = workspace.review_cache / f"drafts-{CACHE_FORMAT}-{model}.jsonl"
        self._saved: dict[str, ScoredDraft] = {}
        self._queue = deque[ListedItem]()
        self._ranked: list[ListedItem] = []
        self._rankable: dict[ListedItem, ScoredDraft] = {}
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

    def add(self, items: Collection[ListedItem], decided: Container[ListedItem]) -> None:
        """They are scored in random order, and the sample as fast as it is served."""
        self.sample = dict.fromkeys(sample_of(items, decided))
        self._queue += interleave(self.sample, shuffled(item for item in items if item not in self.sample))
        self._wake.set()

    def prioritize(self, item: ListedItem) -> None:
        """A reviewer is waiting for it."""
        self._queue.appendleft(item)
        self._wake.set()

    def ranked(self) -> Iterator[ListedItem]:
        """Those scored so far, the most in need of a person first. The sample's are never among them."""
        return iter(self._ranked)

    def leave_out(self, item: ListedItem, problem: str) -> None:
        self.unusable[item] = problem
        note(f"Left out: {Issue(item.origin, problem)}")

    def work(self) -> None:
        """Until the queue is empty."""
        size, self._is_working = 1, True
        while self._queue and not self._is_stopped:
            started, batch = time.monotonic(), list[ListedItem]()
            # Saved drafts cost next to nothing, so they are not counted.
            while self._queue and len(batch) < size and time.monotonic() < started + BATCH_SECONDS:
                item = self._queue.popleft()
                if item in self.scored or item in self.unusable:
                    continue
                if saved := self._saved.pop(self._key(item), None):
                    self._keep(item, saved)
                else:
                    batch.append(item)
            self._score(batch)
            if not self._queue or time.monotonic() > self._next_ranking:
                self._rank()
            is_quick = time.monotonic() < started + BATCH_SECONDS
            size = min(2 * size, MAX_BATCH) if is_quick else max(size // 2, 1)
        self._is_working = False

    def load(self) -> None:
        """Read what earlier starts have saved."""
        for line in self._file.read_bytes().splitlines() if self._file.exists() else ():
            with suppress(ValueError, TypeError):  # A kill or a full disk may have cut it short.
                key, _, *values = json.loads(line)
                self._saved[key] = ScoredDraft(*values)

    def _run(self) -> None:
        try:
            self.load()
            while self._wake.wait() and not self._is_stopped:
                self._wake.clear()
                self.work()
        except Exception as error:
            log.exception("The model has stopped drafting.")
            self.failure = f"The model has stopped drafting: {error} Start `paracap review` again."

    def _score(self, batch: list[ListedItem]) -> None:
        most = self._captioner.manifest.photos
        self._store.fetch(photo for item in batch for photo in item.photos[:most])
        self._find_similar_texts(batch)
        if not (reads := {item: read for item in batch if (read := self._read(item))}):
            return
        encoded = self._captioner.encode(list(reads.values()))
        drafts = score_drafts(self._captioner, encoded, [item.draft for item in reads])
        for item, draft in zip(reads, drafts, strict=True):
            self._keep(item, draft)
        # Reviewing goes on without it, and a save will say that the disk is full.
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a", encoding="utf-8") as lines:
                for item in reads:
                    digest = file_digest(Path(item.photos[0].image))  # Erasing finds the line by it.
                    lines.write("\n" + json.dumps([self._key(item), digest, *self.scored[item]]))

    def _read(self, item: ListedItem) -> Read | None:
        """An item is known by its main photo, so it can do without any but that."""
        captioner = self._captioner
        fields = captioner.known({**item.fields, SIMILAR_TEXT: self._similar.pop(item, "")})
        while not item.photos[0].problem:
            photos = {it.image: it for it in item.photos[: captioner.manifest.photos] if not it.problem}
            try:
                return captioner.read(ItemInput(list(photos), fields))
            except UnreadablePhotoError as error:
                photos[error.args[0]].problem = f"cannot be read: {error.reason}"
            except ParacapError as error:
                self.leave_out(item, error.cause)
                return None
        self.leave_out(item, photo_problems(item.photos[:1]))
        return None

    def _find_similar_texts(self, batch: list[ListedItem]) -> None:
        if SIMILAR_TEXT in self._captioner.fields and any(item not in self._similar for item in batch):
            items = [*batch, *islice(self._queue.copy(), SIMILAR_BATCH)]
            texts = similar_texts([(self._captioner.known(item.fields), "") for item in items], self._examples())
            self._similar = {item: plain_text(text or "") for item, text in zip(items, texts, strict=True)}

    def _examples(self) -> list[Described]:
        """People's texts and reviewed ones. The log is read anew, so that no undone or erased text is among them."""
        captioner, decisions = self._captioner, [it for it in self._reviews.decisions() if it.is_alt in self._kinds]
        replaced = {(it.item, text) for it in decisions if it.text for text in (it.draft, it.text)}
        unreviewed = (item for item in self._described if (item.name, item.texts[0]) not in replaced)
        written = [Described(captioner.known(item.fields), item.texts[0], group=item.texts[0]) for item in unreviewed]
        return written + described_by_reviewers(decisions, captioner.fields)

    def _keep(self, item: ListedItem, draft: ScoredDraft) -> None:
        self.scored[item] = draft
        if item not in self.sample:
            self._rankable[item] = draft

    def _rank(self) -> None:
        started, items, drafts = time.monotonic(), list(self._rankable), self._rankable.values()
        order = least_confident_first([it.confidence for it in drafts], [it.familiarity for it in drafts])
        self._ranked = [items[at] for at in order.tolist()]
        self._next_ranking = started + (time.monotonic() - started) / RANKING_SHARE

    def _key(self, item: ListedItem) -> str:
        photos = [_photo_version(photo) for photo in item.photos[: self._captioner.manifest.photos]]
        return value_digest([photos, item.fields, item.draft])[:24]


def _photo_version(photo: Record) -> object:
    """What changes when the photo does, since a start should neither hash nor fetch them all."""
    if url_path(photo.written_as):
        return photo.written_as
    with suppress(OSError):
        stat = Path(photo.image).stat()
        return photo.image, stat.st_size, stat.st_mtime_ns
    return None
