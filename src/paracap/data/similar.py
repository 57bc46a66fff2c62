"""Find the described item that is most like another, by TF-IDF over the words of their fields.

A shop writes a family of products alike, and a small model recalls that wording far less well than it copies it. So the
nearest item's text can be one more field. It comes from the data or the sheet, and a bundle still holds no text.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from paracap.core.items import SIMILAR_TEXT, Item, in_split
from paracap.text.words import split_words

QUERY_BATCH = 64
_COLOUR = re.compile(r"(?i)colou?r")


def with_similar_texts(items: Sequence[Item]) -> list[Item]:
    """Each is given a training text from another group, since a held-out item's own group is never in train."""
    training = [item for item in in_split(items, "train") if item.references]
    known, sought = ([field_words(item.fields) for item in it] for it in (training, items))
    rows = nearest_rows(sought, known, ([item.group for item in items], [item.group for item in training]))
    return [
        item if row is None else replace(item, fields={**item.fields, SIMILAR_TEXT: training[row].references[0]})
        for item, row in zip(items, rows, strict=True)
    ]


def field_words(fields: Mapping[str, str]) -> list[str]:
    """Less the item's colours, which say nothing of how it is described, and which the model gets anyway."""
    colours = set(split_words(" ".join(value for name, value in fields.items() if _COLOUR.search(name))))
    return [word for word in split_words(" ".join(fields.values())) if word not in colours]


def nearest_rows(
    sought: Sequence[list[str]], known: Sequence[list[str]], groups: tuple[Sequence[str], Sequence[str]] | None = None
) -> list[int | None]:
    """For each list of words, the most alike of `known` outside its own group. None if no telling word is shared."""
    from scipy.sparse import csr_array  # Slow to import, and most models read no similar text.

    rows_with = Counter(word for words in known for word in dict.fromkeys(words))
    if not rows_with or not sought:
        return [None] * len(sought)
    column = {word: at for at, word in enumerate(rows_with)}

    def vectors(texts: Sequence[list[str]]) -> csr_array:
        """[texts, words], each row of length 1."""
        values, columns, ends = list[float](), list[int](), [0]
        for words in texts:
            counts = Counter(word for word in words if word in column)
            weights = [count * math.log(len(known) / rows_with[word]) for word, count in counts.items()]
            length = math.hypot(*weights) or 1
            values += (weight / length for weight in weights)
            columns += map(column.__getitem__, counts)
            ends.append(len(values))
        return csr_array((values, columns, ends), (len(texts), len(column)))

    index, queries, found = vectors(known).T.tocsr(), vectors(sought), list[int | None]()
    labels = np.unique([*groups[0], *groups[1]], return_inverse=True)[1] if groups else None
    for start in range(0, len(sought), QUERY_BATCH):
        likeness = (queries[start : start + QUERY_BATCH] @ index).toarray()
        if labels is not None:
            likeness[labels[start : start + len(likeness), None] == labels[len(sought) :]] = 0
        found += (int(row.argmax()) if row.any() else None for row in likeness)
    return found
