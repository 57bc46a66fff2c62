"""How long the training texts are, and how they end.

A policy left alone stops early, because each further sentence is a further risk. Where people's texts are of a like
length, writing to that length scores far better. Where it follows the photo, forcing it only adds false sentences.
"""

from collections.abc import Sequence
from statistics import median_low

import numpy as np

from paracap.text.vocabulary import Vocabulary
from paracap.text.words import SENTENCE_ENDS, split_words

# In words. It is the sigma of CIDEr-D's length penalty.
NEAR = 6


def median_tokens(texts: Sequence[str], vocabulary: Vocabulary) -> int:
    return median_low(len(vocabulary.encode(text)) for text in texts)


def usual_words(texts: Sequence[str]) -> int:
    """The length that most texts are near. Where some are short and some long, the median may suit neither."""
    texts_of = np.bincount([sum(word[0].isalnum() for word in split_words(text)) for text in texts], minlength=2)
    lengths, present = np.arange(1, len(texts_of)), np.flatnonzero(texts_of)
    return int(lengths[(np.exp(-0.5 * ((lengths[:, None] - present) / NEAR) ** 2) @ texts_of[present]).argmax()])


def mostly_end_in_stops(texts: Sequence[str]) -> bool:
    """Product titles and tags do not, and a policy that has never seen a stop must not be made to wait for one."""
    return 2 * sum(not SENTENCE_ENDS.isdisjoint(split_words(text)[-2:]) for text in texts) > len(texts)
