"""Tell English from other languages, by Brill's lexicon as TextBlob ships it.

The file is read where it lies, since importing TextBlob imports NLTK, which takes seconds.
"""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from paracap.text.scored_words import tokenize

_LEXICON = "textblob/en/en-lexicon.txt"
_FOREIGN = "FW"  # The tag of "la", "de" and "une".


def parts_of_speech(words: Iterable[str]) -> dict[str, str]:
    """The Penn Treebank tag of each of these words that the lexicon has. It has names only with their capitals."""
    return {word: tag for word in words if (tag := _lexicon().get(word))}


def is_english(words: Iterable[str]) -> bool:
    """Whether the lexicon has half of these lower-case words, as it does even of product titles full of brands."""
    counts = Counter(word for word in words if word[0].isalpha())
    return 2 * sum(counts[word] for word, tag in parts_of_speech(counts).items() if tag != _FOREIGN) >= counts.total()


def are_english(texts: Iterable[str]) -> bool:
    return is_english(word for text in texts for word in tokenize(text))


@cache
def _lexicon() -> dict[str, str]:
    lines = Path(str(distribution("textblob").locate_file(_LEXICON))).read_text(encoding="utf-8").splitlines()
    return {word: tag for word, _, tag in (line.partition(" ") for line in lines)}
