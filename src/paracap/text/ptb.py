"""Penn Treebank tokens in lower case, without punctuation, as the COCO tools make them."""

import re
from functools import lru_cache
from itertools import chain

from paracap.text.ptb_lexer import lex

# Part of every score's signature. Raise it when any text's words change.
VERSION = 1

# Brackets are not here: the COCO tools look for them in capitals after lowering the text, and so keep them.
_PUNCTUATION = frozenset({".", "...", ",", ";", ":", "!", "?", "-", "--", "'", "''", "`", "``"})

# Where a token depends on what follows a space: an initial, "No. 5", numbers in a row, and a tag.
_LOOKS_PAST_A_SPACE = re.compile(r"[.<)0-9](?:(?<=\.)(?:(?<![A-Za-z]{2}\.)(?<=[A-Za-z]\.)\s|\s\d)|(?<=<)|(?<!\.)\s\d)")


def tokenize(text: str) -> list[str]:
    if _LOOKS_PAST_A_SPACE.search(text):
        return list(_words(text))
    return list(chain.from_iterable(map(_remembered_words, text.split())))


def _words(text: str) -> tuple[str, ...]:
    return tuple(token for token in lex(text) if token not in _PUNCTUATION)


# A few thousand words make up nearly all text, so each is lexed once.
_remembered_words = lru_cache(maxsize=1 << 16)(_words)
