"""Hold a paragraph to its item's fields: the one logit filter for that, in every search and for any tokenizer.

It asks `Facts` about the text that each likely token would make, so it knows no rule of its own. Its cost does not grow
with the vocabulary or the number of brands, since it drops the unlikely tokens unread.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from paracap.inference.backend import Floats, Ids
from paracap.inference.filters import Punctuation
from paracap.text.facts import Claim, Facts, FactTable
from paracap.text.subwords import SubwordTokenizer
from paracap.text.terms import read_terms
from paracap.text.tokenizer import Tokenizer
from paracap.text.words import CLOSERS, SENTENCE_ENDS

MOST_LOG_PROB_GAP, LEAST_CHOICES = math.log(100), 8
# If the best allowed token is this much less likely than the best of all, the policy had nothing else to say.
OVERRULED_GAP = math.log(20)
# A longer "sentence" is a list whose line breaks were lost, and too much to drop for one entry.
MOST_BROKEN_WORDS = 40
RECENT_TOKENS = 12  # Enough for a claim and the word before it.
LEAST_BEGUN = 4  # Letters of a name. Fewer may begin any word.

Tokens = tuple[int, ...]


class ItemRule:
    def __init__(self, table: FactTable, tokenizer: Tokenizer, fields: Mapping[str, str]) -> None:
        self.facts, self._tokenizer = Facts(table, fields), tokenizer.for_item(fields)
        self._has_subwords = isinstance(tokenizer, SubwordTokenizer)
        self._digits = [tokenizer.encode(digit)[-1] for digit in "0123456789"]
        self._next_tokens = _begun_names(self.facts, tokenizer)
        self._lengths = {len(begun) for begun in self._next_tokens}
        values = [*self.facts.own, *(fields[name] for name in self.facts.bonds if name in fields)]
        self._openers = {token for value in values for token in self._tokenizer.encode(value)[:1]}
        self._overruled: set[Tokens] = set()

    def must_follow(self, written: Tokens) -> list[int]:
        """The tokens that go on with a name that is half written, if one is."""
        return [token for length in self._lengths for token in self._next_tokens.get(written[-length:], ())]

    def allows(self, written: Tokens, token: int) -> bool:
        if not self._has_subwords and self.facts.table.is_harmless(self._tokenizer.tokens[token]):
            return True
        fault = self._new_fault(written[-RECENT_TOKENS:], token)
        # Earlier words matter only where the item's own colour, say, has come before this one.
        return not (self._new_fault(written, token) if fault and fault.field else fault)

    def overrule(self, written: Tokens, instead: int) -> None:
        """Note a stop in mid-claim. It is none between sentences, or if a value follows: "of cotton" for "of 100%"."""
        decode = self._tokenizer.decode
        last = decode(written[-RECENT_TOKENS:]).rstrip(CLOSERS)[-1:]
        is_value = instead in self._openers or decode((instead,)).lower() in self.facts.table.openers
        if last and last not in SENTENCE_ENDS and not is_value:
            self._overruled.add(written)

    def is_broken(self, tokens: Tokens, start: int) -> bool:
        is_stopped = any(tokens[:length] in self._overruled for length in range(start + 1, len(tokens) + 1))
        return is_stopped and len(self._tokenizer.decode(tokens[start:]).split()) <= MOST_BROKEN_WORDS

    def has_fault(self, tokens: Tokens) -> bool:
        return bool(self.facts.faults(self._tokenizer.decode(tokens)))

    def _new_fault(self, written: Tokens, token: int) -> Claim | None:
        tokenizer = self._tokenizer
        before, text = tokenizer.decode(written), tokenizer.decode((*written, token))
        if (
            self._has_subwords
            and text == before
            and tokenizer.decode((*written, token, self._digits[0])) == f"{text} 0"
        ):
            # A lone space, which only a number ever follows.
            by_digit = [self._new_fault((*written, token), digit) for digit in self._digits]
            return by_digit[0] if all(by_digit) else None
        faults = self.facts.faults(text, is_open=self._has_subwords and token != tokenizer.special.end)
        # A term stays open for one mark more, as "9." may be the start of 9.5.
        return faults[-1] if faults and faults[-1].end >= len(before) - 1 else None


class FactFilter:
    """It must be the last filter, or another may take away the few tokens that it leaves."""

    def __init__(self, table: FactTable, tokenizer: Tokenizer, items: Sequence[Mapping[str, str]], beam: int) -> None:
        self._rules = [ItemRule(table, tokenizer, fields) if fields else None for fields in items]
        self._choices, self._end = max(beam + 1, LEAST_CHOICES), tokenizer.special.end

    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        for scores, tokens, item in zip(log_probs, map(tuple, written.tolist()), photos.tolist(), strict=True):
            if rule := self._rules[item]:
                kept = self._finish(scores, rule.must_follow(tokens)) or self._choose(scores, tokens, rule)
                scores.fill(-np.inf)
                scores[list(kept)] = list(kept.values())

    def is_broken(self, item: int, tokens: Tokens, start: int) -> bool:
        """Whether the sentence from `start` was stopped in mid-claim. What came instead seldom makes sense."""
        return (rule := self._rules[item]) is not None and rule.is_broken(tokens, start)

    def sound_sentences(self, item: int, tokens: Tokens, punctuation: Punctuation) -> Tokens:
        """A searched paragraph without its broken sentences, unless that is all there is."""
        if not (rule := self._rules[item]):
            return tokens
        has_ended = punctuation.ends(np.array([tokens], np.int64), surely=True)[0]
        starts = np.flatnonzero(has_ended[:-1] & ~has_ended[1:]) + 1
        kept: Tokens = ()
        for start, end in pairwise([0, *starts.tolist(), len(tokens)]):
            # A number may have been cut short, or the item's own colour dropped from before another.
            if not (rule.is_broken(tokens[:end], start) or rule.has_fault(kept + tokens[start:end])):
                kept += tokens[start:end]
        return kept or tokens

    def _finish(self, scores: Floats, next_tokens: list[int]) -> dict[int, float]:
        return {max(next_tokens, key=lambda token: float(scores[token])): 0.0} if next_tokens else {}

    def _choose(self, scores: Floats, written: Tokens, rule: ItemRule) -> dict[int, float]:
        """The likeliest tokens that are allowed, with their scores, which this uses up."""
        kept: dict[int, float] = {}
        wanted, least = float(scores.max()), -math.inf
        while len(kept) < self._choices and (score := float(scores[token := int(scores.argmax())])) > least:
            scores[token] = -np.inf
            if rule.allows(written, token):
                kept[token], least = score, max(least, score - MOST_LOG_PROB_GAP)
        if kept.get(best := next(iter(kept), self._end), -math.inf) < wanted - OVERRULED_GAP:
            rule.overrule(written, best)
        return kept or {self._end: 0.0}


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


def _names(facts: Facts) -> Iterator[str]:
    """The whole brand, in the cases that a shop writes it in. Of a title people quote a part, so each word alone."""
    brands = []
    for name, value in facts.fields.items():
        if facts.table.bonds.get(name) == "brand":
            brands += [brand.strip() for brand in value.replace(";", "|").split("|")]
    yield from (form for brand in brands for form in (brand, brand.lower()))
    yield from (brand.title() for brand in brands if brand.isupper() or brand.islower())
    in_brands = {term.text for brand in brands for term in read_terms(brand)}
    for value in facts.fields.values():
        for term in read_terms(value):
            typed = value[term.start : term.end]
            if typed[0].isupper() and term.text not in facts.table.words and term.text not in in_brands:
                yield typed
