"""Caption the photos of concurrent requests together.

No photo waits for a timer. One thread encodes photos for as long as more are ready, and then searches them all at once.
So a lone request is answered at once, and batches grow with the load.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any, NamedTuple

from paracap.core.environment import usable_cpus
from paracap.core.images import UnreadablePhotoError, count_pixels
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.attention import Attended, attend
from paracap.inference.captioner import SEARCH_BATCH, Captioner
from paracap.inference.encoder import ENCODE_BATCH, Regions
from paracap.serving.metrics import Metrics

READERS = min(4, usable_cpus())


class TooManyPixelsError(UnreadablePhotoError):
    pass


class Written(NamedTuple):
    paragraph: str
    attention: Attended | None


@dataclass
class _Job:
    captioner: Captioner
    decode: DecodeSettings
    content: Any  # The photo as the encoder takes it, and then its regions.
    wants_attention: bool
    written: Future[Written] = field(default_factory=Future)


class Batcher:
    def __init__(self, max_megapixels: float, metrics: Metrics) -> None:
        self._max_megapixels = max_megapixels
        self._metrics = metrics
        self._readers = ThreadPoolExecutor(READERS, thread_name_prefix="paracap-reader")
        self._one_large_photo = threading.Lock()
        # Photos beyond these wait as the bytes that they came in.
        self._places = asyncio.Semaphore(2 * SEARCH_BATCH)
        self._ready: SimpleQueue[_Job | None] = SimpleQueue()
        self._closed = False
        self._worker = threading.Thread(target=self._work, name="paracap-batcher", daemon=True)
        self._worker.start()

    async def caption(
        self, captioner: Captioner, decode: DecodeSettings, photo: bytes, attention: bool
    ) -> Written | UnreadablePhotoError:
        async with self._places:
            content = await asyncio.wrap_future(self._readers.submit(self._read, captioner, photo))
            if isinstance(content, UnreadablePhotoError):
                return content
            job = _Job(captioner, decode, content, attention)
            self._ready.put(job)
            return await asyncio.wrap_future(job.written)

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)
        self._ready.put(None)
        self._worker.join()

    def _read(self, captioner: Captioner, photo: bytes) -> Any:
        """All the readers together never hold more than twice the limit's pixels."""
        megapixels = count_pixels(photo) / 10**6
        if megapixels > self._max_megapixels:
            return TooManyPixelsError("", f"it has more than the limit of {self._max_megapixels:g} million pixels")
        try:
            with self._one_large_photo if megapixels > self._max_megapixels / READERS else nullcontext():
                return captioner.encoder.read(photo)
        except UnreadablePhotoError as error:
            # Its traceback, and that of the error behind it, would keep a half-decoded photo alive.
            error.__context__ = None
            return error.with_traceback(None)

    def _work(self) -> None:
        while not self._closed:
            self._caption_a_batch()

    def _caption_a_batch(self) -> None:
        encoded: list[_Job] = []
        while jobs := self._take(min(ENCODE_BATCH, SEARCH_BATCH - len(encoded)), wait=not encoded):
            for group in _grouped(jobs, lambda job: job.captioner):
                encoded += _together(_encode, group)
        for group in _grouped(encoded, lambda job: (job.captioner, job.decode)):
            self._metrics.batch.observe(len(group))
            _together(_search, group)

    def _take(self, most: int, wait: bool) -> list[_Job]:
        jobs: list[_Job] = []
        while len(jobs) < most and not self._closed and ((wait and not jobs) or not self._ready.empty()):
            if (job := self._ready.get()) is None:
                self._closed = True
            elif job.written.set_running_or_notify_cancel():
                jobs.append(job)
        return jobs


def _encode(jobs: list[_Job]) -> None:
    regions = jobs[0].captioner.encoder.encode([job.content for job in jobs])
    for job, own in zip(jobs, regions.split(), strict=True):
        job.content = own


def _search(jobs: list[_Job]) -> None:
    regions = Regions.join([job.content for job in jobs])
    paragraphs = jobs[0].captioner.describe(regions, jobs[0].decode)
    attended: dict[int, Attended] = {}
    if rows := [row for row, job in enumerate(jobs) if job.wants_attention]:
        found = attend(jobs[0].captioner, regions.take(rows), [paragraphs[row] for row in rows])
        attended = dict(zip(rows, found, strict=True))
    for row, job in enumerate(jobs):
        job.written.set_result(Written(paragraphs[row], attended.get(row)))


def _together(step: Callable[[list[_Job]], None], jobs: list[_Job]) -> list[_Job]:
    """Returns the jobs that got through. After a failure each is tried alone, so that one photo fails no others."""
    try:
        step(jobs)
    except Exception as error:
        if len(jobs) > 1:
            return [job for job in jobs if _together(step, [job])]
        jobs[0].written.set_exception(error)
        return []
    return jobs


def _grouped(jobs: list[_Job], key: Callable[[_Job], Hashable]) -> list[list[_Job]]:
    groups = defaultdict(list)
    for job in jobs:
        groups[key(job)].append(job)
    return list(groups.values())
