"""Whether one model's lead over another is more than the luck of the photos."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from paracap.metrics.scores import Difference, Scores

METRIC = "cider"
# The chance that a first challenger which is no better passes. The k-th has 1/k of it, so thirty have 5% between them.
FIRST_ERROR_RATE = 0.0125


def lead(ours: Scores, theirs: Scores, groups: Sequence[str] | None = None, error_rate: float = 0.025) -> Difference:
    """A paired t interval, each end of which is wrong with `error_rate`. A bootstrap cannot reach such thin tails.

    Photos of one group succeed or fail together, so the standard error is the jackknife's over groups.
    """
    gains = ours.per_image[METRIC] - theirs.per_image[METRIC]
    labels = np.arange(len(gains)) if groups is None else np.unique(groups, return_inverse=True)[1]
    sums, sizes, mean = np.bincount(labels, gains), np.bincount(labels), float(gains.mean())
    without_each = (gains.sum() - sums) / (len(gains) - sizes)
    variance = (len(sums) - 1) * np.mean((without_each - mean) ** 2)
    reach = float(stdtrit(len(sums) - 1, 1 - error_rate) * np.sqrt(variance))
    return Difference(mean, (mean - reach, mean + reach))


def error_rate(attempt: int) -> float:
    """For the `attempt`-th challenger of one champion. Each is another chance to pass by luck, so the bar rises."""
    return FIRST_ERROR_RATE / attempt


def is_better(difference: Difference, margin: float = 0.0) -> bool:
    return difference.interval[0] > -margin
