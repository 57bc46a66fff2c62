"""Consensus decoding: a logit filter that leans a search towards what people wrote about similar photos.

From few photos a policy learns only the commonest things to say. Each next token therefore gets a bonus for the n-grams
that it would add to the paragraph, by how often texts about such a photo use them.

Shapes: C clusters of training texts, P phrases, D the encoder's width, V the vocabulary.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from paracap.core.files import replacing
from paracap.inference.backend import Floats, Ids
from paracap.inference.encoder import Regions
from paracap.inference.filters import Flags, Punctuation

# What words, bigrams, trigrams and 4-grams are worth.
ORDER_WEIGHTS = (1.0, 1.0, 1.5, 2.0)
LONGEST = len(ORDER_WEIGHTS)
# About what an ordinary word earns. Unless it were taken off, a sentence would gain by never ending.
USUAL_BONUS = 0.8
# As in "a bus beside the bus". A word is exempt if this share of the sentences that have it, have it twice.
ECHO_COST, ECHO_SHARE = 0.5, 0.1
# A cluster that suits a photo one standard deviation better counts e ** this times as much.
SHARPNESS = 2.0
# Of what a word, and a longer phrase, would earn for any photo, the share that is taken off.
WORD_DISCOUNT, PHRASE_DISCOUNT = 1.0, 0.5
# At the full decode.consensus, a mixture of clusters rewards every likely colour at once, and sentences list them.
STRENGTH = 0.5


class Consensus(NamedTuple):
    bonus: Callable[[Ids, Ids], Floats]  # From the rows' tokens and photos to what each next token earns, [rows, V].
    eligible: Flags  # [V]
    said_once: Flags  # [V]
    is_stop: Flags  # [V]
    weight: float

    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        stops = self.is_stop[written]
        # The policy writes the first sentence alone. It names the subject better than a list of likely words does.
        rows = np.flatnonzero(stops.any(axis=1))
        if not len(rows):
            return
        written, stops = written[rows], stops[rows]
        bonus = self.bonus(written, photos[rows])
        in_open_sentence = np.cumsum(stops[:, ::-1], axis=1)[:, ::-1] == 0
        row, place = np.nonzero(in_open_sentence & self.said_once[written])
        bonus[row, written[row, place]] = -ECHO_COST
        log_probs[rows] += self.weight * (bonus - USUAL_BONUS) * self.eligible


def words_said_once(tokens: Ids, punctuation: Punctuation) -> Flags:
    """[V]: the words that a sentence seldom has twice. `tokens` are texts, each after a start token."""
    size = len(punctuation.is_word)
    sentences = np.cumsum(punctuation.is_stop[tokens] | (tokens == punctuation.special.start))
    pairs, uses = np.unique(sentences * size + tokens, return_counts=True)
    twice, at_all = np.bincount(pairs % size, uses > 1, size), np.bincount(pairs % size, minlength=size)
    return punctuation.is_word & (twice <= ECHO_SHARE * at_all)


class PhraseTable(NamedTuple):
    """How often each cluster uses each common phrase. Nothing in it belongs to one text."""

    phrases: NDArray[np.int32]  # [P, LONGEST], padded on the left, and sorted.
    uses: NDArray[np.uint16]  # [C, P]
    sizes: NDArray[np.int32]  # [C], in texts.
    said_once: Flags  # [V]
    centre: Floats  # [D]
    projection: Floats  # [D, C], from a photo to how well each cluster suits it.

    @classmethod
    def load(cls, file: Path) -> Self:
        with np.load(file, allow_pickle=False) as arrays:
            return cls(**arrays)

    def save(self, file: Path) -> None:
        with replacing(file) as temp, temp.open("wb") as stream:
            np.savez_compressed(stream, **self._asdict())


class Phrases:
    def __init__(self, table: PhraseTable, punctuation: Punctuation) -> None:
        self.table, self.punctuation = table, punctuation
        self._pad, self._size = punctuation.special.pad, len(punctuation.is_word)
        self._contexts, self._last = self._keys(table.phrases[:, :-1]), table.phrases[:, -1]
        self._clusters, self._columns = np.nonzero(table.uses)
        self._uses = table.uses[self._clusters, self._columns]
        orders = np.count_nonzero(table.phrases != self._pad, axis=1)
        self._weights = np.array(ORDER_WEIGHTS)[orders - 1]
        discounts = np.where(orders == 1, WORD_DISCOUNT, PHRASE_DISCOUNT)
        self._baseline = np.sqrt(table.uses.sum(axis=0) / table.sizes.sum()) * discounts

    def consensus(self, regions: Regions, weight: float) -> Consensus:
        # One photo at a time, since a matrix product's rounding depends on its other rows.
        rates = map(self.expected_uses, regions.pooled())
        # The root keeps a common phrase from drowning the rest.
        worth = np.array([self._weights * np.maximum(np.sqrt(it) - self._baseline, 0) for it in rates], np.float32)
        # Commas too, or a sentence that had nothing left to earn would run on in them for free.
        special, is_stop = self.punctuation.special, self.punctuation.is_stop
        eligible = ~np.isin(np.arange(self._size), [special.end, *special.never_written])
        return Consensus(partial(self._bonus, worth), eligible, self.table.said_once, is_stop, STRENGTH * weight)

    def expected_uses(self, photo: Floats) -> NDArray[np.float64]:
        """[D] -> [P], in a text about the photo."""
        fit = (photo - self.table.centre) @ self.table.projection
        shares = np.exp(SHARPNESS * (fit - fit.max()) / max(fit.std(), 1e-9))
        uses = np.bincount(self._columns, shares[self._clusters] * self._uses, len(self._last))
        return uses / (shares @ self.table.sizes)

    def _bonus(self, worth: Floats, written: Ids, photos: Ids) -> Floats:
        bonus = np.zeros((len(written), self._size), np.float32)
        own = np.pad(written, ((0, 0), (LONGEST, 0)), constant_values=self._pad)
        for before, used in zip(range(written.shape[1] + 1), _followers(own, own != self._pad), strict=False):
            keys = self._keys(own[:, own.shape[1] - before :])
            first, stop = (np.searchsorted(self._contexts, keys, side) for side in ("left", "right"))
            row = np.repeat(np.arange(len(own)), stop - first)
            phrase = np.arange(len(row)) + (stop - np.cumsum(stop - first))[row]
            earned = np.zeros_like(bonus)
            earned[row, self._last[phrase]] = worth[photos[row], phrase]
            earned[used] = 0  # A paragraph earns from each phrase once.
            bonus += earned
        return bonus

    def _keys(self, contexts: NDArray[np.integer]) -> Ids:
        """Each row's tokens as the digits of one number, in which padding is 0 and so changes nothing."""
        return (contexts.astype(np.int64) - self._pad) @ self._size ** np.arange(contexts.shape[1])[::-1]


