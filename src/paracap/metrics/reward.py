"""The text reward for reinforcement learning."""

from collections.abc import Sequence

import numpy as np

from paracap.metrics.names import BLEU_ORDERS
from paracap.metrics.ngrams import NgramReferences, bleu
from paracap.text.scored_words import tokenize

# The tokenizer lowers every word, so no text can spell this one.
_END = "END"


class NgramReward:
    """Sentence-level BLEU and CIDEr-D against the training references, which also give the document frequencies.

    The end of a text counts as a word. Otherwise stopping mid-sentence would cost a policy nothing.
    """

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        self._references = NgramReferences([[_words(text, finished=True) for text in texts] for texts in references])

    def scores(self, photos: Sequence[int], texts: Sequence[str], finished: Sequence[bool]) -> dict[str, np.ndarray]:
        """`bleu_1` to `bleu_4` and `cider`, each [texts] and not times 100. `photos[i]` indexes the references."""
        words = [_words(text, ended) for text, ended in zip(texts, finished, strict=True)]
        matches = self._references.match(photos, words)
        return {name: bleu(matches.bleu_counts, order) for name, order in BLEU_ORDERS.items()} | {
            "cider": matches.cider
        }


def _words(text: str, finished: bool) -> list[str]:
    words = tokenize(text)
    if finished:
        words.append(_END)
    return words
