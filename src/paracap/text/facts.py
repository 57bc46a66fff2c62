"""What a text may state, given its item's fields. Decoding, the metrics and the checkers all ask here.

A text claims the values of closed fields (brands, materials, colours), its numbers, and its names. Each claim is:

- given: some field of the item has it;
- usual: no field has it, but the shop says it of any such item, as with "wash at 30 degrees";
- contradicted: the item has another value of that field, another number in that unit, or another date;
- unfounded: none of these.

A paragraph may make only the first two kinds.
"""

import html
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import regex

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.items import own_fields
from paracap.text.terms import UNITS, Term, phrase, read_terms
from paracap.text.wrong_brands import WrongBrandFinder

FACTS_FORMAT = 1
MOST_VALUE_TERMS = 6
SHOP = ""  # In place of a brand, for what holds of every item.

# How a closed field binds a text. brand: it names no other, even if the item has none. only: it states no other value.
# first: it states no other before the item's own, so that a white shirt may have a blue logo.
Bond = Literal["brand", "only", "first"]
Verdict = Literal["given", "usual", "contradicted", "unfounded"]
Wording = tuple[str, ...]  # The word before a claim, or "" for any; the claim; and its unit, or "".

_ANY_UNIT, _DATE = "*", "date"
_DATE_FIELD = regex.compile(r"(?i)date|year|created|period")
_YEAR = regex.compile(r"1\d{3}|20\d\d")
_FRACTION = regex.compile(r"[1-7]/[2-8]")
_BETWEEN_BRANDS, _BETWEEN_VALUES = regex.compile(r"[|;]"), regex.compile(r"[|;,/&+>%\d]| and ")
_STILL_OPEN = ("", ".", ",", "/")  # What may follow the part of a term that has been written so far.


@dataclass(frozen=True)
class FactTable:
    """What `fact_learning.py` found in the training items. A bundle carries it."""

    bonds: Mapping[str, Bond]  # By field.
    values: Mapping[str, str]  # Each value of those fields, as a `phrase`, and its field.
    ordinary: frozenset[str] = frozenset()  # Values that are ordinary words too, and count only with a capital.
    words: frozenset[str] = frozenset()  # Those that are no names, even with a capital.
    names: frozenset[str] = frozenset()  # Those that are names even where any word has a capital.
    usual: Mapping[str, frozenset[Wording]] = field(default_factory=dict)  # By brand.
    # Each word that mostly has the item's brand after it, such as "from", and the words that then come before it.
    introducers: Mapping[str, frozenset[str]] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = read_json(path)
        if stored["format"] > FACTS_FORMAT:
            raise ParacapError(f"{path} is from a newer paracap.", "Upgrade paracap.")
        ordinary, words, names = (frozenset(stored[key]) for key in ("ordinary", "words", "names"))
        usual = {brand: frozenset(map(tuple, rows)) for brand, rows in stored["usual"].items()}
        introducers = {word: frozenset(nouns) for word, nouns in stored.get("introducers", {}).items()}
        return cls(stored["bonds"], stored["values"], ordinary, words, names, usual, introducers)

    def save(self, path: Path) -> None:
        stored = {"format": FACTS_FORMAT, "bonds": self.bonds, "values": dict(sorted(self.values.items()))}
        stored |= {"ordinary": sorted(self.ordinary), "words": sorted(self.words), "names": sorted(self.names)}
        stored["usual"] = {brand: sorted(self.usual[brand]) for brand in sorted(self.usual)}
        stored["introducers"] = {word: sorted(self.introducers[word]) for word in sorted(self.introducers)}
        write_json(path, stored)

    @cached_property
    def brand_field(self) -> str | None:
        return next((name for name, bond in self.bonds.items() if bond == "brand"), None)

    def is_brand(self, claim: "Claim") -> bool:
        return self.bonds.get(claim.field or "") == "brand"

    def begins_word(self, letters: str) -> bool:
        return f"\n{letters}" in self._listed_words

    def is_harmless(self, word: str) -> bool:
        """Whether this whole word, or mark, is part of no claim wherever it stands."""
        if word in UNITS or word in self._value_words:
            return False
        return word in self.words or not any(map(str.isalnum, word))

    @cached_property
    def openers(self) -> frozenset[str]:
        return frozenset(value.partition(" ")[0] for value in self.values)

    @cached_property
    def _value_words(self) -> frozenset[str]:
        return frozenset(word for value in self.values for word in value.split())

    @cached_property
    def _listed_words(self) -> str:
        return "".join(f"\n{word}" for word in self.words)


