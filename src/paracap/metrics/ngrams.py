"""BLEU, CIDEr-D and ROUGE-L on lists of words: the one core under both the scorer and the training reward."""

from collections.abc import Sequence
from itertools import accumulate, chain, repeat
from typing import NamedTuple

import numpy as np

from paracap.metrics import kernels
from paracap.metrics.kernels import ORDERS

ROUGE_BETA = 1.2

# The COCO tools add these to the top and bottom of BLEU's ratios. They decide the score of a text with no 4-gram right.
_BLEU_TOP, _BLEU_BOTTOM = 1e-15, 1e-9

Words = Sequence[str]


class NgramMatches(NamedTuple):
    # [texts, 2 · ORDERS + 2]: n-grams matched, n-grams written, the text's length, and the closest reference's.
    bleu_counts: np.ndarray
    cider: np.ndarray  # [texts]


class NgramReferences:
    """Each image's references, prepared once. CIDEr's document frequencies come from these images."""

    def __init__(self, references: Sequence[Sequence[Words]]) -> None:
        if not references or not all(references):
            raise ValueError("There must be an image, and every image needs a reference.")
        texts = list(chain.from_iterable(references))
        self._images = len(references)
        self._word_ids = {word: index for index, word in enumerate(dict.fromkeys(chain.from_iterable(texts)))}
        self._corpus = kernels.build_corpus(self._encode(texts), _starts(references))

    def match(self, images: Sequence[int], texts: Sequence[Words]) -> NgramMatches:
        """Compare `texts[i]` with the references of `images[i]`."""
        indices = np.array(images, dtype=np.int64)
        # Compiled code checks no bounds.
        if indices.shape != (len(texts),) or np.any((indices < 0) | (indices >= self._images)):
            raise ValueError(f"Each text needs one image index from 0 to {self._images - 1}.")
        encoded = self._encode(texts)
        matched, reference_lengths, cider = kernels.match_ngrams(self._corpus, indices, encoded)
        lengths = np.diff(encoded.starts)
        written = np.maximum(lengths[:, None] - np.arange(ORDERS), 0)
        return NgramMatches(np.column_stack([matched, written, lengths, reference_lengths]), cider)

    def rouge_l(self, texts: Sequence[Words]) -> np.ndarray:
        """ROUGE-L of one text for each image, in order."""
        if len(texts) != self._images:
            raise ValueError(f"There are {len(texts)} texts for {self._images} images.")
        precision, recall = kernels.match_subsequences(self._corpus, self._encode(texts))
        balance = recall + ROUGE_BETA**2 * precision
        return (1 + ROUGE_BETA**2) * precision * recall / np.where(balance > 0, balance, 1)

    def _encode(self, texts: Sequence[Words]) -> kernels.Texts:
        words = list(chain.from_iterable(texts))
        ids = np.fromiter(map(self._word_ids.get, words, repeat(-1)), np.int32, len(words))
        # Words that no reference has still count in CIDEr's norm, so each gets an id, for this call only.
        new_ids: dict[str, int] = {}
        for position in np.flatnonzero(ids < 0).tolist():
            ids[position] = new_ids.setdefault(words[position], len(self._word_ids) + len(new_ids))
        return kernels.Texts(ids, _starts(texts))


def bleu(counts: np.ndarray, order: int) -> np.ndarray:
    """BLEU from rows of `bleu_counts`. One text's row gives its own score, and a sum of rows gives the corpus's."""
    matched, written = counts[..., :order], counts[..., ORDERS : ORDERS + order]
    precision = np.prod((matched + _BLEU_TOP) / (written + _BLEU_BOTTOM), axis=-1) ** (1 / order)
    shortness = (counts[..., -1] + _BLEU_BOTTOM) / (counts[..., -2] + _BLEU_TOP)
    return precision * np.exp(np.minimum(1 - shortness, 0))


def _starts(groups: Sequence[Sequence[object]]) -> np.ndarray:
    return np.fromiter(accumulate(map(len, groups), initial=0), np.int64, len(groups) + 1)
