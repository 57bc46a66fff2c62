"""Caption the photos of concurrent requests together.

No photo waits for a timer. One thread encodes photos for as long as more are ready, and then searches them all at once.
So a lone request is answered at once, and batches grow with the load.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

from paracap.core.environment import usable_cpus
from paracap.core.images import UnreadablePhotoError, count_pixels
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.attention import Attended, attend
from paracap.inference.backend import Floats
from paracap.inference.captioner import SEARCH_BATCH, Captioner, Description
from paracap.inference.encoder import ENCODE_BATCH
from paracap.inference.inputs import ItemInput
from paracap.inference.streams import batched
from paracap.serving.metrics import Metrics

READERS = min(4, usable_cpus())


class TooManyPixelsError(UnreadablePhotoError):
    pass


class Caption(NamedTuple):
    description: Description
    attention: Attended | None
    vectors: Floats  # [photos, width]


@dataclass
class _Job:
    captioner: Captioner
    decode: DecodeSettings
    content: Any  # The item as it was read, and then as it was encoded.
    wants_attention: bool
    result: Future[Caption] = field(default_factory=Future)


class Batcher:
    def __init__(self, max_megapixels: float, metrics: Metrics) -> None:
        self._max_megapixels, self._metrics = max_megapixels, metrics
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="paracap-reader")
        self._one_large_photo = threading.Lock()
        # Items beyond these wait as the bytes that they came in.
        self._slots = asyncio.Semaphore(2 * SEARCH_BATCH)
        self._ready: SimpleQueue[_Job | None] = SimpleQueue()
        self._closed = False
        self._worker = threading.Thread(target=self._work, name="paracap-batcher", daemon=True)
        self._worker.start()

    async def caption(
        self,
        captioner: Captioner,
        decode: DecodeSettings,
        photos: Sequence[bytes],
        fields: Mapping[str, str],
        attention: bool,
    ) -> Caption | UnreadablePhotoError:
        """One item's paragraph."""
        async with self._slots:
            content = await asyncio.wrap_future(self._readers.submit(self._read, captioner, photos, fields))
            if isinstance(content, UnreadablePhotoError):
                return content
            job = _Job(captioner, decode, content, attention)
            self._ready.put(job)
            return await asyncio.wrap_future(job.result)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._ready.put(None)
        self._worker.join()

    def _read(self, captioner: Captioner, photos: Sequence[bytes], fields: Mapping[str, str]) -> Any:
        """All the readers together never hold more than twice the limit's pixels. Each decodes a photo at a time."""
        megapixels = max(map(count_pixels, photos)) / 10**6
        if megapixels > self._max_megapixels:
            return TooManyPixelsError("", f"it has more than the limit of {self._max_megapixels:g} million pixels")
        try:
            with self._one_large_photo if megapixels > self._max_megapixels / READERS else nullcontext():
                return captioner.read(ItemInput(photos, fields))
        except UnreadablePhotoError as error:
            # Its traceback, and that of the error behind it, would keep a half-decoded photo alive.
            error.__context__ = None
            return error.with_traceback(None)

    def _work(self) -> None:
        while not self._closed:
            self._caption_batch()  # A call of its own, so that no variable keeps an old model alive.

    def _caption_batch(self) -> None:
        encoded: list[_Job] = []
        room = SEARCH_BATCH
        while jobs := self._take(min(ENCODE_BATCH, room), wait=not encoded):
            for group in _grouped(jobs, lambda job: job.captioner):
                encoded += _run_batch(_encode, group)
            room = jobs[0].captioner.search_batch - len(encoded)
        for group in _grouped(encoded, lambda job: (job.captioner, job.decode)):
            for batch in batched(group, group[0].captioner.search_batch):
                self._metrics.batch.observe(len(batch))
                _run_batch(_search, batch)

    def _take(self, limit: int, wait: bool) -> list[_Job]:
        jobs: list[_Job] = []
        while len(jobs) < limit and not self._closed and ((wait and not jobs) or not self._ready.empty()):
            if (job := self._ready.get()) is None:
                self._closed = True
            elif job.result.set_running_or_notify_cancel():
                jobs.append(job)
        return jobs


def _encode(jobs: list[_Job]) -> None:
    for job, encoded in zip(jobs, jobs[0].captioner.encode([job.content for job in jobs]), strict=True):
        job.content = encoded


def _search(jobs: list[_Job]) -> None:
    written = jobs[0].captioner.write([job.content for job in jobs], jobs[0].decode)
    attended: dict[int, Attended] = {}
    if rows := [row for row, job in enumerate(jobs) if job.wants_attention]:
        found = attend(jobs[0].captioner, [jobs[row].content for row in rows], [written[row].paragraph for row in rows])
        attended = dict(zip(rows, found, strict=True))
    for row, job in enumerate(jobs):
        job.result.set_result(Caption(written[row], attended.get(row), job.content.regions.pooled()))


def _run_batch(step: Callable[[list[_Job]], None], jobs: list[_Job]) -> list[_Job]:
    """Returns the jobs that succeeded. After a failure each is tried alone, so that one photo fails no others."""
    try:
        step(jobs)
    except Exception as error:
        if len(jobs) > 1:
            return [job for job in jobs if _run_batch(step, [job])]
        jobs[0].result.set_exception(error)
        return []
    return jobs


def _grouped(jobs: list[_Job], key: Callable[[_Job], Hashable]) -> list[list[_Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())
