"""For items with fields: what the photos add, what the fields add, and what a look-up with no model would score."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import regex

from paracap.core.items import Item
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import caption_items, misplace
from paracap.inference.captioner import Captioner
from paracap.inference.streams import batched
from paracap.metrics.base import Models, Scores
from paracap.metrics.facts import field_metrics
from paracap.metrics.names import NGRAM_METRICS
from paracap.metrics.scorer import Scorer
from paracap.text.words import split_words

_TITLE = regex.compile(r"(?i)(?:(?:product|item|object)[ _-]?)?(?:title|name)")
QUERY_BATCH = 256


def score_controls(
    bundle: Captioner, items: Sequence[Item], training: Sequence[Item], cache: FeatureCache, swap: bool
) -> dict[str, Scores]:
    """By their keys in `CONTROLS`. To `swap` costs a pass of captioning."""
    written = swapped_paragraphs(items, lambda mixed: caption_items(bundle, mixed, cache)) if swap else {}
    if nearest := nearest_title_texts(items, training):
        written["nearest_title"] = nearest
    scorer = Scorer(items, [*NGRAM_METRICS, *field_metrics(bundle.facts)], models=Models(facts=bundle.facts))
    return {name: scorer.score(texts) for name, texts in written.items()}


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
    # Importing gensim takes a second, which only a catalogue need wait for.
    from gensim.corpora import Dictionary
    from gensim.models import TfidfModel
    from gensim.similarities import SparseMatrixSimilarity

    training = [item for item in training if item.references]
    title = title_field(training)
    known, sought = ([split_words(item.fields.get(title, "")) for item in it] for it in (training, items))
    if not (words := Dictionary(known)):
        return None
    weights = TfidfModel(dictionary=words)
    index = SparseMatrixSimilarity([weights[words.doc2bow(it)] for it in known], num_features=len(words))
    queries = batched((weights[words.doc2bow(it)] for it in sought), QUERY_BATCH)
    rows = (row for batch in queries for row in index[batch].reshape(len(batch), -1).argmax(axis=1))
    return [training[row].references[0] for row in rows]


def title_field(items: Sequence[Item]) -> str:
    """The one that is called so, or else the one with the most different values."""
    values = defaultdict(set)
    for item in items:
        for name, value in item.fields.items():
            values[name].add(value)
    return max(values, key=lambda name: (bool(_TITLE.fullmatch(name)), len(values[name])), default="")
