"""The numbers and names that a paragraph states and its references do not: what a person should check first."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import regex

from paracap.text.truecasing import CasingStats
from paracap.text.words import split_words

KINDS = ("numbers", "names")
COMMONEST = 10
# For each kind: what a paragraph states, each once, and whether all the references lack it.
Claims = dict[str, dict[str, bool]]

_IN_WORDS = """two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety dozen hundred thousand"""
# "One" is left out: it is mostly a pronoun, and its reference would say "a".
_VALUES = dict(zip(_IN_WORDS.split(), map(str, [*range(2, 20), *range(20, 100, 10), 12, 100, 1000]), strict=True))
_DIGITS = regex.compile(r"\d+(?:[.,:/]\d+)*|[\p{No}--[²³]]", regex.V1)
_THOUSANDS = regex.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_POSSESSIVE = regex.compile(r"'s?$")


def find_names(texts: Iterable[str]) -> dict[str, bool]:
    """For each word that these texts have where no sentence begins, whether they mostly give it a capital."""
    stats = CasingStats(texts)
    capitals = (_POSSESSIVE.sub("", word) for word in stats.spellings())
    # A lone letter is "I" or a shape, and what begins with a digit counts as a number.
    names = (word for word in capitals if len(word) > 1 and word[0].isalpha() and not word.startswith("i'"))
    return {word: False for (_, word, _), _ in stats.inside} | dict.fromkeys(names, True)


def unsupported(paragraph: str, references: Sequence[str], names: Mapping[str, bool]) -> Claims:
    told = [_POSSESSIVE.sub("", token) for text in references for token in split_words(text)]
    values = {value for token in told for _, value in _numbers(token)}
    words = {*told, *(part for token in told for part in token.split("-"))}
    tokens = [_POSSESSIVE.sub("", token) for token in split_words(paragraph)]
    numbers = {value: written for token in reversed(tokens) for written, value in _numbers(token)}
    return {
        "numbers": {written: value not in values for value, written in reversed(numbers.items())},
        "names": {token: not words.issuperset(token.split("-")) for token in tokens if names.get(token)},
    }


def count_unsupported(found: Sequence[Claims]) -> dict[str, Any]:
    """Sum up `unsupported` over paragraphs. `paragraphs` is the share that hold any."""
    summary: dict[str, Any] = {"paragraphs": sum(map(bool, map(listed, found))) / len(found)}
    for kind in KINDS:
        lacking = Counter(claim for one in found for claim, lacks in one[kind].items() if lacks)
        summary[kind] = {
            "stated": sum(len(one[kind]) for one in found),
            "not_in_references": lacking.total(),
            "commonest": dict(lacking.most_common(COMMONEST)),
        }
    return summary


def listed(found: Claims) -> list[str]:
    return [claim for kind in KINDS for claim, lacks in found[kind].items() if lacks]


def _numbers(token: str) -> list[tuple[str, str]]:
    """Each as it is written, and in a form that is the same for "two" and "2"."""
    parts = token.split("-")
    if len(parts) == 2 and parts[0].endswith("ty") and parts[0] in _VALUES:
        units = "1" if parts[1] == "one" else _VALUES.get(parts[1], "")
        if len(units) == 1:
            return [(token, _VALUES[parts[0]][0] + units)]
    return [(part, _VALUES[part]) for part in parts if part in _VALUES] + [
        (digits, _value(digits)) for digits in _DIGITS.findall(token)
    ]


def _value(digits: str) -> str:
    plain = unicodedata.normalize("NFKC", digits).replace("⁄", "/")
    return plain.replace(",", "") if _THOUSANDS.fullmatch(plain) else plain
