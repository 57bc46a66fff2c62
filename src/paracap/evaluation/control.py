"""Whether a model looks at the photo: its paragraphs must fit their own photos better than they fit others."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paracap.metrics.scorer import Scorer

SHUFFLES, MOST_PHOTOS = 40, 400
# From each number of photos on, how many of the shuffles must be beaten. A handful of photos can prove nothing.
NEEDED = {0: 30, 20: 36, 50: 39}
MORE_FOR_EACH_REFUSAL = 2  # Each retraining is another chance for a blind model.
ROUNDING = 1e-6


class Control(NamedTuple):
    photos: int
    cider: float
    wrong_cider: float  # The mean over the shuffles.
    beaten: int  # How many of the shuffles score less than the paragraphs on their own photos.
    needed: int

    @property
    def is_passed(self) -> bool:
        return self.beaten >= self.needed and self.cider > self.wrong_cider


def run_control(paragraphs: Sequence[str], references: Sequence[Sequence[str]], refusals: int = 0) -> Control:
    """A permutation test of CIDEr. One shuffle, as in the reports, would pass half of all blind models."""
    draw = np.random.default_rng(0)
    rows = draw.permutation(len(paragraphs))[:MOST_PHOTOS]
    scorer = Scorer([references[row] for row in rows], ["cider"])

    def cider(order: np.ndarray) -> float:
        return scorer.score([paragraphs[row] for row in order]).overall["cider"] or 0.0

    def shuffled() -> np.ndarray:
        """No paragraph stays with its photo."""
        ring, order = draw.permutation(len(rows)), np.empty_like(rows)
        order[ring] = rows[np.roll(ring, 1)]
        return order

    own, wrong = cider(rows), np.array([cider(shuffled()) for _ in range(SHUFFLES)])
    needed = max(count for photos, count in NEEDED.items() if len(rows) >= photos) + MORE_FOR_EACH_REFUSAL * refusals
    return Control(len(rows), own, float(wrong.mean()), int(np.sum(own > wrong + ROUNDING)), min(needed, SHUFFLES))
