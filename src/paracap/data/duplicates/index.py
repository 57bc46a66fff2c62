"""Find close pairs without comparing all pairs (Charikar, 2002, section 5).

Items are sorted by several locality-sensitive keys, under which close items tend to begin alike, and each is compared
only with the next few. Unlike hash buckets, that bounds the work even when most of the items look alike.
"""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Rows = NDArray[np.intp]
Pairs = NDArray[np.intp]  # [pairs, 2]

WINDOW = 8


def close_pairs(keys: Iterable[NDArray[np.uint64]], are_close: Callable[[Rows, Rows], NDArray[np.bool_]]) -> Pairs:
    """Each of `keys` has a value for every item. Each pair is given once, with the lower row first."""
    found = np.empty(0, np.intp)
    for key in keys:
        order, codes = np.argsort(key, kind="stable"), [found]
        for step in range(1, WINDOW + 1):
            left, right = np.minimum(order[:-step], order[step:]), np.maximum(order[:-step], order[step:])
            codes.append((left << 32 | right)[are_close(left, right)])
        found = np.unique(np.concatenate(codes))
    return np.column_stack(np.divmod(found, 2**32))


def clusters(count: int, pairs: Pairs) -> Rows:
    """A label for each item. Two have the same label if a chain of pairs leads from one to the other."""
    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    return connected_components(graph, directed=False)[1].astype(np.intp)