class Claim(NamedTuple):
    field: str | None  # The closed field whose value it is. None for a number or a name.
    wording: Wording
    verdict: Verdict
    start: int
    end: int

    @property
    def is_allowed(self) -> bool:
        return self.verdict in ("given", "usual")


class Facts:
    """The table, applied to one item."""

    def __init__(self, table: FactTable, fields: Mapping[str, str]) -> None:
        fields = own_fields(fields)
        self.table, self.fields = table, {name: html.unescape(value) for name, value in fields.items()}
        self.bonds = {name: bond for name, bond in table.bonds.items() if name in fields}
        self.own = {value: name for name, bond in self.bonds.items() for value in split_values(fields[name], bond)}
        self._openers = {value.partition(" ")[0] for value in self.own}
        self.brands = [value for value, name in self.own.items() if self.bonds[name] == "brand"]
        self._other_brand: Verdict = "contradicted" if self.brands else "unfounded"
        branded = (self.fields[name] for name, bond in self.bonds.items() if bond == "brand")
        self.typed_brands = [it.strip() for cell in branded for it in _BETWEEN_BRANDS.split(cell) if it.strip()]

        cells = {name: read_terms(value) for name, value in self.fields.items()}
        self._phrases = "|".join(f" {phrase(terms)} " for terms in cells.values())
        # With no material field, the title "Oak Chair" still gives the main one. Its seat may be of linen.
        for value in filter(None, (self._value_at(it, at) for it in cells.values() for at in range(len(it)))):
            if value not in self.own and (name := table.values[value]) not in fields and table.bonds[name] != "brand":
                self.own[value], self.bonds[name] = name, "first"
        listed = (phrase(read_terms(part)) for cell in self.fields.values() if "," in cell for part in cell.split(","))
        materials = [value for value, name in self.own.items() if table.bonds[name] == "only"]
        self._wrong_brands = WrongBrandFinder(
            table.introducers, table.words, self.brands, [*map(phrase, cells.values()), *listed], materials
        )
        self._given = _with_bare(wording for name, terms in cells.items() for wording in _wordings(name, terms))
        self._measures = {unit for _, _, unit in self._given} - {"", _ANY_UNIT}
        if any(_DATE_FIELD.search(name) and _YEAR.search(value) for name, value in self.fields.items()):
            self._measures.add(_DATE)
        # "At 30 degrees" is usual only until a field says 40.
        usual = (it for brand in (SHOP, *self.brands) for it in table.usual.get(brand, ()))
        self._usual = _with_bare(it for it in usual if _measure(*it[1:]) not in self._measures)

    def claims(self, text: str) -> Iterator[Claim]:
        terms, at = read_terms(text), 0
        stated: set[str] = set()  # The fields whose own value has come.
        while at < len(terms):
            term, before = terms[at], terms[at - 1].text if at else ""
            value = self._value_at(terms, at)
            if wrong := self._wrong_brand_at(text, terms, at, value):
                at += len(wrong) - 1
                wording = (before, phrase(wrong), "")
                yield Claim(self.table.brand_field, wording, self._other_brand, term.start, terms[at].end)
            elif value and (term.is_name or value not in self.table.ordinary):
                name, at = self.own.get(value) or self.table.values[value], at + value.count(" ")
                if any(f" {own} " in f" {value} " or f" {value} " in self._phrases for own in self._own_of(name)):
                    stated.add(name)
                wording = (before, value, "")
                if verdict := self._judge_value(name, wording, name in stated):
                    yield Claim(name, wording, verdict, term.start, terms[at].end)
            elif term.unit is not None or self._is_name(term):
                # Elsewhere a number means something else. A name or a fraction does not.
                is_anywhere = term.unit is None or _FRACTION.fullmatch(term.text)
                wording = ("" if is_anywhere else before, term.text, term.unit or "")
                yield Claim(None, wording, self._judge(wording), term.start, term.end)
            at += 1

    def faults(self, text: str) -> list[Claim]:
        return [claim for claim in self.claims(text) if not claim.is_allowed]

    def is_fault_anywhere(self, claim: Claim) -> bool:
        """Whether a value is the paragraph's first cannot be told from one sentence."""
        return not claim.is_allowed and self.bonds.get(claim.field or "") != "first"

    def last_claim(self, text: str, is_open: bool) -> Claim | None:
        """If the text `is_open`, its last term may be the start of a longer one, and is judged as that."""
        *_, claim = None, *self.claims(text)
        if not claim or claim.is_allowed or not is_open or text[claim.end :] not in _STILL_OPEN:
            return claim
        begun = text[claim.start :].lower()
        if self.brands and self.table.is_brand(claim) and claim.wording[1] not in self.table.values:
            is_own = any(brand.startswith(claim.wording[1]) for brand in self.brands) and claim.end == len(text)
            return claim._replace(verdict="given") if is_own else claim
        allowed = (it for before, it, _ in (*self._given, *self._usual) if before in ("", claim.wording[0]))
        typed = (word for value in self.fields.values() for word in value.lower().split())  # Such as "1,250".
        if any(it.startswith(begun) and it != begun for it in (*allowed, *typed)):
            return claim._replace(verdict="given")
        return None if claim.field is None and self.table.begins_word(begun) else claim

    def _value_at(self, terms: list[Term], at: int) -> str | None:
        """The longest that begins here."""
        first = terms[at]
        if first.text in self.table.openers or first.text in self._openers:
            for length in range(MOST_VALUE_TERMS, 0, -1):
                value = phrase(terms[at : at + length])
                if value in self.own or value in self.table.values:
                    return value
        return None

    def _wrong_brand_at(self, text: str, terms: list[Term], at: int, value: str | None) -> list[Term]:
        """The wrong brand that begins here, unless it is no more than a known `value` or one of the shop's habits."""
        wrong = terms[at : at + self._wrong_brands.length_at(text, terms, at)]
        is_known = len(wrong) <= len((value or "").split()) or ("", terms[at].text, "") in self._usual
        return [] if is_known else wrong

    def _is_name(self, term: Term) -> bool:
        return term.text in self.table.names or (term.is_name and term.text not in self.table.words)

    def _own_of(self, name: str) -> list[str]:
        return [value for value, owner in self.own.items() if owner == name]

    def _judge_value(self, name: str, wording: Wording, follows_own: bool) -> Verdict | None:
        """None where the photo alone can tell."""
        if wording[1] in self.own or f" {wording[1]} " in self._phrases:
            return "given"
        if self.table.bonds[name] == "brand":
            return self._other_brand
        if not self._own_of(name) or (self.bonds[name] == "first" and follows_own):
            return None
        return "usual" if wording in self._usual else "contradicted"

    def _judge(self, wording: Wording) -> Verdict:
        _, text, unit = wording
        if ("", text, unit) in self._given or ("", text, _ANY_UNIT) in self._given:
            return "given"
        if wording in self._usual:
            return "usual"
        is_other_unit = bool(unit) and any(it[1] == text and it[2] for it in self._given)
        return "contradicted" if is_other_unit or _measure(text, unit) in self._measures else "unfounded"


