"""Consensus from counts: how often each cluster of training texts uses each common phrase.

Shapes: C clusters, P phrases, D the encoder's width.
"""

from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from paracap.core.files import replacing
from paracap.inference.backend import Floats, Ids
from paracap.inference.consensus import ORDER_WEIGHTS, Consensus
from paracap.inference.regions import Regions
from paracap.inference.sentences import Marks
from paracap.text.vocabulary import PAD, SPECIAL_TOKENS

LONGEST = len(ORDER_WEIGHTS)
# A cluster that suits a photo one standard deviation better counts e ** this times as much.
SHARPNESS = 2.0
# Of what a word, and a longer phrase, would earn for any photo, the share that is taken off.
WORD_DISCOUNT, PHRASE_DISCOUNT = 1.0, 0.5
# At the full decode.consensus, a mixture pays for every likely colour at once, and sentences list them.
STRENGTH = 0.5


class PhraseTable(NamedTuple):
    """All that a bundle holds for consensus. Nothing in it belongs to one text."""

    phrases: NDArray[np.int32]  # [P, LONGEST], padded on the left, and sorted.
    uses: NDArray[np.uint16]  # [C, P]
    sizes: NDArray[np.int32]  # [C], in texts.
    said_once: NDArray[np.bool_]  # [vocabulary]
    centre: Floats  # [D]
    projection: Floats  # [D, C], from a photo to how well each cluster suits it.

    @classmethod
    def load(cls, file: Path) -> Self:
        with np.load(file, allow_pickle=False) as arrays:
            return cls(*(arrays[name] for name in cls._fields))

    def save(self, file: Path) -> None:
        with replacing(file) as draft, draft.open("wb") as stream:
            np.savez_compressed(stream, **self._asdict())


class Phrases:
    def __init__(self, table: PhraseTable, marks: Marks) -> None:
        self.table, self.marks = table, marks
        self._contexts, self._last = self._keys(table.phrases[:, :-1]), table.phrases[:, -1]
        self._clusters, self._columns = np.nonzero(table.uses)
        self._uses = table.uses[self._clusters, self._columns]
        orders = np.count_nonzero(table.phrases != PAD, axis=1)
        self._weights = np.array(ORDER_WEIGHTS)[orders - 1]
        discounts = np.where(orders == 1, WORD_DISCOUNT, PHRASE_DISCOUNT)
        self._baseline = np.sqrt(table.uses.sum(axis=0) / table.sizes.sum()) * discounts

    def consensus(self, regions: Regions, weight: float) -> Consensus:
        # One photo at a time, since a matrix product's rounding depends on its other rows.
        rates = (self.expected_uses(photo) for photo in regions.pooled())
        # The root keeps a common phrase from drowning the rest.
        worth = np.array([self._weights * np.maximum(np.sqrt(it) - self._baseline, 0) for it in rates], np.float32)
        # Commas too, or a sentence that had nothing left to earn would run on in them for free.
        paid = np.arange(len(self.marks.is_word)) >= len(SPECIAL_TOKENS)
        return Consensus(partial(self._pay, worth), paid, self.table.said_once, self.marks, STRENGTH * weight)

    def expected_uses(self, photo: Floats) -> NDArray[np.float64]:
        """[D] -> [P], in a text about the photo."""
        fit = (photo - self.table.centre) @ self.table.projection
        shares = np.exp(SHARPNESS * (fit - fit.max()) / max(fit.std(), 1e-9))
        uses = np.bincount(self._columns, shares[self._clusters] * self._uses, len(self._last))
        return uses / (shares @ self.table.sizes)

    def _pay(self, worth: Floats, written: Ids, photos: Ids) -> Floats:
        """[rows, vocabulary]. A paragraph is paid for each phrase once."""
        pay = np.zeros((len(written), len(self.marks.is_word)), np.float32)
        own = np.pad(written, ((0, 0), (LONGEST, 0)), constant_values=PAD)
        # The places in each paragraph that follow the same tokens as it now ends in.
        own_row, own_at = np.nonzero(own != PAD)
        for before in range(min(LONGEST, written.shape[1] + 1)):
            if before:
                follows = own[own_row, own_at - before] == own[own_row, -before]
                own_row, own_at = own_row[follows], own_at[follows]
            keys = self._keys(own[:, own.shape[1] - before :])
            first, stop = (np.searchsorted(self._contexts, keys, side) for side in ("left", "right"))
            row = np.repeat(np.arange(len(own)), stop - first)
            phrase = np.arange(len(row)) + (stop - np.cumsum(stop - first))[row]
            earned = np.zeros_like(pay)
            earned[row, self._last[phrase]] = worth[photos[row], phrase]
            earned[own_row, own[own_row, own_at]] = 0
            pay += earned
        return pay

    def _keys(self, contexts: NDArray[np.integer]) -> Ids:
        """Each row's tokens as the digits of one number. The padding is 0, so it changes nothing."""
        return contexts.astype(np.int64) @ len(self.marks.is_word) ** np.arange(contexts.shape[1], dtype=np.int64)[::-1]
