"""The order in which items are reviewed: the least confident and least familiar first, but for a random sample.

The hardest items would give too low an acceptance rate, so only the sample's decisions count towards it.
"""

import hashlib
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from paracap.data.listing import ListedItem

SAMPLE_EVERY = 5  # Of this many items, one is in the sample.


def uniform_hash(name: str) -> float:
    """From 0 to 1, by the item's name alone, so that neither a model nor a reviewer has a say in it."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48


def is_sampled(name: str) -> bool:
    return uniform_hash(name) < 1 / SAMPLE_EVERY


def shuffled(items: Iterable[ListedItem]) -> list[ListedItem]:
    """In an order that is random, and the same on every start."""
    return sorted(items, key=lambda item: uniform_hash(item.label))


def sample_of(items: Iterable[ListedItem], decided: Container[ListedItem]) -> list[ListedItem]:
    """An item that waits again after a decision is likely a hard one, and so no random draw."""
    return shuffled(item for item in items if is_sampled(item.label) and item not in decided)


def is_sample_due(sampled: int, others: int) -> bool:
    """Given how many of each have been served."""
    return SAMPLE_EVERY * (sampled + 1) <= sampled + others + 1


def interleave(sample: Iterable[ListedItem], others: Iterable[ListedItem]) -> Iterator[ListedItem]:
    """Both in their own order, with the sample at its share while both last."""
    sample, taken = iter(sample), 0
    for served, item in enumerate(others):
        if is_sample_due(taken, served):
            yield from islice(sample, 1)
            taken += 1
        yield item
    yield from sample


def least_confident_first(confidence: Sequence[float], familiarity: Sequence[float]) -> NDArray[np.intp]:
    """The items' indices, by the sum of their two ranks. Ranks, since the scale of confidence differs among models."""
    return np.argsort(_ranks(confidence) + _ranks(familiarity), kind="stable")


def _ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Equal values share their mean rank, so a value that is the same for all changes nothing."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[which]
