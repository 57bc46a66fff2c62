"""Write lower-case tokens as prose, with the capitals, spaces and quotation marks of the training texts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, Self

import regex

from paracap.text.quotes import CLOSING_QUOTES, OPENING_QUOTES, PLAIN, STRAY, name_quotes
from paracap.text.words import CLOSING, OPENING, SENTENCE_ENDS, is_unspaced

# What a rule may name in place of a token. The tokenizer would cut these up, so no token equals one.
ANY, WORD, NUMBER, UNSPACED, EDGE = "<any>", "<word>", "<number>", "<unspaced>", "<edge>"

_NO_SPACE_BEFORE = CLOSING | CLOSING_QUOTES | {"'", "n't"}
_NO_SPACE_AFTER = OPENING | OPENING_QUOTES | {"'"}
_STARTS_SMALL_ON_PURPOSE = regex.compile(r"\p{Ll}+\p{Lu}")

Key = tuple[str, ...]


@dataclass
class Typography:
    """Only what differs from plain English is listed. `truecasing.py` fills it in."""

    # A token's usual form: "London", "iPhone", "TV". Under "'" stands the apostrophe.
    spellings: dict[str, str] = field(default_factory=dict)
    # Its form beside another token, as in "New York". The keys are those of `spelling_keys`.
    phrases: dict[Key, str] = field(default_factory=dict)
    # The space between two tokens, as in "20°C" and "Quoi ?". The keys are those of `gap_keys`.
    gaps: dict[Key, str] = field(default_factory=dict)
    # Whether each may also end a sentence, as "etc." does and "approx." does not. The keys are `abbreviation_key`'s.
    abbreviations: dict[Key, bool] = field(default_factory=dict)
    # Words that often begin a sentence. They settle it where the punctuation leaves doubt.
    openers: frozenset[str] = frozenset()

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        phrases, gaps, abbreviations = (
            {tuple(key.split(" ")): value for key, value in stored[name].items()}
            for name in ("phrases", "gaps", "abbreviations")
        )
        return cls(stored["spellings"], phrases, gaps, abbreviations, frozenset(stored["openers"]))

    def to_json(self) -> dict[str, Any]:
        tables: dict[str, dict[Key, Any]]
        tables = {"phrases": self.phrases, "gaps": self.gaps, "abbreviations": self.abbreviations}
        return {
            "spellings": dict(sorted(self.spellings.items())),
            **{name: {" ".join(key): table[key] for key in sorted(table)} for name, table in tables.items()},
            "openers": sorted(self.openers),
        }

    def write(self, tokens: Sequence[str]) -> str:
        padded = [EDGE, EDGE, EDGE, *(token for token in name_quotes(tokens) if token != STRAY), EDGE]
        pieces, last_word = [], 0
        for at in range(3, len(padded) - 1):
            before, left, token, right = padded[at - 2 : at + 2]
            # Most tokens are a small word after a word, and a reward waits for this loop.
            form = self.spelling(left, token, right) if token in self._respelled else token
            plain = shape(token) == WORD == shape(left) and token != "n't"
            gap = " " if plain else self.gap(before, left, token)
            if token[0].isalnum():
                follows_marks = last_word < at - 1 or left[-1] == "."
                if not last_word or (follows_marks and self._starts_sentence(padded[last_word - 1 : at + 1], gap)):
                    form = capitalised(form)
                last_word = at
            pieces += [gap, form]
        return "".join(pieces).replace("'", self.spellings.get("'", "'"))

    def spelling(self, left: str, token: str, right: str) -> str:
        after_left, before_right = spelling_keys(left, token, right)
        form = self.phrases.get(before_right) or self.phrases.get(after_left)
        return form or self.spellings.get(token) or PLAIN.get(token, token)

    def gap(self, before: str, left: str, right: str) -> str:
        if left == EDGE:
            return ""
        # French puts the same space after a number as after a word, though the texts may show only one.
        as_words = tuple(WORD if shape(token) == NUMBER else shape(token) for token in (left, right))
        for key in (*reversed(gap_keys(before, left, right)), as_words):
            if key in self.gaps:
                return self.gaps[key]
        tight = left in _NO_SPACE_AFTER or right in _NO_SPACE_BEFORE or UNSPACED in (shape(left), shape(right))
        return "" if tight or left == right == "-" else " "

    @cached_property
    def _respelled(self) -> frozenset[str]:
        return frozenset({*PLAIN, *self.spellings, *(token for _, token, _ in self.phrases)})

    def _starts_sentence(self, window: list[str], gap: str) -> bool:
        """`window` runs from the token before one word to the next word, with only punctuation between the two."""
        before, word, *marks, token = window
        if marks == ["."] and not gap:  # As in shop.com.
            return False
        may_end = self.abbreviations.get(abbreviation_key(before, word), self.abbreviations.get((ANY, word)))
        if may_end is not None and word[-1] != ".":
            may_end, marks = (may_end, marks[1:]) if marks[:1] == ["."] else (False, marks)
        if marks[-2:] in (["!", "”"], ["?", "”"]):  # A sign says "Stop!" in red.
            return token in self.openers
        if not SENTENCE_ENDS.isdisjoint(marks):
            return marks[-1] != ","
        return bool(may_end) and not marks and token in self.openers


def capitalised(form: str) -> str:
    return form if _STARTS_SMALL_ON_PURPOSE.match(form) else form[0].title() + form[1:]


@lru_cache(maxsize=1 << 16)
def shape(token: str) -> str:
    """What matters of a token to the space beside it. Punctuation stands for itself."""
    if is_unspaced(token):
        return UNSPACED
    if token[0].isnumeric() and token[-1].isnumeric():
        return NUMBER
    return WORD if token[0].isalnum() else token


@lru_cache(maxsize=1 << 16)
def _context(token: str) -> str:
    return NUMBER if shape(token) == NUMBER else token


def spelling_keys(left: str, token: str, right: str) -> tuple[Key, Key]:
    """The weaker first."""
    return (_context(left), token, ANY), (ANY, token, _context(right))


def gap_keys(before: str, left: str, right: str) -> tuple[Key, Key, Key]:
    """For the space between `left` and `right`, the weakest first."""
    return (
        (shape(left), shape(right)),
        (_context(before), _context(left), shape(right)),
        (_context(left), _context(right)),
    )


def abbreviation_key(before: str, word: str) -> Key:
    """A unit may be an ordinary word too, as in "12 in. wide"."""
    return NUMBER if shape(before) == NUMBER else ANY, word
