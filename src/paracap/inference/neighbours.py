"""Consensus for a bundle of format 1, which holds the training texts and consults those nearest to a photo.

Nothing writes such a file any more. Any change here changes what those bundles write.
"""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from paracap.inference.backend import Floats, Ids
from paracap.inference.consensus import ORDER_WEIGHTS, Consensus, words_said_once
from paracap.inference.regions import Regions
from paracap.inference.sentences import Marks
from paracap.text.vocabulary import PAD, START


class Neighbours:
    def __init__(self, file: Path, marks: Marks) -> None:
        with np.load(file, allow_pickle=False) as arrays:
            self.centre, self.projection, self.text_vectors = (
                arrays[name].astype(np.float32) for name in ("centre", "projection", "text_vectors")
            )
            tokens = arrays["tokens"].astype(np.int64)
        self.marks = marks
        self.said_once = words_said_once(tokens, marks)
        self.texts = np.split(tokens, np.flatnonzero(tokens == START)[1:])
        self.per_text = (np.bincount(tokens, minlength=len(marks.is_word)) / len(self.texts)).astype(np.float32)
        self.count = math.ceil(math.sqrt(len(self.texts)) / 2)

    def consensus(self, regions: Regions, weight: float) -> Consensus:
        photos = np.stack([(photo - self.centre) @ self.projection for photo in regions.pooled()])
        photos /= np.maximum(np.linalg.norm(photos, axis=1, keepdims=True), 1e-9)
        nearest = (np.argsort(-(self.text_vectors @ photo), kind="stable")[: self.count] for photo in photos)
        texts = [[self.texts[number] for number in numbers] for numbers in nearest]
        paid = self.marks.is_word | self.marks.is_stop
        return Consensus(_Pay(texts, self.per_text), paid, self.said_once, self.marks, weight)


class _Pay:
    def __init__(self, neighbours: Sequence[Sequence[Ids]], per_text: Floats) -> None:
        """`neighbours` holds as many texts for each photo, each beginning with the start token."""
        self.count = len(neighbours[0])
        joined = [np.concatenate(texts) for texts in neighbours]
        self.texts = np.full((len(joined), max(map(len, joined))), PAD, np.int32)
        for row, tokens in zip(self.texts, joined, strict=True):
            row[: len(tokens)] = tokens
        uses = np.stack([np.bincount(tokens, minlength=len(per_text)) for tokens in joined])
        self.word_pay = np.maximum(np.sqrt(uses / self.count) - np.sqrt(per_text), 0).astype(np.float32)

    def __call__(self, written: Ids, photos: Ids) -> Floats:
        own = np.pad(written, ((0, 0), (len(ORDER_WEIGHTS), 0)), constant_values=START).astype(np.int32)
        pay = ORDER_WEIGHTS[0] * self.word_pay[photos]
        # Places in the neighbours and in the paragraph itself, narrowed to those that follow its last words.
        own_row, own_at = np.nonzero(own != START)
        pay[own_row, own[own_row, own_at]] = 0
        row, at = np.nonzero(self.texts[photos, :-1] == own[:, -1:])
        at = at + 1
        size = pay.shape[1]
        for back, order_weight in enumerate(ORDER_WEIGHTS[1:], 1):
            follows = self.texts[photos[row], np.maximum(at - back, 0)] == own[row, -back]
            row, at = row[follows], at[follows]
            follows = own[own_row, own_at - back] == own[own_row, -back]
            own_row, own_at = own_row[follows], own_at[follows]
            cells, uses = np.unique(row * size + self.texts[photos[row], at], return_counts=True)
            new = ~np.isin(cells, own_row * size + own[own_row, own_at])
            pay[np.divmod(cells[new], size)] += order_weight * np.sqrt(uses[new] / self.count)
        return pay
