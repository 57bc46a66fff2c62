"""Steer a paragraph by its item's fields: the one logit filter for that, in every search and for any tokenizer.

A name that is begun is finished, and a false claim gives its place to a true one that the policy also offers. After a
word such as "from", the item's brand need not be offered. What is left is for `text/fact_repair.py`. Only the likely
tokens are read, so the cost does not grow with the vocabulary.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from paracap.inference.backend import Floats, Ids
from paracap.text.facts import Claim, Facts, FactTable
from paracap.text.subwords import SubwordTokenizer
from paracap.text.terms import read_terms
from paracap.text.tokenizer import Tokenizer

MOST_LOG_PROB_GAP, MOST_CHOICES = math.log(100), 12
RECENT_TOKENS = 12  # Enough for a claim and the word before it.
LEAST_BEGUN = 4  # Letters of a name. Fewer may begin any word.

Tokens = tuple[int, ...]


class FactFilter:
    """It must be the last filter, or another may take away the one token that it leaves."""

    def __init__(self, table: FactTable, tokenizer: Tokenizer, items: Sequence[Mapping[str, str]]) -> None:
        self._rules = [_ItemRule(table, tokenizer, fields) for fields in items]

    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        for scores, tokens, item in zip(log_probs, map(tuple, written.tolist()), photos.tolist(), strict=True):
            self._rules[item].apply(scores, tokens)


class _ItemRule:
    def __init__(self, table: FactTable, tokenizer: Tokenizer, fields: Mapping[str, str]) -> None:
        self._facts, self._tokenizer = Facts(table, fields), tokenizer.for_item(fields)
        self._has_subwords = isinstance(tokenizer, SubwordTokenizer)
        self._next_tokens = _begun_names(self._facts, tokenizer)
        self._lengths = {len(begun) for begun in self._next_tokens}
        self._own_brand = _OwnBrand(self._facts, self._tokenizer)

    def apply(self, scores: Floats, written: Tokens) -> None:
        if going_on := [it for length in self._lengths for it in self._next_tokens.get(written[-length:], ())]:
            best = going_on[int(scores[going_on].argmax())]
            scores.fill(-np.inf)
            scores[best] = 0
            return
        likely = np.flatnonzero(scores > scores.max() - MOST_LOG_PROB_GAP)
        best_first = likely[np.argsort(-scores[likely], kind="stable")[:MOST_CHOICES]].tolist()
        brand = self._own_brand.next_tokens(scores, written, best_first)
        if brand and brand[0] in best_first[:1]:  # A search that also tries second choices would get another brand.
            kept = scores[brand]
            scores.fill(-np.inf)
            scores[brand] = kept
            return
        claims = {token: claim for token in best_first if (claim := self._claim(written, token))}
        for token, claim in claims.items():
            true = [other for other, its in claims.items() if its.is_allowed and self._kind(its) == self._kind(claim)]
            if self._facts.table.is_brand(claim):
                true = brand + true
            if true and not claim.is_allowed:
                scores[true[0]], scores[token] = max(scores[true[0]], scores[token]), -np.inf

    def _claim(self, written: Tokens, token: int) -> Claim | None:
        """The one that this token makes, goes on with, or closes."""
        if not self._has_subwords and self._facts.table.is_harmless(self._tokenizer.tokens[token]):
            return None
        claim = self._read(written[-RECENT_TOKENS:], token)
        # Earlier words matter only where the item's own colour, say, has come before this one.
        return self._read(written, token) if claim and claim.field and not claim.is_allowed else claim

    def _read(self, written: Tokens, token: int) -> Claim | None:
        decode, is_open = self._tokenizer.decode, self._has_subwords and token != self._tokenizer.special.end
        claim = self._facts.last_claim(decode((*written, token)), is_open)
        return claim if claim and claim.end >= len(decode(written)) else None

    def _kind(self, claim: Claim) -> str | bool:
        """A value's field, or else whether it is a number. A brand is one more name."""
        if claim.field and not self._facts.table.is_brand(claim):
            return claim.field
        return not claim.field and claim.wording[1][0].isdigit()


class _OwnBrand:
    """It goes by letters, since a policy may copy "Jersey" in small letters, and not split it as "jersey" is."""

    def __init__(self, facts: Facts, tokenizer: Tokenizer) -> None:
        self._decode, introducers = tokenizer.decode, facts.table.introducers
        self._introducing = {tokenizer.encode(word)[-1] for word in introducers}
        spelling = {token for form in _brand_forms(facts) for token in tokenizer.encode(form)}
        self._spelling = spelling - set(tokenizer.special.never_written)
        starts = [brand[:end].lower() for brand in facts.typed_brands for end in range(1, len(brand) + 1)]
        self._starts = tuple(f" {word} {start}" for word in introducers for start in starts)

    def next_tokens(self, scores: Floats, written: Tokens, likely: list[int]) -> list[int]:
        """Those that begin the item's brand after a word such as "from", or go on with it there. The best is first."""
        recent = written[-RECENT_TOKENS:]
        if self._introducing.isdisjoint(recent):
            return []
        so_far = self._decode(recent)
        texts = {token: self._decode((*recent, token)) for token in sorted(self._spelling.union(likely))}
        own = (token for token, text in texts.items() if text != so_far and f" {text}".lower().endswith(self._starts))
        return sorted(own, key=lambda token: -scores[token])


def _begun_names(facts: Facts, tokenizer: Tokenizer) -> dict[Tokens, set[int]]:
    """For each start of a name that can be the start of nothing else, the tokens that come next."""
    spellings = {tuple(tokenizer.encode(name)) for name in _names(facts)}
    next_tokens: dict[Tokens, set[int]] = {}
    for tokens in spellings:
        if set(tokens).isdisjoint(tokenizer.special.never_written):
            for length in range(1, len(tokens)):
                begun = tokenizer.decode(tokens[:length]).lower()
                if (
                    len(begun) >= LEAST_BEGUN
                    and not facts.table.begins_word(begun)
                    and tokens[:length] not in spellings
                ):
                    next_tokens.setdefault(tokens[:length], set()).add(tokens[length])
    return next_tokens


def _brand_forms(facts: Facts) -> Iterator[str]:
    """In the cases that a shop writes it in."""
    yield from (form for brand in facts.typed_brands for form in (brand, brand.lower()))
    yield from (brand.title() for brand in facts.typed_brands if brand.isupper() or brand.islower())


def _names(facts: Facts) -> Iterator[str]:
    """The whole brand. Of a title people quote a part, so each word alone."""
    yield from _brand_forms(facts)
    in_brands = {term.text for brand in facts.typed_brands for term in read_terms(brand)}
    for value in facts.fields.values():
        for term in read_terms(value):
            typed = value[term.start : term.end]
            if typed[0].isupper() and term.text not in facts.table.words and term.text not in in_brands:
                yield typed
