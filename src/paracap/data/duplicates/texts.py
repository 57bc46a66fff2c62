"""Find texts that are the same or nearly so, and too long for that to be chance: a product's variants have such."""

import zlib
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from paracap.data.duplicates.index import Pairs, Rows, close_pairs, clusters
from paracap.text.words import is_unspaced, split_words

# Flickr8k's writers often chose the same six words for different photos, and hardly ever the same ten.
MIN_WORDS = 10
# The Jaccard similarity of two texts' word pairs. Changing one word in fifteen leaves this much.
MIN_SIMILARITY = 0.75
# A word pair in more different texts than both of these is boilerplate, such as a shop's terms of delivery.
BOILERPLATE_TEXTS, BOILERPLATE_SHARE = 20, 0.05
# Texts that are nothing but such pairs are compared whole, and more strictly. They are a large family of variants,
# unless they make up this share of all the texts: then they are the data's template.
MIN_WHOLE_SIMILARITY, TEMPLATE_SHARE = 0.85, 1 / 3
MIN_TEMPLATE_TEXTS = 10
SORTS, HASHES_A_SORT = 24, 4

Hashes = NDArray[np.uint64]


def long_wording(text: str) -> list[str]:
    """Its words without case or punctuation, or none if it is so short that two people might write it."""
    words = [token for token in split_words(text) if token[0].isalnum()]
    # A script without spaces has a token a character, and about two characters a word.
    characters = 0 if text.isascii() else sum(map(is_unspaced, words))
    return words if len(words) - characters / 2 >= MIN_WORDS else []


def cluster_texts(texts: Iterable[str]) -> Rows:
    """A label for each, which near-duplicates share. A short text has one of its own."""
    number_of = cache(lambda word: zlib.crc32(word.encode()))
    distinct: dict[bytes, int] = {}
    wordings = (np.array([*map(number_of, long_wording(text))], np.uint32).tobytes() for text in texts)
    rows = np.array([distinct.setdefault(it, len(distinct)) if it else -1 for it in wordings], np.intp)
    labels = len(distinct) + np.arange(len(rows))
    labels[rows >= 0] = clusters(len(distinct), _near_pairs([_word_pairs(it) for it in distinct]))[rows[rows >= 0]]
    return labels


def _word_pairs(wording: bytes) -> Hashes:
    words = np.frombuffer(wording, np.uint32).astype(np.uint64)
    return np.unique(words[:-1] << 32 | words[1:])


def _near_pairs(texts: list[Hashes]) -> Pairs:
    own = _without_boilerplate(texts)
    has_enough = np.array([len(it) >= MIN_WORDS - 1 for it in own], bool)
    distinctive, plain = np.flatnonzero(has_enough), np.flatnonzero(~has_enough)
    whole = _similar([texts[row] for row in plain], MIN_WHOLE_SIMILARITY)
    by_own_words = _similar([own[row] for row in distinctive], MIN_SIMILARITY)
    return np.vstack(
        [
            _in_clusters_under(TEMPLATE_SHARE * len(texts), plain[whole], len(texts)),
            # In a small data set no pair is common enough to be boilerplate, and a template joins every text.
            _in_clusters_under(max(len(texts), MIN_TEMPLATE_TEXTS), distinctive[by_own_words], len(texts)),
        ]
    )


def _in_clusters_under(size: float, pairs: Pairs, count: int) -> Pairs:
    labels = clusters(count, pairs)
    return pairs[np.bincount(labels)[labels[pairs[:, 0]]] < size]


def _without_boilerplate(texts: list[Hashes]) -> list[Hashes]:
    if len(texts) <= BOILERPLATE_TEXTS:
        return texts
    hashes, ends = np.concatenate(texts), np.cumsum([*map(len, texts)])
    values, uses = np.unique(hashes, return_counts=True)
    is_kept = ~np.isin(hashes, values[uses > max(BOILERPLATE_TEXTS, BOILERPLATE_SHARE * len(texts))])
    return [text[kept] for text, kept in zip(texts, np.split(is_kept, ends[:-1]), strict=True)]


def _similar(texts: list[Hashes], least: float) -> Pairs:
    """By MinHash (Broder, 1997), and then exactly."""
    if len(texts) < 2:
        return np.empty((0, 2), np.intp)
    hashes, starts = np.concatenate(texts), np.cumsum([0, *map(len, texts[:-1])])
    multipliers = np.random.RandomState(0).randint(2**64, size=SORTS * HASHES_A_SORT, dtype=np.uint64) | 1
    signatures = np.empty((len(texts), len(multipliers)), np.uint16)
    for column, multiplier in enumerate(multipliers):
        signatures[:, column] = np.minimum.reduceat(hashes * multiplier, starts) >> 32

    def may_be_close(left: Rows, right: Rows) -> NDArray[np.bool_]:
        # The estimate's standard error is under 0.05.
        return np.count_nonzero(signatures[left] == signatures[right], axis=1) >= (least - 0.15) * len(multipliers)

    candidates = close_pairs(signatures.view(np.uint64).T, may_be_close)
    return candidates[np.array([_jaccard(texts[left], texts[right]) >= least for left, right in candidates], bool)]


def _jaccard(ours: Hashes, theirs: Hashes) -> float:
    shared = len(np.intersect1d(ours, theirs, assume_unique=True))
    return shared / (len(ours) + len(theirs) - shared)
