"""Whether a lead is more than luck: one model's over another, and a model's over its own wrong-photo control."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.special import stdtrit

from paracap.core.items import Item
from paracap.metrics.base import Difference, Stats
from paracap.metrics.scorer import Scorer

# Whatever else is scored, this says whether a model looks at the photo. A metric of style alone never could.
CONTROL_METRIC = "cider"
SHUFFLES, MOST_PHOTOS, ROUNDING = 40, 400, 1e-6
# From each number of photos on, how many of the shuffles must be beaten. A handful of photos can prove nothing.
NEEDED = {0: 30, 20: 36, 50: 39}
MORE_FOR_EACH_REFUSAL = 2  # Each retraining is another chance for a blind model.

T = TypeVar("T")


def lead(ours: Stats, theirs: Stats, groups: Sequence[str] | None = None, error_rate: float = 0.025) -> Difference:
    """A paired t interval, each end of which is wrong with `error_rate`. A bootstrap cannot reach such thin tails.

    Photos of one group succeed or fail together, so the standard error is the jackknife's over groups.
    """
    labels = np.arange(len(ours.counts)) if groups is None else np.unique(groups, return_inverse=True)[1]

    def without_each_group(stats: Stats) -> np.ndarray:
        sums = np.column_stack([np.bincount(labels, column) for column in stats.counts.T])
        return stats.score(sums.sum(axis=0) - sums)

    gain, gains = ours.overall - theirs.overall, without_each_group(ours) - without_each_group(theirs)
    variance = (len(gains) - 1) * np.mean((gains - gain) ** 2)
    reach = float(stdtrit(len(gains) - 1, 1 - error_rate) * np.sqrt(variance))
    return Difference(gain, (gain - reach, gain + reach))


def misplace(values: Sequence[T], random: np.random.Generator | int = 0) -> list[T]:
    """Move every value to another's place. Shuffled, since neighbours are often alike."""
    ring = np.random.default_rng(random).permutation(len(values))
    return [values[index] for index in np.roll(ring, 1)[ring.argsort()]]


class Control(NamedTuple):
    photos: int
    score: float
    wrong_score: float  # The mean over the shuffles.
    beaten: int  # How many of the shuffles score less than the paragraphs on their own photos.
    needed: int

    @property
    def is_passed(self) -> bool:
        return self.beaten >= self.needed and self.score > self.wrong_score


def run_control(
    paragraphs: Sequence[str], items: Sequence[Item | Sequence[str]], refusals: int = 0, metric: str = CONTROL_METRIC
) -> Control:
    """A permutation test. One shuffle, as in the reports, would pass half of all blind models."""
    random = np.random.default_rng(0)
    rows = random.permutation(len(paragraphs))[:MOST_PHOTOS]
    scorer, texts = Scorer([items[row] for row in rows], [metric]), [paragraphs[row] for row in rows]
    own = scorer.score(texts)[metric].overall
    wrong = np.array([scorer.score(misplace(texts, random))[metric].overall for _ in range(SHUFFLES)])
    needed = max(count for photos, count in NEEDED.items() if len(rows) >= photos) + MORE_FOR_EACH_REFUSAL * refusals
    return Control(len(rows), own, float(wrong.mean()), int(np.sum(own > wrong + ROUNDING)), min(needed, SHUFFLES))
