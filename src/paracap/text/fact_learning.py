"""Learn from people's texts which fields bind them, and what they say with no field to give it.

A text counts once however many items share it, so that one product in ten colours makes no rule.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import regex

from paracap.core.items import Item, in_split, own_fields
from paracap.text.facts import SHOP, Bond, Claim, Facts, FactTable, Wording, split_values
from paracap.text.terms import read_terms

# These bind whatever the texts do. A text that calls linen oak is a mistake, and no licence.
_HEADINGS: dict[Bond, regex.Pattern[str]] = {
    # "Brand Size" holds no brand, and its "XL" must never take the place of a wrong one.
    "brand": regex.compile(
        r"(?i)(?:brand|vendor)s?(?![ _-]?(?!name|title)\p{L})"
        r"|(?<!of.)manufacturer$|maker$|artist$|creator$|designer$|^mar(?:ke|que|ca)$"
    ),
    "only": regex.compile(r"(?i)(?:material|fabric)(?!.*care)|medium$"),
    "first": regex.compile(r"(?i)colou?r"),
}
# Known beforehand, since a shop may give the material only in the title. None is a colour, a weave or a class.
_MATERIALS = """
    cotton linen wool silk hemp jute polyester nylon acrylic viscose leather rubber silicone
    oak walnut teak maple mahogany beech birch bamboo rattan
    steel aluminium aluminum brass titanium pewter porcelain stoneware earthenware glass marble granite concrete
"""
# Any other closed field binds if this share of the texts that state a value of it keep to the bond.
LEAST_KEEPING, LEAST_STATING = 0.95, 20
LEAST_TEXTS = 3  # That share a wording, for it to be a habit.
# Of the texts that have any number or value in its place. A habit is a guess, and must seldom be a wrong one.
LEAST_HABIT = 0.9
LEAST_INTRODUCED = 3  # Brands that a word comes before, since one brand's stock sentence makes no rule.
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
    distinct = list({text: own_fields(item.fields) for item in training for text in item.references}.items())
    texts = distinct[:: math.ceil(len(distinct) / MOST_TEXTS) or 1]
    table = _closed_fields([own_fields(item.fields) for item in training], texts)
    examples = _read(table, texts)
    table = replace(table, words=frozenset(_small_words(examples)), ordinary=_ordinary(table, examples))
    table = replace(table, names=frozenset(_item_names(examples)) - table.words - set(table.values))
    examples = _read(table, texts)
    by_brand = defaultdict(list, {SHOP: examples})
    for example in examples:
        for brand in example.facts.brands:
            by_brand[brand].append(example)
    usual = {brand: found for brand, own in by_brand.items() if (found := _usual(table, own, brand))}
    return replace(table, usual=usual, introducers=_introducers(examples))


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
        if not (bond or (len(whole) > 1 and len(cells) <= cells.total() / 2)):
            continue
        # "Benetton" stands for its brand, and "navy" for "navy blue", unless texts have other uses for the word.
        ends = {word for value in whole for word in (value.split()[0], value.split()[-1]) if len(word) > 2} - whole
        trial = FactTable({name: "brand" if bond == "brand" else "only"}, dict.fromkeys(whole | ends, name))
        stated = [[claim for claim in it.claims if claim.field] for it in _read(trial, texts)]
        ends -= {claim.wording[1] for claims in stated for claim in claims if not claim.is_allowed}
        if bond == "brand":  # Another brand is replaced, and a "palm print" is not by Palm Tree.
            ends &= {claim.wording[1] for claims in stated for claim in claims}
        kept = [
            [it.is_allowed for it in claims if it.wording[1] in whole or it.wording[1] in ends] for claims in stated
        ]
        if bond := bond if bond in ("brand", "only") else _kept_bond(list(filter(None, kept))) or bond:
            bonds[name], values[name] = bond, whole | ends
    material = next((name for name in bonds if _HEADINGS["only"].search(name)), "material")
    bonds[material], values[material] = "only", {*values.get(material, ()), *_MATERIALS.split()}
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
        brands = [range(it.start, it.end) for it in claims if facts.table.is_brand(it)]
        for term in read_terms(text):
            is_small = term.unit is None and text[term.start : term.end] == term.text
            if is_small and not any(term.start in brand for brand in brands):
                yield term.text


def _item_names(examples: Iterable[Example]) -> Iterator[str]:
    """The words that texts take from their items' fields with a capital, as "Zala" from the title "Zala Shirt"."""
    for text, facts, _ in examples:
        given = {term.text for value in facts.fields.values() for term in read_terms(value)}
        for term in read_terms(text):
            if term.text in given and len(term.text) > 1 and text[term.start].isupper():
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


def _introducers(examples: Iterable[Example]) -> dict[str, frozenset[str]]:
    """The words, and then their pairs with the word before, that have the item's own brand next more often than not."""
    lead, pair_lead = Counter[str](), Counter[tuple[str, str]]()
    brands = defaultdict[str, set[str]](set)
    for text, facts, claims in (it for it in examples if it.facts.brands):
        starts = {it.start for it in claims if facts.table.is_brand(it) and it.is_allowed}
        for noun, word in pairwise(read_terms(text)):
            is_before_brand = word.end + 1 in starts
            lead[word.text] += 1 if is_before_brand else -1
            pair_lead[noun.text, word.text] += 1 if is_before_brand else -1
            if is_before_brand:
                brands[word.text].add(facts.brands[0])
    found = (word for word in +lead if len(brands[word]) >= LEAST_INTRODUCED)
    return {word: frozenset(noun for noun, after in +pair_lead if after == word) for word in found}


def _usual(table: FactTable, examples: Sequence[Example], brand: str) -> frozenset[Wording]:
    """A number or value must be what nearly all texts have in its place: "wash at 30 degrees", but no "width: 40 mm".

    One brand's habit is not the shop's, and no habit excuses naming another brand.
    """
    places, users = Counter[Wording](), defaultdict[Wording, list[str]](list)
    place_of: dict[Wording, Wording] = {}
    for text, facts, claims in examples:
        claims = [it for it in claims if not table.is_brand(it)]
        place_of |= {it.wording: _place(it) for it in claims}
        places.update({_place(it) for it in claims})
        for wording in {it.wording for it in claims if not it.is_allowed}:
            users[wording].append("|".join(facts.brands) or text)
    is_shared = brand == SHOP and len({it for example in examples for it in example.facts.brands}) > 1

    def is_habit(wording: Wording) -> bool:
        if wording[2] == "%":  # A shop answers for "100% cotton", and its odd item is of nylon.
            return False
        count, place = len(users[wording]), place_of[wording]
        if count - (max(Counter(users[wording]).values()) if is_shared else 0) < LEAST_TEXTS:
            return False
        if place != wording:
            return count >= LEAST_HABIT * places[place]
        # A name that only some of a brand's items have is a line or a technology, which this one may lack.
        return 2 * count > (places[place] if brand == SHOP else len(examples))

    return frozenset(filter(is_habit, users))


def _place(claim: Claim) -> Wording:
    """A name's is its own, so it competes only with the texts whose fields give it."""
    before, _, unit = claim.wording
    return (before, claim.field or unit) if before else claim.wording
