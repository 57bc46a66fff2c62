"""Find the described item that is most like another, by TF-IDF over the words of their fields.

A shop writes a family of products alike, and a small model recalls that wording far less well than it copies it. So the
nearest item's text can be one more field. It comes from the data or the sheet, and a bundle still holds no text.
"""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from paracap.core.items import SIMILAR_TEXT, Item, in_split
from paracap.text.words import split_words

QUERY_BATCH = 64
_COLOUR = re.compile(r"(?i)colou?r")


class Described(NamedTuple):
    fields: Mapping[str, str]
    text: str
    group: str


def with_similar_texts(items: Sequence[Item]) -> list[Item]:
    """Each is given a training text from another group, since a held-out item's own group is never in train."""
    training = [Described(it.fields, it.references[0], it.group) for it in in_split(items, "train") if it.references]
    texts = similar_texts([(item.fields, item.group) for item in items], training)
    return [
        replace(item, fields={**item.fields, SIMILAR_TEXT: text}) if text else item
        for item, text in zip(items, texts, strict=True)
    ]


def similar_texts(sought: Sequence[tuple[Mapping[str, str], str]], described: Sequence[Described]) -> list[str | None]:
    """For each item's fields and group, the text of the most similar item in another group."""
    groups = [group for _, group in sought], [it.group for it in described]
    rows = nearest_rows([_words(fields) for fields, _ in sought], [_words(it.fields) for it in described], groups)
    return [None if row is None else described[row].text for row in rows]


def _words(fields: Mapping[str, str]) -> list[str]:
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
    numbers: dict[str, int] = {}
    own, theirs = (np.array([numbers.setdefault(it, len(numbers)) for it in side]) for side in groups or ([], []))
    for start in range(0, len(sought), QUERY_BATCH):
        likeness = (queries[start : start + QUERY_BATCH] @ index).toarray()
        if groups:
            likeness[own[start : start + QUERY_BATCH, None] == theirs] = 0
        found += (int(row.argmax()) if row.any() else None for row in likeness)
    return found
