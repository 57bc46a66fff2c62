"""The compiled loops behind BLEU, CIDEr-D and ROUGE-L.

N-grams live in a trie that is laid out as a hash table: an n-gram's key is its last word together with the slot of
the words before it. Keys are therefore exact, and a slot can index plain arrays of counts and weights. The
references' table is built once and then only read; a text being scored gets a small table that dies with the call.
"""

from typing import NamedTuple

import numpy as np

from paracap.core.jit import compiled

ORDERS = 4
CIDER_SIGMA = 6.0

_ABSENT = -1
_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)


class Texts(NamedTuple):
    """Texts as word ids, end to end: text `i` is `words[starts[i] : starts[i + 1]]`."""

    words: np.ndarray
    starts: np.ndarray


class Corpus(NamedTuple):
    """References ready to score against. Image `i` owns texts `first_text[i]` up to `first_text[i + 1]`."""

    texts: Texts
    first_text: np.ndarray  # [images + 1]
    table: np.ndarray  # [slots]
    idf: np.ndarray  # [slots + 1]; the last, which _ABSENT indexes, is for n-grams that no reference has
    norms: np.ndarray  # [texts, ORDERS]


def build_corpus(texts: Texts, first_text: np.ndarray) -> Corpus:
    # Real text has about one distinct n-gram a word. A table for the worst case would be four times the size.
    table = _empty_table(len(texts.words))
    while (frequencies := _document_frequencies(table, texts, first_text)) is None:
        table = _empty_table(len(table))
    idf = np.log(len(first_text) - 1) - np.log(np.maximum(frequencies, 1.0))
    return Corpus(texts, first_text, table, idf, _norms(texts, table, idf))


@compiled
def match_ngrams(corpus: Corpus, images: np.ndarray, texts: Texts) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Compare text `i` with the references of `images[i]`.

    Returns BLEU's clipped matches [texts, ORDERS], the closest reference length [texts], and CIDEr-D [texts].
    """
    matches = np.zeros((len(images), ORDERS))
    closest_lengths = np.zeros(len(images))
    cider = np.zeros(len(images))
    for row in range(len(images)):
        words = _text(texts, row)
        table, slots, idf, norm = _weigh(words, corpus.table, corpus.idf)
        matched = np.zeros(slots.shape, np.bool_)
        first, last = corpus.first_text[images[row]], corpus.first_text[images[row] + 1]
        closest = len(_text(corpus.texts, first))
        for reference in range(first, last):
            reference_words = _text(corpus.texts, reference)
            counts = _counts(_slots(table, reference_words, False), len(table))
            unmatched = counts.copy()
            length = len(reference_words)
            if (abs(length - len(words)), length) < (abs(closest - len(words)), closest):
                closest = length
            similarity = 0.0
            for order in range(ORDERS):
                product = 0.0
                for start in range(len(words) - order):
                    slot = slots[start, order]
                    # Both scores clip: an n-gram earns only as often as the reference has it.
                    if unmatched[slot]:
                        unmatched[slot] -= 1
                        product += counts[slot] * idf[start, order] ** 2
                        if not matched[start, order]:
                            matched[start, order] = True
                            matches[row, order] += 1
                if product > 0:
                    similarity += product / (norm[order] * corpus.norms[reference, order])
            # The COCO tools measure length in bigrams, so no words and one word are equally long.
            gap = max(len(words), 1) - max(length, 1)
            cider[row] += similarity * np.exp(-(gap**2) / (2 * CIDER_SIGMA**2))
        cider[row] *= 10 / (ORDERS * (last - first))
        closest_lengths[row] = closest
    return matches, closest_lengths, cider


@compiled
def match_subsequences(corpus: Corpus, images: np.ndarray, texts: Texts) -> tuple[np.ndarray, np.ndarray]:
    """ROUGE-L's precision and recall for text `i`, each the best over the references of `images[i]`."""
    precision, recall = np.zeros(len(images)), np.zeros(len(images))
    for row, image in enumerate(images):
        words = _text(texts, row)
        for reference in range(corpus.first_text[image], corpus.first_text[image + 1]):
            reference_words = _text(corpus.texts, reference)
            # The COCO tools read a text with no words as one blank word, which matches another such text.
            both_blank = len(words) + len(reference_words) == 0
            common = 1 if both_blank else _longest_common_subsequence(words, reference_words)
            precision[row] = max(precision[row], common / max(len(words), 1))
            recall[row] = max(recall[row], common / max(len(reference_words), 1))
    return precision, recall


