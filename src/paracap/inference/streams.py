"""Work through any number of photos in bounded memory, reading the next ones while the last are encoded."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

from paracap.core.environment import usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")

LOOK_AHEAD = 32
# Each holds a photo at its full size. Pillow decodes and resizes without Python's lock.
MOST_READERS = 8


def read_ahead(
    read: Callable[[Item], Result], items: Iterable[Item], ahead: int = LOOK_AHEAD
) -> Generator[Result, None, None]:
    """As `map`, with `read` running in threads up to `ahead` items ahead. An error is raised at its item's turn.

    Closing the generator drops the reads that have not begun, and waits for the few that have.
    """
    pool = ThreadPoolExecutor(min(MOST_READERS, usable_cpus()), thread_name_prefix="paracap-reader")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(read, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch
