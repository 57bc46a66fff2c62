"""METEOR 1.5 for English. Its jar aligns the words; the score is formed here, so that a bootstrap needs no Java."""

from collections.abc import Sequence

import numpy as np

from paracap.metrics import meteor_process
from paracap.metrics.ngrams import Words

# The jar's parameters for English (Denkowski and Lavie, 2014).
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# Columns of the jar's counts. Each pair is the text's figure and then the reference's.
_LENGTHS = slice(0, 2)
_FUNCTION_WORDS = slice(2, 4)
_STAGE_MATCHES = slice(4, 20)  # for each stage, a pair for content words and a pair for function words
_CHUNKS = 20
_MATCHED = slice(21, 23)


def meteor_counts(references: Sequence[Sequence[Words]], texts: Sequence[Words]) -> np.ndarray:
    """Counts for each text against its best reference [texts, 23]. Raises ParacapError if Java is absent or fails."""
    requests = [
        " ||| ".join(["SCORE", *map(_field, image_references), _field(text)])
        for image_references, text in zip(references, texts, strict=True)
    ]
    counts = meteor_process.shared_process.ask(requests)
    # A text that matches whole and in order has no fragmentation, and adds none to a sum.
    whole = np.all(counts[:, _MATCHED] == counts[:, _LENGTHS], axis=1) & (counts[:, _CHUNKS] == 1)
    counts[whole, _CHUNKS] = 0
    return counts


def meteor(counts: np.ndarray) -> np.ndarray:
    """METEOR from one text's counts, or from a sum of them [..., 23]."""
    word_weights = np.array([_DELTA, 1 - _DELTA])
    stages = counts[..., _STAGE_MATCHES].reshape(*counts.shape[:-1], len(_STAGE_WEIGHTS), 2, 2)
    matched = np.einsum("...swp,s,w->...p", stages, _STAGE_WEIGHTS, word_weights)
    function_words = counts[..., _FUNCTION_WORDS]
    possible = _DELTA * (counts[..., _LENGTHS] - function_words) + (1 - _DELTA) * function_words
    with np.errstate(invalid="ignore"):
        precision, recall = np.moveaxis(matched / possible, -1, 0)
        harmonic_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = counts[..., _CHUNKS] / counts[..., _MATCHED].mean(axis=-1)
    # With nothing matched the ratios are 0 / 0, and the score is 0.
    return np.nan_to_num(harmonic_mean * (1 - _GAMMA * fragmentation**_BETA))


def _field(words: Words) -> str:
    """Words hold no white space, so only the separator could break a request."""
    return " ".join(words).replace("|||", "")
