"""Score a bundle on a set of photos. Whatever judges a model comes through here, so what is scored is what ships."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from paracap.core.items import Item
from paracap.core.progress import progress
from paracap.core.settings.schema import DecodeSettings
from paracap.encoders.cache import FeatureCache
from paracap.inference.captioner import Captioner
from paracap.metrics.scorer import ALL_METRICS, Scorer, Scores

T = TypeVar("T")


@dataclass(frozen=True)
class Evaluation:
    paragraphs: list[str]
    scores: Scores
    # The same paragraphs, each scored against another photo's references: what fluent text earns without looking.
    wrong_image: Scores


def evaluate_bundle(
    bundle: Captioner,
    photos: Sequence[Item],
    cache: FeatureCache,
    decode: DecodeSettings | None = None,
    metrics: Sequence[str] = ALL_METRICS,
) -> Evaluation:
    paragraphs: list[str] = []
    with progress("Captioning", len(photos)) as advance:
        for regions in cache.batches(bundle.encoder, photos):
            paragraphs += bundle.describe(regions, decode)
            advance(len(regions.mask))
    scorer = Scorer([item.references for item in photos], metrics)
    return Evaluation(paragraphs, scorer.score(paragraphs), scorer.score(misplace(paragraphs)))


def misplace(items: Sequence[T]) -> list[T]:
    """Move every item to another's place, the same way each time. Shuffled, since neighbours are often alike."""
    ring = np.random.default_rng(0).permutation(len(items))
    source = np.empty_like(ring)
    source[ring] = np.roll(ring, 1)
    return [items[index] for index in source]
