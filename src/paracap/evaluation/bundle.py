"""Score a bundle on a set of photos. Whatever judges a model comes through here, so what is scored is what ships."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from paracap.data.dataset import Photo
from paracap.features.cache import FeatureCache
from paracap.metrics.scorer import ALL_METRICS, Scorer, Scores
from paracap.progress import progress
from paracap.runtime.captioner import Captioner
from paracap.settings.schema import DecodeSettings

Item = TypeVar("Item")


@dataclass(frozen=True)
class Evaluation:
    paragraphs: list[str]
    scores: Scores
    # The same paragraphs, each scored against another photo's references: what fluent text earns without looking.
    wrong_image: Scores


def evaluate_bundle(
    bundle: Captioner,
    photos: Sequence[Photo],
    cache: FeatureCache,
    decode: DecodeSettings | None = None,
    metrics: Sequence[str] = ALL_METRICS,
) -> Evaluation:
    paragraphs: list[str] = []
    with progress("Captioning", len(photos)) as advance:
        for regions in cache.batches(bundle.encoder, photos):
            paragraphs += bundle.describe(regions, decode)
            advance(len(regions.mask))
    scorer = Scorer([photo.texts for photo in photos], metrics)
    return Evaluation(paragraphs, scorer.score(paragraphs), scorer.score(misplace(paragraphs)))


def misplace(items: Sequence[Item]) -> list[Item]:
    """Move every item to another's place, the same way each time. Shuffled, since neighbours are often alike."""
    ring = np.random.default_rng(0).permutation(len(items))
    source = np.empty_like(ring)
    source[ring] = np.roll(ring, 1)
    return [items[index] for index in source]
