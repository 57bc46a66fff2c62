"""Cut a paragraph to another's length, so that two systems can be compared with length set aside."""

import regex

from paracap.text.scored_words import tokenize
from paracap.text.words import SENTENCE_ENDS, UNMARKED_END

# A stop inside a number, as in 2.5, ends nothing.
_SENTENCE_END = regex.compile(rf"[{regex.escape(''.join(sorted(SENTENCE_ENDS)))}]+(?!(?<=\.)\d)|{UNMARKED_END}")


def cut_to_length(paragraph: str, model: str) -> str:
    """The opening sentences of `paragraph` whose length, in the scorer's words, comes nearest to that of `model`."""
    ends = [end.end() for end in _SENTENCE_END.finditer(paragraph)] or [len(paragraph)]
    wanted = len(tokenize(model))
    return min((paragraph[:end] for end in ends), key=lambda opening: abs(len(tokenize(opening)) - wanted))
