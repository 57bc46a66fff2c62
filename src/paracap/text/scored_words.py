"""The words that scores count: the COCO tools', and single characters in scripts that have no spaces.

Those tools take a whole Chinese clause for one word, which then matches nothing.
"""

import unicodedata
from collections.abc import Iterable

import regex

from paracap.text import ptb
from paracap.text.words import UNSPACED_SCRIPTS

# Part of the signature of scores that count characters. Raise it when any text's characters change.
CHARACTERS = "char-1"
# Of all letters. Below it are English texts that quote a sign, whose scores must stay the COCO tools'.
LEAST_UNSPACED_SHARE = 0.01

# A letter with its marks, as in the vocabulary.
_CHARACTER = regex.compile(rf"(?V1)((?=[{UNSPACED_SCRIPTS}])\X)")
_OWN_PUNCTUATION = regex.compile(
    rf"(?V1)[\p{{P}}&&[{UNSPACED_SCRIPTS}\u0f00-\u0fff\u3000-\u30ff\uff61-\uff65，：；！？]]"
)
_OTHER_WIDTH = regex.compile(r"[\uff01-\uffee]+")


def tokenize(text: str) -> list[str]:
    if text.isascii():
        return ptb.tokenize(text)
    text = _OTHER_WIDTH.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _OWN_PUNCTUATION.sub(" ", text))
    first, *rest = _CHARACTER.split(text)
    words = ptb.tokenize(first)
    for character, between in zip(rest[::2], rest[1::2], strict=True):
        words.append(character)
        if between:
            words += ptb.tokenize(between)
    return words


def needs_characters(texts: Iterable[str]) -> bool:
    """Whether enough of these texts is in scripts without spaces for the COCO tools' words to be wrong."""
    joined = " ".join(texts)
    unspaced = 0 if joined.isascii() else len(_CHARACTER.findall(joined))
    return unspaced > 0 and unspaced >= LEAST_UNSPACED_SHARE * sum(map(str.isalpha, joined))
