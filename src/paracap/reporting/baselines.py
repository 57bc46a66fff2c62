"""What a score is worth: the model beside its rival and beside three ways of writing with no model at all."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from paracap.core.items import Item
from paracap.encoders.store import Store
from paracap.evaluation.bundle import misplace
from paracap.evaluation.significance import METRIC, lead
from paracap.inference.backend import Floats
from paracap.inference.streams import batched
from paracap.metrics.ngrams import NgramReferences
from paracap.metrics.scorer import Scorer
from paracap.metrics.scores import Difference, Interval
from paracap.text.scored_words import tokenize

METRICS = (METRIC, "bleu_4", "rouge_l")
CANDIDATES, JUDGING_PHOTOS = 64, 128
MOST_BYTES_SEARCHED = 10**9


class Writer(NamedTuple):
    name: str
    about: str
    paragraphs: Sequence[str]


class Standing(NamedTuple):
    writer: Writer
    scores: Mapping[str, float | None]
    intervals: Mapping[str, Interval]
    lead: Difference | None  # The model's over this writer, in CIDEr. None for the model itself.


def compare(photos: Sequence[Item], writers: Sequence[Writer]) -> list[Standing]:
    """The first writer is the model."""
    scorer = Scorer([item.references for item in photos], METRICS)
    scored = [scorer.score(writer.paragraphs) for writer in writers]
    return [
        Standing(writer, own.overall, own.intervals(), None if own is scored[0] else lead(scored[0], own))
        for writer, own in zip(writers, scored, strict=True)
    ]


def yardsticks(photos: Sequence[Item], rows: Sequence[int], paragraphs: Sequence[str], store: Store) -> list[Writer]:
    """For the `rows` of `photos`, which are the store's rows too. `paragraphs` are the model's for those."""
    training = by_content(photos, "train")
    searched = training[: max(MOST_BYTES_SEARCHED * len(store.vectors) // store.vectors.nbytes, 1)]
    nearest = [photos[searched[it]].references[0] for it in _nearest(_pooled(store, rows), _pooled(store, searched))]
    fixed = fixed_paragraph([photos[row] for row in training[: CANDIDATES + JUDGING_PHOTOS]])
    return [
        Writer("Nearest photo", f"the text of the most alike of {len(searched):,} training photos", nearest),
        Writer("Fixed paragraph", "one typical training text for every photo", [fixed] * len(rows)),
        Writer("Wrong photo", "the model's paragraphs, each moved to another photo", misplace(paragraphs)),
    ]


def by_content(photos: Sequence[Item], split: str) -> list[int]:
    """A split's rows, in an order whose start is as good as a random draw and is the same for every model."""
    rows = (row for row, item in enumerate(photos) if item.split == split)
    return sorted(rows, key=lambda row: photos[row].photo.digest)


def fixed_paragraph(training: Sequence[Item]) -> str:
    """Of the first third's texts, the one that scores the best CIDEr on the other photos."""
    count = max(len(training) // 3, 1)
    candidates, judging = [item.references[0] for item in training[:count]], training[count:] or training
    references = NgramReferences([[tokenize(text) for text in item.references] for item in judging])
    every = range(len(judging))
    return max(candidates, key=lambda text: references.match(every, [tokenize(text)] * len(every)).cider.sum())


def _pooled(store: Store, rows: Sequence[int]) -> Floats:
    """[photos, width]: the mean of each photo's regions."""
    return np.stack(
        [
            vectors[mask].mean(0, dtype=np.float32)
            for batch in batched(rows, 64)
            for vectors, mask in zip(store.vectors.take(batch), store.mask.take(batch), strict=True)
        ]
    )


def _nearest(sought: Floats, known: Floats) -> list[int]:
    """By the cosine, once what all photos share is taken away."""
    centre = known.mean(0)
    known = known - centre
    return ((sought - centre) @ known.T / np.linalg.norm(known, axis=1).clip(1e-9)).argmax(1).tolist()
