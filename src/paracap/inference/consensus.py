"""MERGED: Lean a search towards what people wrote about like photos.

The policy knows how a sentence goes, but from few photos it learns only the commonest things to say. Each next word is
therefore paid for the n-grams that it would add to the paragraph, by how often texts about such a photo use them.

Consensus from counts: how often each cluster of training texts uses each common phrase.

Shapes: C clusters, P phrases, D the encoder's width.

Consensus for a bundle of format 1, which holds the training texts and consults those nearest to a photo.

Nothing writes such a file any more. Any change here changes what those bundles write.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from paracap.core.files import replacing
from paracap.inference.backend import Floats, Ids
from paracap.inference.filters import Punctuation
from paracap.inference.regions import Regions
from paracap.text.vocabulary import PAD, SPECIAL_TOKENS, START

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
    punctuation: Punctuation
    weight: float

    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        stops = self.punctuation.is_stop[written]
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


def words_said_once(tokens: Ids, punctuation: Punctuation) -> NDArray[np.bool_]:
    """[vocabulary]: the words that a sentence seldom has twice. `tokens` are texts, each after a start token."""
    size = len(punctuation.is_word)
    sentences = np.cumsum(punctuation.is_stop[tokens] | (tokens == START))
    pairs, uses = np.unique(sentences * size + tokens, return_counts=True)
    twice, at_all = np.bincount(pairs % size, uses > 1, size), np.bincount(pairs % size, minlength=size)
    return punctuation.is_word & (twice <= ECHO_SHARE * at_all)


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
    def __init__(self, table: PhraseTable, punctuation: Punctuation) -> None:
        self.table, self.punctuation = table, punctuation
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
        paid = np.arange(len(self.punctuation.is_word)) >= len(SPECIAL_TOKENS)
        return Consensus(partial(self._pay, worth), paid, self.table.said_once, self.punctuation, STRENGTH * weight)

    def expected_uses(self, photo: Floats) -> NDArray[np.float64]:
        """[D] -> [P], in a text about the photo."""
        fit = (photo - self.table.centre) @ self.table.projection
        shares = np.exp(SHARPNESS * (fit - fit.max()) / max(fit.std(), 1e-9))
        uses = np.bincount(self._columns, shares[self._clusters] * self._uses, len(self._last))
        return uses / (shares @ self.table.sizes)

    def _pay(self, worth: Floats, written: Ids, photos: Ids) -> Floats:
        """[rows, vocabulary]. A paragraph is paid for each phrase once."""
        pay = np.zeros((len(written), len(self.punctuation.is_word)), np.float32)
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
        return (
            contexts.astype(np.int64)
            @ len(self.punctuation.is_word) ** np.arange(contexts.shape[1], dtype=np.int64)[::-1]
        )


class Neighbours:
    def __init__(self, file: Path, punctuation: Punctuation) -> None:
        with np.load(file, allow_pickle=False) as arrays:
            self.centre, self.projection, self.text_vectors = (
                arrays[name].astype(np.float32) for name in ("centre", "projection", "text_vectors")
            )
            tokens = arrays["tokens"].astype(np.int64)
        self.punctuation = punctuation
        self.said_once = words_said_once(tokens, punctuation)
        self.texts = np.split(tokens, np.flatnonzero(tokens == START)[1:])
        self.per_text = (np.bincount(tokens, minlength=len(punctuation.is_word)) / len(self.texts)).astype(np.float32)
        self.count = math.ceil(math.sqrt(len(self.texts)) / 2)

    def consensus(self, regions: Regions, weight: float) -> Consensus:
        photos = np.stack([(photo - self.centre) @ self.projection for photo in regions.pooled()])
        photos /= np.maximum(np.linalg.norm(photos, axis=1, keepdims=True), 1e-9)
        nearest = (np.argsort(-(self.text_vectors @ photo), kind="stable")[: self.count] for photo in photos)
        texts = [[self.texts[number] for number in numbers] for numbers in nearest]
        paid = self.punctuation.is_word | self.punctuation.is_stop
        return Consensus(_Pay(texts, self.per_text), paid, self.said_once, self.punctuation, weight)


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
