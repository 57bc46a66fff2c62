"""Lean a search towards what people wrote about like photos.

The policy knows how a sentence goes, but from few photos it learns only the commonest things to say. Each next word is
therefore paid for the n-grams that it would add to the paragraph, by how often texts about such a photo use them.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from paracap.inference.backend import Floats, Ids
from paracap.inference.sentences import Marks
from paracap.text.vocabulary import START

# What words, pairs, triples and fours are worth.
ORDER_WEIGHTS = (1.0, 1.0, 1.5, 2.0)
# About what an ordinary word earns. Unless it were taken off, a sentence would gain by never ending.
USUAL_PAY = 0.8
# As in "a bus beside the bus". A word is exempt if this share of the sentences that have it, have it twice.
ECHO_COST, ECHO_SHARE = 0.5, 0.1


@dataclass(frozen=True)
class Consensus:
    pay: Callable[[Ids, Ids], Floats]  # From the rows' tokens and photos to what each next token earns.
    paid: NDArray[np.bool_]  # [vocabulary]: the tokens that earn it.
    said_once: NDArray[np.bool_]
    marks: Marks
    weight: float

    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        stops = self.marks.is_stop[written]
        # The policy opens the paragraph alone. It names the subject better than a list of likely words does.
        rows = np.flatnonzero(stops.any(axis=1))
        if not len(rows):
            return
        written, stops = written[rows], stops[rows]
        pay = self.pay(written, photos[rows])
        in_open_sentence = np.cumsum(stops[:, ::-1], axis=1)[:, ::-1] == 0
        row, place = np.nonzero(in_open_sentence & self.said_once[written])
        pay[row, written[row, place]] = -ECHO_COST
        log_probs[rows] += self.weight * (pay - USUAL_PAY) * self.paid


def words_said_once(tokens: Ids, marks: Marks) -> NDArray[np.bool_]:
    """[vocabulary]: the words that a sentence seldom has twice. `tokens` are texts, each after a start token."""
    size = len(marks.is_word)
    sentences = np.cumsum(marks.is_stop[tokens] | (tokens == START))
    pairs, uses = np.unique(sentences * size + tokens, return_counts=True)
    twice, at_all = np.bincount(pairs % size, uses > 1, size), np.bincount(pairs % size, minlength=size)
    return marks.is_word & (twice <= ECHO_SHARE * at_all)
