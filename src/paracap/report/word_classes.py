"""Parts of speech, for English only."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from paracap.text.english import parts_of_speech

OTHER = "other"
# By the first two letters of the Penn Treebank's tags.
CLASSES = {"NN": "noun", "VB": "verb", "JJ": "adjective", "DT": "determiner", "IN": "preposition", "TO": "preposition"}
# The lexicon has "la", "die" and many names, so knowing most of a text's words is not enough.
ENGLISH_SHARE, ONLY_ENGLISH = 0.85, frozenset({"the", "and", "with"})


def classify(sentences: Sequence[Sequence[str]]) -> dict[str, str] | None:
    """Each lower-case word's commonest class. None if the sentences are not English."""
    counts = Counter(word for sentence in sentences for word in sentence if not word[0].isdigit())
    tags = parts_of_speech(counts)
    if ONLY_ENGLISH.isdisjoint(counts) or sum(counts[word] for word in tags) <= ENGLISH_SHARE * counts.total():
        return None
    classes = {word: CLASSES.get(tag[:2], OTHER) for word, tag in tags.items()}
    # The lexicon was counted on newspapers and books, where "bear" and "sink" are verbs.
    described = Counter(
        word
        for sentence in sentences
        for before, word in pairwise(sentence)
        if before in ("a", "an", "the") or classes.get(before) == "adjective"
    )
    return classes | {word: "noun" for word, tag in tags.items() if tag == "VB" and 2 * described[word] > counts[word]}
