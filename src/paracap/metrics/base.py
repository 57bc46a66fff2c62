"""What every metric is. Scoring, rewards, the choice of epoch and decoding, sweeps and the gate all take one."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.items import Item


class MetricUnavailableError(ParacapError):
    """It cannot be computed on this machine or this data. A report leaves it out, with a warning."""


class Stats(NamedTuple):
    """A metric's sufficient statistics, a row for each text, so that resampling scores nothing again."""

    counts: np.ndarray  # [texts, columns]
    formula: Callable[[np.ndarray], np.ndarray]  # From a row or a sum of rows [..., columns] to the score [...].
    scale: float = 1
    sentences: Sequence[Mapping[str, float]] = ()  # For each text, if the metric scores sentences.

    @classmethod
    def mean_of(cls, values: np.ndarray, scale: float = 1) -> Self:
        return cls(np.column_stack([values, np.ones_like(values)]), lambda sums: sums[..., 0] / sums[..., 1], scale)

    @property
    def per_item(self) -> np.ndarray:
        return self.score(self.counts)

    @property
    def overall(self) -> float:
        return float(self.score(self.counts.sum(axis=0)))

    def score(self, counts: np.ndarray) -> np.ndarray:
        return self.scale * self.formula(counts)


class Metric:
    """Subclass it and write `score`. Higher is always better, so negate a cost.

    One is made for each set of `items` that it will be asked about. A photo's file is `photo_folder / photo.image`.
    """

    def __init__(self, items: Sequence[Item], photo_folder: Path) -> None:
        self.items = items
        self.photo_folder = photo_folder

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> Any:
        """For each text about its item, a number; or a dict of a number for each sentence, whose mean is the text's."""
        raise NotImplementedError(f"{type(self).__name__} has no method score(items, texts)")

    def stats(self, items: Sequence[Item], texts: Sequence[str]) -> Stats:
        """The corpus score is the mean over texts. Override this where it is not, as with BLEU."""
        scores, sentences = self.score(items, texts), []
        if isinstance(scores, Sequence) and all(isinstance(it, Mapping) for it in scores):
            sentences = [{str(sentence): float(value) for sentence, value in it.items()} for it in scores]
            scores = [sum(it.values()) / max(len(it), 1) for it in sentences]
        values = np.asarray(scores, dtype=np.float64)
        if values.shape != (len(texts),):
            raise ValueError(f"it gave numbers of shape {values.shape} for {len(texts)} paragraphs")
        if bad := np.flatnonzero(~np.isfinite(values)).tolist():
            raise ValueError(f"it gave {values[bad[0]]} for {texts[bad[0]]!r}")
        return Stats.mean_of(values)._replace(sentences=sentences)
