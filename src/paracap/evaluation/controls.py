"""For items with fields: what the photos add, what the fields add, and what a look-up with no model would score."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import regex

from paracap.core.items import Item, own_fields
from paracap.data.similar import nearest_rows
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import caption_items, misplace
from paracap.evaluation.gate import lead
from paracap.inference.captioner import Captioner
from paracap.metrics.base import Difference, Models, Scores
from paracap.metrics.facts import field_metrics
from paracap.metrics.names import NGRAM_METRICS
from paracap.metrics.scorer import Scorer
from paracap.text.words import split_words

_TITLE = regex.compile(r"(?i)(?:(?:product|item|object)[ _-]?)?(?:title|name)")


def score_controls(
    bundle: Captioner, items: Sequence[Item], training: Sequence[Item], cache: FeatureCache, swap: bool
) -> dict[str, Scores]:
    """By their keys in `CONTROLS`. To `swap` costs a pass of captioning."""
    written = swapped_paragraphs(items, lambda mixed: caption_items(bundle, mixed, cache)) if swap else {}
    if nearest := nearest_title_texts(items, training):
        written["nearest_title"] = nearest
    scorer = Scorer(items, [*NGRAM_METRICS, *field_metrics(bundle.facts)], models=Models(facts=bundle.facts))
    return {name: scorer.score(texts) for name, texts in written.items()}


def leads(ours: Scores, theirs: Scores, items: Sequence[Item]) -> dict[str, Difference]:
    """Paired over groups. A product's variants share a text, and counting each would make the interval too narrow."""
    groups = [item.group for item in items]
    return {
        name: lead(ours[name], stats, groups if len(set(groups)) > 1 else None)
        for name, stats in theirs.stats.items()
        if name in ours.stats
    }


def swapped_paragraphs(items: Sequence[Item], caption: Callable[[list[Item]], list[str]]) -> dict[str, list[str]]:
    """For each item, a paragraph written from another item's photos, and one written from another's fields.

    One pass gives both: what is written from this item's fields and that one's photos serves for each of the two.
    """
    donors = misplace(range(len(items)))
    written = caption([replace(item, photos=items[donor].photos) for item, donor in zip(items, donors, strict=True)])
    by_donor = dict(zip(donors, written, strict=True))
    return {"swapped_photos": written, "swapped_fields": [by_donor[row] for row in range(len(items))]}


def nearest_title_texts(items: Sequence[Item], training: Sequence[Item]) -> list[str] | None:
    """For each item, the text of the training item whose title is most alike, by TF-IDF. None if they have no words."""
    training = [item for item in training if item.references]
    title = title_field(training)
    known, sought = ([split_words(item.fields.get(title, "")) for item in it] for it in (training, items))
    if not any(known):
        return None
    return [training[row or 0].references[0] for row in nearest_rows(sought, known)]


def title_field(items: Sequence[Item]) -> str:
    """The one that is called so, or else the one with the most different values."""
    values = defaultdict(set)
    for item in items:
        for name, value in own_fields(item.fields).items():
            values[name].add(value)
    return max(values, key=lambda name: (bool(_TITLE.fullmatch(name)), len(values[name])), default="")