@compiled
def _longest_common_subsequence(words: np.ndarray, others: np.ndarray) -> int:
    lengths = np.zeros(len(others) + 1, np.int64)
    for word in words:
        diagonal = 0
        for column in range(len(others)):
            above = lengths[column + 1]
            lengths[column + 1] = diagonal + 1 if word == others[column] else max(above, lengths[column])
            diagonal = above
    return lengths[-1]


@compiled
def _document_frequencies(table: np.ndarray, texts: Texts, first_text: np.ndarray) -> np.ndarray | None:
    """Fill `table`, and count the images that have each n-gram. None if the table is too small."""
    frequencies = np.zeros(len(table) + 1, np.int32)
    last_image = np.zeros(len(table) + 1, np.int32)
    used = 0
    for image in range(len(first_text) - 1):
        for text in range(first_text[image], first_text[image + 1]):
            words = _text(texts, text)
            if used + ORDERS * len(words) > 0.75 * len(table):
                return None
            for slot in _slots(table, words, True).flat:
                if slot != _ABSENT and (frequencies[slot] == 0 or last_image[slot] != image):
                    used += frequencies[slot] == 0
                    frequencies[slot] += 1
                    last_image[slot] = image
    return frequencies


@compiled
def _norms(texts: Texts, corpus_table: np.ndarray, corpus_idf: np.ndarray) -> np.ndarray:
    norms = np.zeros((len(texts.starts) - 1, ORDERS))
    for row in range(len(norms)):
        norm = _weigh(_text(texts, row), corpus_table, corpus_idf)[-1]
        for order in range(ORDERS):
            norms[row, order] = norm[order]
    return norms


@compiled
def _weigh(
    words: np.ndarray, corpus_table: np.ndarray, corpus_idf: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """A text's own table, its n-grams' slots there and idf [words, ORDERS], and its tf-idf norms [ORDERS]."""
    table = _empty_table(ORDERS * len(words))
    slots = _slots(table, words, True)
    counts = _counts(slots, len(table))
    corpus_slots = _slots(corpus_table, words, False)
    idf = np.zeros(slots.shape)
    norm = np.zeros(ORDERS)
    for order in range(ORDERS):
        for start in range(len(words) - order):
            idf[start, order] = corpus_idf[corpus_slots[start, order]]
            # An n-gram is met `count` times, so the sum holds (count · idf)² for it.
            norm[order] += counts[slots[start, order]] * idf[start, order] ** 2
        norm[order] = np.sqrt(norm[order])
    return table, slots, idf, norm


@compiled
def _slots(table: np.ndarray, words: np.ndarray, insert: bool) -> np.ndarray:
    """The slot of the n-gram of each order that starts at each word [words, ORDERS], or _ABSENT."""
    slots = np.full((len(words), ORDERS), _ABSENT, np.int64)
    mask = len(table) - 1
    # Order by order, so that no look-up waits for the one before it and the CPU overlaps their cache misses.
    for order in range(ORDERS):
        for start in range(len(words) - order):
            prefix = slots[start, order - 1] + 1 if order else 0
            if order and not prefix:
                continue
            key = prefix << 32 | words[start + order]
            slot = np.int64(np.uint64(key) * _GOLDEN_RATIO >> np.uint64(32)) & mask
            while table[slot] != key and table[slot] != _ABSENT:
                slot = (slot + 1) & mask
            if insert:
                table[slot] = key
            if table[slot] == key:
                slots[start, order] = slot
    return slots


@compiled
def _counts(slots: np.ndarray, table_size: int) -> np.ndarray:
    # One entry more than the table has, for _ABSENT to land in.
    counts = np.zeros(table_size + 1, np.int32)
    for slot in slots.flat:
        counts[slot] += 1
    return counts


@compiled
def _empty_table(entries: int) -> np.ndarray:
    """A table that `entries` fill to half at most. Its size is a power of two."""
    size = 2
    while size < 2 * entries:
        size *= 2
    return np.full(size, _ABSENT, np.int64)


@compiled
def _text(texts: Texts, index: int) -> np.ndarray:
    return texts.words[texts.starts[index] : texts.starts[index + 1]]
