"""Find where an acceptance rate fell and where it recovered, by Fisher's exact test.

The answer follows from the decisions alone, so asking more often raises no more false alarms. The two levels are set by
the simulation in benchmarks/acceptance.py, since Bonferroni's bound on so many overlapping tests would cost most of
their power.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.stats import hypergeom

STEP = 5  # Decisions between two tests.
WINDOWS = (10, 20, 40, 80, 160, 320)  # A short one finds a steep fall soon, and a long one finds a slight fall.
MAX_EARLIER = 1000  # More would add time, and hardly any power.
# For a window against the decisions before it. It is divided by the decisions so far, as each step is a new chance.
OWN_LEVEL = 0.04
# For all decisions so far against another model's. Each step adds less to them, so this one need not shrink.
OTHER_LEVEL = 0.003

Counts = NDArray[np.int_] | int


class Change(NamedTuple):
    """The decisions from `start` up to `end` showed it."""

    is_fall: bool
    start: int
    end: int
    rate: float
    earlier_rate: float

    @property
    def is_against_other(self) -> bool:
        return self.start == 0


def changes(accepted: Sequence[bool], other: Sequence[bool] = ()) -> Iterator[Change]:
    """Falls and recoveries take turns. The first may be a fall from the rate of `other`, an earlier model's."""
    totals = np.cumsum([0, *accepted])
    firsts = filter(None, [_next_change(totals, None), _below_other(totals, other[-MAX_EARLIER:])])
    change = min(firsts, key=lambda it: it.end, default=None)
    while change:
        yield change
        change = _next_change(totals, change)


def since_last_change(accepted: Sequence[bool]) -> Sequence[bool]:
    """The decisions that give a model's present rate."""
    return accepted[max((it.start for it in changes(accepted)), default=0) :]


def _next_change(totals: NDArray[np.int_], last: Change | None) -> Change | None:
    """`totals[n]` is how many of the first n were accepted."""
    is_fall, origin, tested = (not last.is_fall, last.start, last.end) if last else (True, 0, 0)
    ends, windows = np.meshgrid(np.arange(tested + STEP, len(totals), STEP), WINDOWS, indexing="ij")
    fits = ends - windows > origin
    ends, starts = ends[fits], (ends - windows)[fits]
    firsts = np.maximum(origin, starts - MAX_EARLIER)
    recent, earlier = (totals[ends] - totals[starts], ends - starts), (totals[starts] - totals[firsts], starts - firsts)
    p_values = _p_lower(*recent, *earlier) if is_fall else _p_lower(*earlier, *recent)
    if not (found := np.flatnonzero(p_values < OWN_LEVEL / (ends - origin))).size:
        return None
    at = found[0]
    rate, earlier_rate = (float(hits[at] / count[at]) for hits, count in (recent, earlier))
    return Change(is_fall, int(starts[at]), int(ends[at]), rate, earlier_rate)


def _below_other(totals: NDArray[np.int_], other: Sequence[bool]) -> Change | None:
    ends = np.arange(STEP, len(totals), STEP)
    if not (found := ends[_p_lower(totals[ends], ends, sum(other), len(other)) < OTHER_LEVEL]).size:
        return None
    end = int(found[0])
    return Change(True, 0, end, float(totals[end] / end), sum(other) / len(other))


def _p_lower(hits: Counts, count: Counts, other_hits: Counts, other_count: Counts) -> NDArray[np.float64]:
    """The one-sided p-values of `scipy.stats.fisher_exact`, for many tables at once."""
    return hypergeom.cdf(hits, count + other_count, hits + other_hits, count)
