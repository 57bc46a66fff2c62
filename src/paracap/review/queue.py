"""Hand out the waiting items. A page has a lease on one at a time, which no other page is offered meanwhile."""

import threading
import time
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, islice, takewhile

from paracap.data.listing import ListedItem
from paracap.review.drafter import Drafter
from paracap.review.order import is_sample_due

LEASE_SECONDS = 150  # A browser lets a hidden tab renew it only once a minute.


class ReviewQueue:
    """Threads may share it."""

    def __init__(self, drafter: Drafter) -> None:
        self.waiting: set[ListedItem] = set()
        self._drafter = drafter
        self._leases: dict[str, tuple[ListedItem, float]] = {}  # By page, each with when it ends.
        self._served = Counter[bool]()  # By whether they were of the sample.
        self._lock = threading.RLock()

    def take(self, page: str, skipped: Collection[ListedItem] = ()) -> ListedItem | None:
        """None if all that is drafted is skipped, or held by other pages."""
        with self._lock:
            self.hold(page, None)
            sample, others = self._free(skipped)
            is_due = is_sample_due(self._served[True], self._served[False])
            if item := next(chain(sample, others) if is_due else chain(others, sample), None):
                self._served[item in self._drafter.sample] += 1
                self.hold(page, item)
            return item

    def hold(self, page: str, item: ListedItem | None) -> None:
        with self._lock:
            now = time.monotonic()
            self._leases = {other: it for other, it in self._leases.items() if other != page and it[1] > now}
            if item:
                self._leases[page] = item, now + LEASE_SECONDS

    def upcoming(self, skipped: Collection[ListedItem]) -> list[ListedItem]:
        """Those likeliest to be taken next."""
        sample, others = self._free(skipped)
        return [*islice(others, 2), *islice(sample, 1)]

    def _free(self, skipped: Collection[ListedItem]) -> tuple[Iterator[ListedItem], Iterator[ListedItem]]:
        held, drafter = {item for item, _ in self._leases.values()}, self._drafter

        def is_free(item: ListedItem) -> bool:
            return item in self.waiting and not (item in held or item in skipped or item in drafter.unusable)

        # The sample never skips one that is not drafted yet, so what is reviewed of it is itself a random draw.
        sample = takewhile(drafter.scored.__contains__, filter(is_free, drafter.sample))
        return sample, filter(is_free, drafter.ranked())
