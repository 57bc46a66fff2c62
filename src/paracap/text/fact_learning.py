"""Learn from people's texts which fields bind them, and what they say with no field to give it.

A text counts once however many items share it, so that one product in ten colours makes no rule.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import regex

from paracap.core.items import Item, in_split
from paracap.text.facts import SHOP, Bond, Claim, Facts, FactTable, Wording, split_values
from paracap.text.terms import read_terms

# These bind whatever the texts do. A text that calls linen oak is a mistake, and no licence.
_HEADINGS: dict[Bond, regex.Pattern[str]] = {
    "brand": regex.compile(r"(?i)brand|vendor|manufacturer$|maker$|artist$|creator$|designer$|^mar(?:ke|que|ca)$"),
    "only": regex.compile(r"(?i)material|fabric|medium$"),
    "first": regex.compile(r"(?i)colou?r"),
}
# Any other closed field binds if this share of the texts that state a value of it keep to the bond.
LEAST_KEEPING, LEAST_STATING = 0.95, 20
LEAST_TEXTS = 3  # That share a wording, for it to be a habit.
BOILERPLATE_SHARE = 0.25
MOST_TEXTS = 10_000


class Example(NamedTuple):
    text: str
    facts: Facts
    claims: list[Claim]


def learn_facts(items: Iterable[Item]) -> FactTable | None:
    """From the training items. None if they have no fields."""
    training = [item for item in in_split(items, "train") if item.fields]
    if not training:
        return None
    distinct = list({text: item.fields for item in training for text in item.references}.items())
    texts = distinct[:: math.ceil(len(distinct) / MOST_TEXTS) or 1]
    table = _closed_fields([item.fields for item in training], texts)
    examples = _read(table, texts)
    table = replace(table, words=frozenset(_small_words(examples)), ordinary=_ordinary(table, examples))
    examples = _read(table, texts)
    by_brand = defaultdict(list, {SHOP: examples})
    for example in examples:
        for brand in example.facts.brands:
            by_brand[brand].append(example)
    return replace(
        table,
        usual={brand: found for brand, own in by_brand.items() if (found := _usual(table, own, brand))},
        boilerplate={brand: found for brand, own in by_brand.items() if (found := _boilerplate(own))},
    )


def trigrams(words: Sequence[str]) -> Iterator[Wording]:
    return zip(words, words[1:], words[2:], strict=False)


def _read(table: FactTable, texts: Sequence[tuple[str, Mapping[str, str]]]) -> list[Example]:
    with_facts = ((text, Facts(table, fields)) for text, fields in texts)
    return [Example(text, facts, list(facts.claims(text))) for text, facts in with_facts]


def _closed_fields(items: Sequence[Mapping[str, str]], texts: Sequence[tuple[str, Mapping[str, str]]]) -> FactTable:
    """Each field is tried alone, as if it were a strict one."""
    bonds: dict[str, Bond] = {}
    values: dict[str, set[str]] = {}
    for name in dict.fromkeys(name for fields in items for name in fields):
        cells = Counter(fields[name] for fields in items if name in fields)
        bond = next((bond for bond, heading in _HEADINGS.items() if heading.search(name)), None)
        whole = {value for cell in cells for value in split_values(cell, bond or "only")}
        if not (bond or 1 < len(whole) <= cells.total() / 2):
            continue
        # "Benetton" stands for its brand, and "oak" for "solid oak", unless texts have other uses for the word.
        ends = {word for value in whole for word in (value.split()[0], value.split()[-1]) if len(word) > 2} - whole
        trial = FactTable({name: "brand" if bond == "brand" else "only"}, dict.fromkeys(whole | ends, name))
        stated = [[claim for claim in it.claims if claim.field] for it in _read(trial, texts)]
        ends -= {claim.wording[1] for claims in stated for claim in claims if not claim.is_allowed}
        kept = [
            [it.is_allowed for it in claims if it.wording[1] in whole or it.wording[1] in ends] for claims in stated
        ]
        if bond := bond if bond in ("brand", "only") else _kept_bond(list(filter(None, kept))) or bond:
            bonds[name], values[name] = bond, whole | ends
    strictest_last = sorted(bonds, key=lambda name: -list(_HEADINGS).index(bonds[name]))
    return FactTable(bonds, {value: name for name in strictest_last for value in values[name]})


def _kept_bond(texts: Sequence[list[bool]]) -> Bond | None:
    """For each text, whether each value that it states is its item's."""
    if len(texts) < LEAST_STATING:
        return None
    if sum(map(all, texts)) >= LEAST_KEEPING * len(texts):
        return "only"
    return "first" if sum(own[0] for own in texts) >= LEAST_KEEPING * len(texts) else None


def _small_words(examples: Iterable[Example]) -> Iterator[str]:
    """But for brands, which some shops write so."""
    for text, facts, claims in examples:
        brands = [range(it.start, it.end) for it in claims if it.field and facts.table.bonds[it.field] == "brand"]
        for term in read_terms(text):
            is_small = term.unit is None and text[term.start : term.end] == term.text
            if is_small and not any(term.start in brand for brand in brands):
                yield term.text


def _ordinary(table: FactTable, examples: Iterable[Example]) -> frozenset[str]:
    """Values that in small letters mostly mean something else, as "next" and "down" do, and not to one brand alone."""
    own, other, brands = Counter[str](), Counter[str](), defaultdict[str, set[str]](set)
    for text, facts, claims in examples:
        small = {(it.wording[1], it.is_allowed) for it in claims if it.field and text[it.start : it.end].islower()}
        for value, is_allowed in small:
            (own if is_allowed else other)[value] += 1
            brands[value].update([] if is_allowed else facts.brands or [text])
    return frozenset(it for it in other if other[it] > own[it] and other[it] >= LEAST_TEXTS and len(brands[it]) > 1)


def _usual(table: FactTable, examples: Sequence[Example], brand: str) -> frozenset[Wording]:
    """A number or value must be what most texts have in its place: "wash at 30 degrees", but no "diameter: 40 mm".

    One brand's habit is not the shop's, and no habit excuses naming another brand.
    """
    uses, places, brands = Counter[Wording](), Counter[Wording](), defaultdict[Wording, set[str]](set)
    place_of: dict[Wording, Wording] = {}
    for _, facts, claims in examples:
        claims = [it for it in claims if not it.field or table.bonds[it.field] != "brand"]
        place_of |= {it.wording: _place(it) for it in claims}
        places.update({_place(it) for it in claims})
        for wording in {it.wording for it in claims if not it.is_allowed}:
            uses[wording] += 1
            brands[wording].update(facts.brands)
    is_shared = brand == SHOP and len({it for example in examples for it in example.facts.brands}) > 1
    return frozenset(
        wording
        for wording, count in uses.items()
        if count >= LEAST_TEXTS
        and 2 * count > places[place_of[wording]]
        and not (is_shared and len(brands[wording]) == 1)
    )


def _place(claim: Claim) -> Wording:
    """A name's is its own, so it competes only with the texts whose fields give it."""
    before, _, unit = claim.wording
    return (before, claim.field or unit) if before else claim.wording


def _boilerplate(examples: Sequence[Example]) -> frozenset[Wording]:
    texts = Counter(run for it in examples for run in set(trigrams([term.text for term in read_terms(it.text)])))
    return frozenset(
        run for run, count in texts.items() if count >= max(LEAST_TEXTS, BOILERPLATE_SHARE * len(examples))
    )
