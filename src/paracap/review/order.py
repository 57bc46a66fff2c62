"""The order in which items are reviewed: the least sure and least familiar first, but for a random sample.

The hardest items would give too low an acceptance rate, so only the sample's decisions count towards it.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

ONE_IN = 5  # Of this many items, one is in the sample.


def lot(name: str) -> float:
    """From 0 to 1, by the item's name alone, so that neither a model nor a reviewer has a say in it."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48


def is_sampled(name: str) -> bool:
    return lot(name) < 1 / ONE_IN


def is_sample_due(sampled: int, others: int) -> bool:
    """Given how many of each have been served."""
    return ONE_IN * (sampled + 1) <= sampled + others + 1


def least_sure_first(sureness: Sequence[float], familiarity: Sequence[float]) -> NDArray[np.intp]:
    """The items' indices, by the sum of their two ranks. Ranks, since the scale of sureness differs among models."""
    return np.argsort(_ranks(sureness) + _ranks(familiarity), kind="stable")


def _ranks(values: Sequence[float]) -> NDArray[np.float64]:
    """Equal values share their mean rank, so a value that is the same for all changes nothing."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[which]
