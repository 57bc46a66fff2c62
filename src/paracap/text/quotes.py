"""Tell apart what one key types: the two ends of a quotation, inches and feet, and an apostrophe."""

from collections.abc import Sequence
from typing import NamedTuple

from paracap.text.words import SENTENCE_ENDS


class _Roles(NamedTuple):
    opening: str
    closing: str
    unit: str
    low: str  # German opens a quotation with this, which is a token of its own.


_ROLES = {'"': _Roles("“", "”", "″", "„"), "'": _Roles("‘", "’", "′", "‚")}
_CLITICS = frozenset({"s", "t", "d", "m", "re", "ve", "ll"})

OPENING_QUOTES = frozenset(mark for roles in _ROLES.values() for mark in (roles.opening, roles.low))
CLOSING_QUOTES = frozenset(mark for roles in _ROLES.values() for mark in (roles.closing, roles.unit))
PLAIN = {role: mark for mark, roles in _ROLES.items() for role in (roles.opening, roles.closing, roles.unit)}
STRAY = ""


def name_quotes(tokens: Sequence[str]) -> list[str]:
    """The tokens, with each plain mark as its printer's form. The one of "dog 's" stays, and a lone " is STRAY."""
    named = list(tokens)
    for mark, roles in _ROLES.items():
        if mark in tokens:
            _name(named, mark, roles)
    return named


def _name(tokens: list[str], mark: str, roles: _Roles) -> None:
    # "bus'" is one token, whether its mark closes a quotation or makes a possessive.
    places = [at for at, it in enumerate(tokens) if it.endswith((mark, roles.low)) and not _starts_clitic(tokens, at)]
    is_open = False
    for done, at in enumerate(places, 1):
        if tokens[at] != mark:
            is_open = tokens[at] == roles.low
        elif is_open:
            tokens[at], is_open = roles.closing, False
        elif is_open := _opens(tokens, at, places[done:]):
            tokens[at] = roles.opening
        elif _follows_number(tokens, at):
            tokens[at] = roles.unit
        elif mark == "'":  # The '90s, or goin'.
            tokens[at] = roles.opening if "".join(tokens[at + 1 : at + 2])[:1].isdigit() else roles.closing
        else:
            tokens[at] = STRAY


def _opens(tokens: list[str], at: int, later: list[int]) -> bool:
    left_open = False
    for place in later:
        left_open = not left_open and len(tokens[place]) == 1 and not _follows_number(tokens, place)
    if left_open or not later or _follows_number(tokens, at):
        return left_open
    return SENTENCE_ENDS.isdisjoint(tokens[at + 1 : later[0] - 1])


def _follows_number(tokens: list[str], at: int) -> bool:
    return at > 0 and tokens[at - 1][-1:].isnumeric()


def _starts_clitic(tokens: list[str], at: int) -> bool:
    after = tokens[at + 1 : at + 3]
    return tokens[at] == "'" and at > 0 and bool(after) and after[0] in _CLITICS and after[1:] != ["'"]
