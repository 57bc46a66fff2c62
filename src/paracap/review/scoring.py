"""Draft some items, and score the model's confidence in each and how familiar its photo is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from paracap.inference.captioner import Captioner
from paracap.inference.encoder import Regions
from paracap.inference.familiarity import DriftReference
from paracap.inference.inputs import Encoded
from paracap.inference.manifest import DRIFT_REFERENCE

USUAL_FAMILIARITY = 0.5


class ScoredDraft(NamedTuple):
    draft: str
    supports: Sequence[float]  # Of each of `split_sentences(draft)`. Empty if the bundle has no checker.
    confidence: float  # From 0 to 1: the least of those, or else the geometric mean of the tokens' probabilities.
    familiarity: float  # From 0 to 1. The same for all items if the bundle has no statistics of its photos.


def score_drafts(
    captioner: Captioner, items: Sequence[Encoded], drafts: Sequence[str] | None = None
) -> list[ScoredDraft]:
    """`items` come from `captioner.encode`. An item keeps its own of `drafts`, unless that is blank."""
    drafts, familiarities = drafts or [""] * len(items), _familiarity(captioner, items)
    if captioner.checker:
        return [_by_checker(captioner, *given) for given in zip(items, drafts, familiarities, strict=True)]
    # How easily the model writes about an item says as much of another draft as of its own.
    written = captioner.describe_scored(items, captioner.manifest.decode)
    return [
        ScoredDraft(draft or own, (), math.exp(log_prob), familiarity)
        for draft, (own, log_prob), familiarity in zip(drafts, written, familiarities, strict=True)
    ]


def _by_checker(captioner: Captioner, item: Encoded, draft: str, familiarity: float) -> ScoredDraft:
    checked = captioner.check(item, draft) if draft else captioner.write([item], captioner.manifest.decode)[0]
    supports = [support for _, support in checked.sentences or ()]
    return ScoredDraft(checked.paragraph, supports, min(supports, default=0.0), familiarity)


def _familiarity(captioner: Captioner, items: Sequence[Encoded]) -> list[float]:
    if DRIFT_REFERENCE not in captioner.manifest.files:
        return [USUAL_FAMILIARITY] * len(items)
    main_photos = Regions.join([item.regions.take(slice(1)) for item in items])
    return DriftReference.of(captioner).familiarity(main_photos.pooled()).tolist()
