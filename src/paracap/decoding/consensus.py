"""Lean a search towards what people wrote about like photos.

The policy knows how a sentence goes, but from few photos it learns only the commonest things to say. Each next word is
therefore paid for the n-grams that it would add to the paragraph, by how often the photo's neighbours use them.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from paracap.decoding.backend import Floats, Ids
from paracap.decoding.sentences import Marks
from paracap.text.vocabulary import PAD, START

# What words, pairs, triples and fours are worth.
ORDER_WEIGHTS = (1.0, 1.0, 1.5, 2.0)
# About what an ordinary word earns. Unless it were taken off, a sentence would gain by never ending.
USUAL_PAY = 0.8
# As in "a bus beside the bus". A word is exempt if this share of the sentences that have it, have it twice.
ECHO_COST, ECHO_SHARE = 0.5, 0.1


class Usage(NamedTuple):
    """How all the texts use each token, [vocabulary]."""

    per_text: Floats
    said_once: NDArray[np.bool_]  # A word that a sentence seldom has twice.

    @classmethod
    def of(cls, tokens: Ids, marks: Marks) -> Self:
        """`tokens` are the texts end to end, each after a start token."""
        size = len(marks.is_word)
        sentences = np.cumsum(marks.is_stop[tokens] | (tokens == START))
        pairs, uses = np.unique(sentences * size + tokens, return_counts=True)
        twice, at_all = np.bincount(pairs % size, uses > 1, size), np.bincount(pairs % size, minlength=size)
        per_text = np.bincount(tokens, minlength=size) / np.count_nonzero(tokens == START)
        return cls(per_text.astype(np.float32), marks.is_word & (twice <= ECHO_SHARE * at_all))


class Consensus:
    def __init__(self, neighbours: Sequence[Sequence[Ids]], usage: Usage, marks: Marks, weight: float) -> None:
        """`neighbours` holds as many texts for each photo, each beginning with the start token."""
        self.usage, self.marks, self.weight = usage, marks, weight
        self.count = len(neighbours[0])
        joined = [np.concatenate(texts) for texts in neighbours]
        self.texts = np.full((len(joined), max(map(len, joined))), PAD, np.int32)
        for row, tokens in zip(self.texts, joined, strict=True):
            row[: len(tokens)] = tokens
        uses = np.stack([np.bincount(tokens, minlength=len(marks.is_word)) for tokens in joined])
        # A single word counts only as far as these texts use it more than all texts do.
        self.word_pay = np.maximum(np.sqrt(uses / self.count) - np.sqrt(usage.per_text), 0).astype(np.float32)

    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        stops = self.marks.is_stop[written]
        # The policy opens the paragraph alone. It names the subject better than a list of likely words does.
        rows = np.flatnonzero(stops.any(axis=1))
        if not len(rows):
            return
        written, stops = written[rows], stops[rows]
        pay = self._pay(written, photos[rows])
        in_open_sentence = np.cumsum(stops[:, ::-1], axis=1)[:, ::-1] == 0
        row, place = np.nonzero(in_open_sentence & self.usage.said_once[written])
        pay[row, written[row, place]] = -ECHO_COST
        log_probs[rows] += self.weight * (pay - USUAL_PAY) * (self.marks.is_word | self.marks.is_stop)

    def _pay(self, written: Ids, photos: Ids) -> Floats:
        """[rows, vocabulary]. An n-gram is paid for once, and the root keeps a common one from drowning the rest."""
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
