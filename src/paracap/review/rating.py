"""Draft some items, and tell how sure the model is of each and how familiar its photo is."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from paracap.inference.captioner import Captioner
from paracap.inference.encoder import Regions
from paracap.inference.familiarity import DriftReference
from paracap.inference.inputs import Encoded
from paracap.inference.manifest import DRIFT_REFERENCE

USUAL_FAMILIARITY = 0.5


class Rating(NamedTuple):
    draft: str
    supports: Sequence[float]  # Of each of `split_sentences(draft)`. Empty if the bundle has no checker.
    sureness: float  # From 0 to 1: the least of those, or else the geometric mean of the tokens' probabilities.
    familiarity: float  # From 0 to 1. The same for all items if the bundle has no statistics of its photos.


def rate(captioner: Captioner, items: Sequence[Encoded], drafts: Sequence[str] | None = None) -> list[Rating]:
    """`items` come from `captioner.encode`. An item keeps its own of `drafts`, unless that is blank."""
    decode, ratings = captioner.manifest.decode, []
    given = zip(items, drafts or [""] * len(items), _familiarity(captioner, items), strict=True)
    if not captioner.checker:
        # How easily the model writes about an item says as much of another draft as of its own.
        for (_, draft, familiarity), (own, log_prob) in zip(
            given, captioner.describe_scored(items, decode), strict=True
        ):
            ratings.append(Rating(draft or own, (), math.exp(log_prob), familiarity))
        return ratings
    for item, draft, familiarity in given:
        checked = captioner.check(item, draft) if draft else captioner.write([item], decode)[0]
        supports = [support for _, support in checked.sentences or ()]
        ratings.append(Rating(checked.paragraph, supports, min(supports, default=0.0), familiarity))
    return ratings


def _familiarity(captioner: Captioner, items: Sequence[Encoded]) -> list[float]:
    if DRIFT_REFERENCE not in captioner.manifest.files:
        return [USUAL_FAMILIARITY] * len(items)
    main_photos = Regions.join([item.regions.take(slice(1)) for item in items])
    return DriftReference.of(captioner).familiarity(main_photos.pooled()).tolist()
