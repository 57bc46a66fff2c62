"""What a grid keeps of one trial's bundle."""

from collections.abc import Sequence
from typing import Any

from paracap.core.items import Item
from paracap.core.progress import note
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import evaluate_bundle
from paracap.inference.captioner import Captioner
from paracap.metrics.style import describe


def score_trial(bundle: Captioner, photos: Sequence[Item], cache: FeatureCache, at_length: bool) -> dict[str, Any]:
    """With `at_length`, it also writes about each photo for as long as the bundle allows."""
    result, decode = evaluate_bundle(bundle, photos, cache), bundle.manifest.decode
    for warning in result.scores.warnings:
        note(warning)
    kept = {
        "signature": result.scores.signature,
        "min_tokens": decode.min_tokens,
        "scores": result.scores.overall | {"wrong_image_cider": result.wrong_image.overall["cider"]},
        "style": describe(result.paragraphs),
        "paragraphs": result.paragraphs,
    }
    if at_length:
        unending = decode.model_copy(update={"min_tokens": decode.max_tokens - 1, "length": 0})
        kept["at_length"] = evaluate_bundle(bundle, photos, cache, unending, ["cider"]).paragraphs
    return kept
