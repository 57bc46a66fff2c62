"""What n-gram scores hide: a system can score well while it repeats itself, breaks off, or says the same of all."""

from collections.abc import Iterable, Sequence
from itertools import chain, count
from string import punctuation

import numpy as np
import regex

from paracap.text.scored_words import tokenize
from paracap.text.sentences import split_sentences
from paracap.text.words import CLOSERS, SENTENCE_ENDS, UNMARKED_END, WIDE_CLOSERS

_LAST_MARKS = "".join(sorted(SENTENCE_ENDS)) + "…．｡"
_CLOSERS = CLOSERS + WIDE_CLOSERS
_UNMARKED_END = regex.compile(UNMARKED_END)
_LETTERS_AND_STOPS = str.maketrans(dict.fromkeys(f"{punctuation} ") | dict.fromkeys(SENTENCE_ENDS, "."))


def describe(paragraphs: Sequence[str], training_texts: Iterable[str] | None = None) -> dict[str, float]:
    """Describe one paragraph for each photo. Words are the scorer's, and shares run from 0 to 1.

    - `mean_words`
    - `distinct_words`, `distinct_bigrams`, `distinct_4grams`: counted over all the paragraphs
    - `repeats_sentence`: the share of paragraphs that hold the same sentence twice
    - `ends_mid_sentence`: the share that lack a closing full stop or the like
    - `overlap_between_photos`: the share of a paragraph's 4-grams that another, picked at random, has too
    - `copies_training`: the share that equal a training text word for word; only if those are given
    """
    words = [tokenize(paragraph) for paragraph in paragraphs]
    distinct_words, distinct_bigrams, paragraphs_with = _count_ngrams(words)
    description = {
        "mean_words": _mean([len(text) for text in words]),
        "distinct_words": distinct_words,
        "distinct_bigrams": distinct_bigrams,
        "distinct_4grams": len(paragraphs_with),
        "repeats_sentence": _mean([_repeats_sentence(paragraph) for paragraph in paragraphs]),
        "ends_mid_sentence": _mean([ends_mid_sentence(paragraph) for paragraph in paragraphs]),
        "overlap_between_photos": _overlap(paragraphs_with, len(paragraphs)),
    }
    if training_texts is not None:
        known = {" ".join(tokenize(text)) for text in training_texts}
        description["copies_training"] = _mean([" ".join(text) in known for text in words])
    return description


def _count_ngrams(texts: list[list[str]]) -> tuple[int, int, np.ndarray]:
    """The numbers of distinct words and bigrams, and for each distinct 4-gram the number of texts that have it."""
    word_ids: dict[str, int] = {}
    words = np.fromiter(map(word_ids.setdefault, chain.from_iterable(texts), count()), np.int64)
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    # The texts lie end to end, so an n-gram is real only where its first and last words have one owner.
    bigrams = _pair_ids(words[:-1], words[1:])
    real_bigrams = bigrams[owners[:-1] == owners[1:]]
    real = owners[:-3] == owners[3:]
    fourgrams = _pair_ids(bigrams[:-2][real], bigrams[2:][real])
    pairs = np.sort(fourgrams << 32 | owners[:-3][real])
    once_a_text = pairs[np.diff(pairs, prepend=-1) > 0] >> 32
    return len(word_ids), int(np.count_nonzero(np.bincount(real_bigrams))), np.bincount(once_a_text)


def _pair_ids(firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Number the distinct pairs from 0."""
    return np.unique(firsts << 32 | seconds, return_inverse=True)[1]


def _repeats_sentence(paragraph: str) -> bool:
    # Splitting sentences is slow. In one line of ASCII they end only at a stop, so most texts can be cleared sooner.
    if paragraph.isascii() and paragraph.isprintable():
        pieces = list(filter(None, paragraph.lower().translate(_LETTERS_AND_STOPS).split(".")))
        if len(set(pieces)) == len(pieces):
            return False
    sentences = [sentence.lower().rstrip(f"{_LAST_MARKS}{_CLOSERS} ") for sentence in split_sentences(paragraph)]
    return len(set(sentences)) < len(sentences)


def ends_mid_sentence(paragraph: str) -> bool:
    bare = paragraph.rstrip().rstrip(f"{_CLOSERS} ")
    return not (bare.endswith(tuple(_LAST_MARKS)) or _UNMARKED_END.match(bare, len(bare)))


def _overlap(paragraphs_with: np.ndarray, paragraphs: int) -> float:
    """Exact over every pair of paragraphs: a 4-gram that `k` of them have is shared by `k · (k - 1)` ordered pairs."""
    shared = int(np.sum(paragraphs_with * (paragraphs_with - 1)))
    return shared / (int(paragraphs_with.sum()) * (paragraphs - 1)) if shared else 0.0


def _mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else 0.0
