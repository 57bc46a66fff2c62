"""Read prose as words and numbers, in forms that are the same however a field or a paragraph types them."""

from typing import NamedTuple

import regex

from paracap.text.words import UNSPACED_SCRIPTS

# Each unit's spellings. "In" is left out, since "size 40 in shirts" is no length.
_SPELLINGS = """
    mm millimeter millimetre | cm cms centimeter centimetre | m meter metre | km | inch inches " '' ” ″ | ft foot feet '
    mg | g gm gram | kg kilo kilogram | oz ounce | lb pound | ml | cl | l liter litre | gallon
    % percent | ° degree | w watt | v volt | mah | mb | gb | tb | carat | hour | day | month | year
"""
UNITS = {
    spelling + plural: group.split()[0]
    for group in regex.split(r"[|\n]", _SPELLINGS)
    for spelling in group.split()
    for plural in (["", "s"] if spelling.isalpha() and spelling not in "mglwv" else [""])
}
_TERM = regex.compile(
    rf"""(?V1)
      (?P<number> \d+ (?:[.,/]\d+)* ) (?: [ -]? (?P<unit> (?i:\L<words>) \b | \L<signs> (?!s\b) ) )?
    | [{UNSPACED_SCRIPTS}] | [[\p{{L}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]+
    """,
    regex.VERBOSE,
    words=[it for it in UNITS if it.isalpha()],
    signs=[it for it in UNITS if not it.isalpha()],
)
# After anything else, such as a stop, a colon or a bullet, any word may have a capital.
_WITHIN_SENTENCE = regex.compile(r"-|[ ,(/&'\"“‘]*")
_THOUSANDS = regex.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_IDLE_ZEROS = regex.compile(r"^0+(?=\d)|\.0+$|(?<=\.\d*[1-9])0+$")


class Term(NamedTuple):
    text: str  # A word in small letters, or a number: "1250" for "1,250.00".
    unit: str | None  # None for a word, and "" for a number that has none.
    is_name: bool  # A word with a capital that its place does not explain.
    start: int
    end: int


def read_terms(text: str) -> list[Term]:
    terms: list[Term] = []
    for found in _TERM.finditer(text):
        (start, end), typed = found.span(), found[0]
        if number := found["number"]:
            terms.append(Term(_plain(number), UNITS.get((found["unit"] or "").lower(), ""), False, start, end))
        else:
            word = typed.lower()
            is_name = (
                typed != word and len(word) > 1 and terms and _WITHIN_SENTENCE.fullmatch(text, terms[-1].end, start)
            )
            terms.append(Term(word, None, bool(is_name), start, end))
    return terms


def phrase(terms: list[Term]) -> str:
    return " ".join(term.text for term in terms)


def _plain(number: str) -> str:
    return _IDLE_ZEROS.sub("", number.replace(",", "" if _THOUSANDS.fullmatch(number) else "."))