def split_values(cell: str, bond: Bond) -> list[str]:
    """The phrases that a cell lists: "80% wool, 20% silk" has two. A size's "M" or an "NA" is too short to look for."""
    between, fewest_bytes = (_BETWEEN_BRANDS, 2) if bond == "brand" else (_BETWEEN_VALUES, 3)
    values = (phrase(read_terms(part)) for part in between.split(html.unescape(cell)))
    return [it for it in values if len(it.encode()) >= fewest_bytes and it.count(" ") < MOST_VALUE_TERMS]


def _wordings(name: str, terms: list[Term]) -> Iterator[Wording]:
    """A bare number has the units of its cell and heading, as in "30 x 40 cm", or any if it stands alone."""
    units = {term.unit for term in terms if term.unit} | {UNITS[it.text] for it in read_terms(name) if it.text in UNITS}
    if not units and all(term.unit is not None for term in terms):
        units = {_ANY_UNIT}
    for term in terms:
        yield from (("", term.text, unit) for unit in (units if term.unit == "" and units else [term.unit or ""]))


def _with_bare(wordings: Iterable[Wording]) -> set[Wording]:
    """A number may always go without its unit, as it does until that is written."""
    return {it for before, text, unit in wordings for it in ((before, text, unit), (before, text, ""))}


def _measure(text: str, unit: str) -> str:
    return unit or (_DATE if _YEAR.fullmatch(text) else "")
