"""What a score is worth: three ways of writing with no model at all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paracap.core.items import Item
from paracap.encoders.store import Store
from paracap.evaluation.significance import misplace
from paracap.inference.streams import batched
from paracap.metrics.scorer import Scorer

FIXED_PARAGRAPH_ITEMS = 192
MOST_BYTES_SEARCHED = 10**9


class System(NamedTuple):
    name: str
    about: str
    paragraphs: Sequence[str]


def baselines(items: Sequence[Item], rows: Sequence[int], paragraphs: Sequence[str], store: Store) -> list[System]:
    """For the `rows` of `items`, which are the store's rows too. `paragraphs` are the model's for those."""
    training = by_content(items, "train")
    searched = training[: max(MOST_BYTES_SEARCHED // store.take([0]).vectors.nbytes, 1)]
    nearest = [items[searched[it]].references[0] for it in _nearest(store, rows, searched)]
    fixed = fixed_paragraph([items[row] for row in training[:FIXED_PARAGRAPH_ITEMS]])
    return [
        System("Nearest photo", f"the text of the most alike of {len(searched):,} training photos", nearest),
        System("Fixed paragraph", "one typical training text for every photo", [fixed] * len(rows)),
        System("Wrong photo", "the model's paragraphs, each moved to another photo", misplace(paragraphs)),
    ]


def by_content(items: Sequence[Item], split: str) -> list[int]:
    """A split's rows, in an order whose start is as good as a random draw and is the same for every model."""
    return sorted((row for row, it in enumerate(items) if it.split == split), key=lambda row: items[row].photo.digest)


def fixed_paragraph(training: Sequence[Item]) -> str:
    """Of the first third's texts, the one that scores the best CIDEr on the other items."""
    count = max(len(training) // 3, 1)
    candidates, scorer = [it.references[0] for it in training[:count]], Scorer(training[count:] or training, ["cider"])
    return max(candidates, key=lambda text: scorer.score([text] * len(scorer.items))["cider"].overall)


def _nearest(store: Store, rows: Sequence[int], searched: Sequence[int]) -> list[int]:
    """For each of `rows`, its nearest's place in `searched`: by the cosine, once what all photos share is removed."""
    sought, known = (np.vstack([store.take(batch).pooled() for batch in batched(it, 64)]) for it in (rows, searched))
    centre = known.mean(0)
    known = known - centre
    return ((sought - centre) @ known.T / np.linalg.norm(known, axis=1).clip(1e-9)).argmax(1).tolist()
