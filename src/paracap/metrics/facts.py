"""How well texts keep to their items' fields. Decoding holds the same rule, so these cannot see what that misses."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from paracap.core.items import Item
from paracap.metrics.base import Metric, MetricUnavailableError, SentenceChecker, Stats
from paracap.metrics.names import BRAND_METRICS
from paracap.text.fact_support import question
from paracap.text.facts import Claim, Facts, FactTable, Verdict


class _OfClaims(Metric):
    def __init__(self, table: FactTable) -> None:
        self.table = table

    def claims(self, items: Sequence[Item], texts: Sequence[str]) -> list[list[Claim]]:
        pairs = zip(items, texts, strict=True)
        return [list(Facts(self.table, item.fields).claims(text)) for item, text in pairs]

    def brands(self, items: Sequence[Item], texts: Sequence[str]) -> list[list[Claim]]:
        found = self.claims(items, texts)
        return [[it for it in claims if self.table.is_brand(it)] for claims in found]


class OwnBrand(_OfClaims):
    """Of all the times that the texts name a brand, the share that is the item's own. Silence has no score."""

    def stats(self, items: Sequence[Item], texts: Sequence[str]) -> Stats:
        counts = [(sum(not it.is_allowed for it in named), len(named)) for named in self.brands(items, texts)]
        if not any(named for _, named in counts):
            raise MetricUnavailableError("own_brand is not measured, since no paragraph names a brand.", "")
        return Stats(np.array(counts, np.float64), lambda sums: 1 - sums[..., 0] / np.maximum(sums[..., 1], 1))


class NamesBrand(_OfClaims):
    """The share of texts that name any brand, without which `OwnBrand` says little."""

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[bool]:
        return list(map(bool, self.brands(items, texts)))


class Faults(_OfClaims):
    """The share of texts with a claim of this verdict. Lower is better."""

    def __init__(self, table: FactTable, verdict: Verdict) -> None:
        super().__init__(table)
        self.verdict = verdict

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[bool]:
        return [any(claim.verdict == self.verdict for claim in claims) for claims in self.claims(items, texts)]


FIELD_METRICS: dict[str, Callable[[FactTable], Metric]] = {
    "own_brand": OwnBrand,
    "names_brand": NamesBrand,
    "contradicted": partial(Faults, verdict="contradicted"),
    "unfounded": partial(Faults, verdict="unfounded"),
}


def field_metrics(table: FactTable | None) -> list[str]:
    """The names of those that the data allows."""
    return [name for name in FIELD_METRICS if table and (table.brand_field or name not in BRAND_METRICS)]


class FieldChecker:
    """A checker that is asked only what the fields leave open."""

    def __init__(self, checker: SentenceChecker, table: FactTable) -> None:
        self.checker, self.table = checker, table

    @property
    def name(self) -> str:
        return self.checker.name

    def support(self, items: Sequence[Item], sentences: Sequence[Sequence[str]]) -> list[dict[str, float]]:
        questions = [self._questions(item, own) for item, own in zip(items, sentences, strict=True)]
        answers = self.checker.support(items, [[it for it in own.values() if isinstance(it, str)] for own in questions])
        return [
            {sentence: seen[it] if isinstance(it, str) else it for sentence, it in own.items()}
            for own, seen in zip(questions, answers, strict=True)
        ]

    def _questions(self, item: Item, sentences: Sequence[str]) -> dict[str, str | float]:
        facts = Facts(self.table, item.fields)
        return {it: question(facts, it) for it in sentences}
