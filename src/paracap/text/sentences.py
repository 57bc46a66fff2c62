"""Cut prose into sentences, as people really type it."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise

import regex

from paracap.text.ptb import BEFORE_A_NUMBER, MAY_END_A_SENTENCE, SENTENCE_OPENERS, TITLES
from paracap.text.words import CLOSERS, SENTENCE_ENDS, UNMARKED_END, UNSPACED_SCRIPTS, WIDE_CLOSERS, split_words


def split_sentences(text: str) -> list[str]:
    """Each with its own punctuation, and with single spaces. A piece with no letter or digit is left out."""
    lines = "\n".join(" ".join(line.split()) for line in text.splitlines())
    if not lines.isascii():  # Apart from the other ends, since this one is sought at every character.
        lines = regex.sub(rf"{UNMARKED_END} ", "\n", lines)
    cuts = [0, *(end.end() for end in _sentence_end().finditer(lines)), len(lines)]
    pieces = (" ".join(lines[start:end].split()) for start, end in pairwise(cuts))
    return [piece for piece in pieces if any(map(str.isalnum, piece))]


def mostly_end_in_stops(texts: Sequence[str]) -> bool:
    """Product titles and tags do not, and a policy that has never seen a stop must not be made to wait for one."""
    return 2 * sum(not SENTENCE_ENDS.isdisjoint(split_words(text)[-2:]) for text in texts) > len(texts)


@cache
def _sentence_end() -> regex.Pattern[str]:
    """Not on import, which every `paracap caption` would wait for."""
    return regex.compile(
        rf"""
        (?=[\p{{P}}\n]) (?:  # Looking behind at every letter too would take ten times as long.
        # A full stop that belongs to a word is skipped, unless what follows is a usual first word.
          (?<=\b(?i:\L<abbreviations>) | (?<![\w'’°])\p{{L}} | \d\ ?in) \. (?!\s*\L<openers>\s) (*SKIP)(*FAIL)
        | (?<=\b(?i:\L<before_a_number>)) \. (?=\ ?\d) (*SKIP)(*FAIL)
        | (?<=(?:^|\n)\d\d?) \. (?=\ ) (*SKIP)(*FAIL)  # The number of a list's item.
        | [!?] \L<closers>+ (?=\ \p{{Ll}}) (*SKIP)(*FAIL)  # A sign says "Stop!" in red.
        | (?<!\L<stops>) \L<stops>++ \L<closers>*+ (?=\s | \p{{Lu}}[\p{{Ll}}\s] | [{UNSPACED_SCRIPTS}])
        | [。！？｡។။]++ \L<closers>*+
        | \n (?![^\S\n]*\p{{Ll}})  # Before a small letter, a line was only wrapped.
        )
        """,
        regex.VERBOSE,
        abbreviations=f"{TITLES} {MAY_END_A_SENTENCE} approx lb lbs oz".split(),
        before_a_number=BEFORE_A_NUMBER.split(),
        openers=SENTENCE_OPENERS.split(),
        stops=[*SENTENCE_ENDS, "．"],
        closers=[*CLOSERS, *WIDE_CLOSERS],
    )
