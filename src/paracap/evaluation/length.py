"""Choose on validation whether to hold a bundle to the usual length of its training texts.

A policy left alone stops early, because each further sentence is a further risk. Where people's texts are of a like
length, writing to that length scores far better. Where it follows the photo, forcing it only adds false sentences.
"""

from collections.abc import Sequence
from statistics import median_low

from paracap.data.dataset import Photo, in_split, training_texts
from paracap.evaluation.bundle import evaluate_bundle
from paracap.features.cache import FeatureCache
from paracap.runtime.captioner import Captioner


def score_min_tokens(bundle: Captioner, photos: Sequence[Photo], cache: FeatureCache) -> dict[int, float]:
    """Validation CIDEr with no shortest length, and with the median one. Two candidates leave little room for luck."""
    decode = bundle.manifest.decode
    median = median_low(len(bundle.vocabulary.encode(text)) for text in training_texts(photos))
    scores = {}
    for min_tokens in (0, median) if median < decode.max_tokens else (0,):
        candidate = decode.model_copy(update={"min_tokens": min_tokens})
        result = evaluate_bundle(bundle, in_split(photos, "val"), cache, candidate, ["cider"])
        scores[min_tokens] = result.scores.overall["cider"] or 0.0
    return scores