class Neighbours:
    """For a bundle of format 1, which holds the training texts. Any change here changes what those bundles write."""

    def __init__(self, file: Path, punctuation: Punctuation) -> None:
        with np.load(file, allow_pickle=False) as arrays:
            self.centre, self.projection, self.text_vectors = (
                arrays[name].astype(np.float32) for name in ("centre", "projection", "text_vectors")
            )
            tokens = arrays["tokens"].astype(np.int64)
        self.punctuation, self.said_once = punctuation, words_said_once(tokens, punctuation)
        self.texts = np.split(tokens, np.flatnonzero(tokens == punctuation.special.start)[1:])
        self.per_text = (np.bincount(tokens, minlength=len(punctuation.is_word)) / len(self.texts)).astype(np.float32)
        self.count = math.ceil(math.sqrt(len(self.texts)) / 2)

    def consensus(self, regions: Regions, weight: float) -> Consensus:
        photos = np.stack([(photo - self.centre) @ self.projection for photo in regions.pooled()])
        photos /= np.maximum(np.linalg.norm(photos, axis=1, keepdims=True), 1e-9)
        nearest = (np.argsort(-(self.text_vectors @ photo), kind="stable")[: self.count] for photo in photos)
        joined = [np.concatenate([self.texts[number] for number in numbers]) for numbers in nearest]
        longest = max(map(len, joined))
        texts = np.array([np.pad(tokens, (0, longest - len(tokens))) for tokens in joined], np.int32)
        uses = np.stack([np.bincount(tokens, minlength=len(self.per_text)) for tokens in joined])
        words = np.maximum(np.sqrt(uses / self.count) - np.sqrt(self.per_text), 0).astype(np.float32)
        is_word, is_stop = self.punctuation.is_word, self.punctuation.is_stop
        return Consensus(partial(self._bonus, texts, words), is_word | is_stop, self.said_once, is_stop, weight)

    def _bonus(self, texts: NDArray[np.int32], words: Floats, written: Ids, photos: Ids) -> Floats:
        """`texts` joins each photo's neighbours, and `words` [photos, V] is what a word earns by itself."""
        start, bonus, size = self.punctuation.special.start, ORDER_WEIGHTS[0] * words[photos], words.shape[1]
        own = np.pad(written, ((0, 0), (LONGEST, 0)), constant_values=start)
        used_words, *used_phrases = _followers(own, own != start)
        bonus[used_words] = 0
        # Places in the neighbours, narrowed to those that follow the paragraph's last words.
        row, at = np.nonzero(texts[photos, :-1] == own[:, -1:])
        for back, (used_row, used_token) in enumerate(used_phrases, 1):
            follows = texts[photos[row], np.maximum(at + 1 - back, 0)] == own[row, -back]
            row, at = row[follows], at[follows]
            cells, uses = np.unique(row * size + texts[photos[row], at + 1], return_counts=True)
            new = ~np.isin(cells, used_row * size + used_token)
            bonus[np.divmod(cells[new], size)] += ORDER_WEIGHTS[back] * np.sqrt(uses[new] / self.count)
        return bonus


def _followers(own: Ids, is_written: Flags) -> Iterator[tuple[Ids, Ids]]:
    """For n from 0 to LONGEST - 1: the rows and tokens that have already followed the n tokens that a row ends in."""
    row, at = np.nonzero(is_written)
    for before in range(1, LONGEST + 1):
        yield row, own[row, at]
        follows = own[row, at - before] == own[row, -before]
        row, at = row[follows], at[follows]
