"""Scores with their noise: bootstrap intervals, and paired differences between two systems."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from paracap.core.files import value_digest

RESAMPLES = 1000
SEED = 0

Interval = tuple[float, float]


class Tally(NamedTuple):
    """A metric's counts for each image, kept apart from their sum so that resampling scores nothing again."""

    counts: np.ndarray  # [images, columns]
    formula: Callable[[np.ndarray], np.ndarray]  # from a row or a sum of rows [..., columns] to the score [...]

    @classmethod
    def mean_of(cls, values: np.ndarray) -> Self:
        return cls(np.column_stack([values, np.ones_like(values)]), lambda sums: sums[..., 0] / sums[..., 1])

    def score(self, counts: np.ndarray) -> np.ndarray:
        return 100 * self.formula(counts)


class Difference(NamedTuple):
    value: float
    interval: Interval


@dataclass(frozen=True, eq=False)
class Scores:
    """One system's scores, times 100. A metric that could not be computed is None, and `warnings` says why."""

    overall: dict[str, float | None]
    per_image: dict[str, np.ndarray]
    signature: str
    warnings: list[str]
    tallies: Mapping[str, Tally] = field(default_factory=dict, repr=False)

    @classmethod
    def from_tallies(cls, tallies: Mapping[str, Tally | None], signature: str, warnings: list[str]) -> Self:
        present = {name: tally for name, tally in tallies.items() if tally is not None}
        totals = {name: float(tally.score(tally.counts.sum(axis=0))) for name, tally in present.items()}
        per_image = {name: tally.score(tally.counts) for name, tally in present.items()}
        return cls({name: totals.get(name) for name in tallies}, per_image, signature, warnings, present)

    def of_images(self, rows: Sequence[int]) -> Self:
        """The scores of some images alone. CIDEr keeps the whole set's document frequencies."""
        tallies = {name: tally._replace(counts=tally.counts[list(rows)]) for name, tally in self.tallies.items()}
        return self.from_tallies(tallies, f"{self.signature}|rows:{value_digest(list(rows))[:8]}", self.warnings)

    def intervals(self) -> dict[str, Interval]:
        """Where each score would fall 95 times in 100 on another draw of as many images."""
        return {name: _central_95(scores) for name, scores in self._resampled.items()}

    def difference_from(self, other: "Scores") -> dict[str, Difference]:
        """These scores minus `other`'s, for the metrics that both have. Both see the same draws of images."""
        if other.signature != self.signature:
            raise ValueError(f"Scores on different references cannot be paired: {self.signature}, {other.signature}")
        return {
            name: Difference(ours - theirs, _central_95(self._resampled[name] - other._resampled[name]))
            for name, ours in self.overall.items()
            if ours is not None and (theirs := other.overall.get(name)) is not None
        }

    @cached_property
    def _resampled(self) -> dict[str, np.ndarray]:
        """Each metric on each draw [RESAMPLES]. The draws depend on the number of images alone."""
        if not self.tallies:
            return {}
        counts = np.hstack([tally.counts for tally in self.tallies.values()])
        images = len(counts)
        random = np.random.default_rng(SEED)
        draws = (np.bincount(random.integers(images, size=images), minlength=images) for _ in range(RESAMPLES))
        sums = np.array([times_drawn @ counts for times_drawn in draws])
        edges = np.cumsum([tally.counts.shape[1] for tally in self.tallies.values()])[:-1]
        return {
            name: tally.score(columns)
            for (name, tally), columns in zip(self.tallies.items(), np.hsplit(sums, edges), strict=True)
        }


def _central_95(values: np.ndarray) -> Interval:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
