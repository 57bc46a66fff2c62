"""What the gate makes of truth, on 150 photos and with a checker that errs."""

from functools import cache

import fake_checker as world
import numpy as np
import pytest

from paracap.core.items import Item
from paracap.core.settings.schema import GateSettings
from paracap.evaluation.bundle import EvalResult
from paracap.evaluation.gate import Truths, decide, measure_truths, weigh_truth
from paracap.metrics.base import Stats
from paracap.metrics.names import TRUTH_METRICS
from paracap.metrics.scorer import Scorer

ITEMS = world.items(150)


@cache
def scorer():
    return Scorer(ITEMS, ["cider", "bleu_4"])


def verdict(champion, challenger, checked=True, **settings):
    old, new = ([" ".join(write(row)) for row in range(len(ITEMS))] for write in (champion, challenger))
    truths = measure_truths(old, new, ITEMS, world.FakeChecker()) if checked else None
    old, new = (EvalResult.of(texts, scorer()) for texts in (old, new))
    return decide(old, new, [0.2, 0.2], ITEMS, GateSettings(**settings), 1, truths)


def brief(row):
    return world.facts(row)[:5]


@pytest.mark.parametrize("sentences", [1, 3])
def test_a_challenger_that_is_padded_with_plausible_falsehoods_is_refused_though_its_cider_is_higher(sentences):
    def padded(row):
        return [*brief(row), *world.plausible(row)[-sentences:]]

    assert verdict(brief, padded, checked=False).result == "passed"
    found = verdict(brief, padded)
    assert (found.result, "is better: CIDEr +" in found.reason, "is less true" in found.reason) == (
        "refused",
        True,
        True,
    )
    assert found.metrics["truth_gain"] == pytest.approx(
        found.metrics["challenger.truth"] - found.metrics["champion.truth"]
    )
    assert f"words {4 * sentences:+.1f}" in found.reason


def test_an_equally_true_challenger_with_a_better_cider_passes():
    assert verdict(lambda row: world.facts(row)[5:], lambda row: world.facts(row)[:7]).result == "passed"


def half_false(row):
    return [*world.facts(row)[:4], *world.falsehoods(row, 4)]


def all_true(row):
    """Half of it is in no reference."""
    return [*world.facts(row)[:4], *world.facts(row)[8:]]


def test_a_far_truer_challenger_wins_without_a_better_cider_unless_another_metric_was_asked_for():
    assert verdict(half_false, all_true, checked=False).result == "refused"
    found = verdict(half_false, all_true)
    assert (found.result, "far truer" in found.reason) == ("passed", True)
    assert verdict(half_false, all_true, metric="bleu_4").result == "refused"
    assert verdict(half_false, all_true, truth_margin=30).result == "refused"


def test_truth_does_not_excuse_a_far_lower_cider():
    found = verdict(half_false, lambda row: world.facts(row)[:4], min_gap_share=0)
    assert (found.result, found.metrics["truth_gain_low"] > 15) == ("refused", True)


def finding(old, new, attempt=1, content=None):
    champion, challenger = (dict.fromkeys(TRUTH_METRICS, Stats.mean_of(it, 100)) for it in (old, new))
    challenger |= {} if content is None else {"true_content": Stats.mean_of(content, 100)}
    return weigh_truth(Truths(champion, challenger), None, GateSettings().truth_margin, attempt)


def test_a_truer_challenger_must_also_say_more_that_is_true():
    old = np.random.default_rng(0).uniform(0.3, 0.6, 100)
    assert finding(old, old + 0.2).is_far_truer
    assert not finding(old, old + 0.2, content=old - 0.01).is_far_truer


def test_few_photos_do_not_excuse_a_loss_that_they_cannot_show():
    old, new = np.random.default_rng(0).normal(0.6, 0.2, (2, 30))
    found = finding(old, new - new.mean() + old.mean() - 0.04)
    assert (found.is_as_true, "may be less true" in found.reason) == (False, True)


def test_an_equal_challenger_is_seldom_called_less_true_and_never_far_truer():
    draws = np.random.default_rng(0).normal(0.6, 0.1, (300, 2, 150))
    equal = [finding(old, new) for old, new in draws]
    assert 0.9 <= np.mean([it.is_as_true for it in equal]) < 1
    assert not any(it.is_far_truer for it in equal)
    assert np.mean([finding(old, new - 0.05).is_as_true for old, new in draws]) <= 0.05


def test_another_language_is_not_measured():
    items = [Item.of_photo("0.jpg", "0", "test", ["Ein Hund läuft über eine grüne Wiese."])]
    assert measure_truths(["Ein Hund."], ["Eine Katze."], items, world.FakeChecker()) is None
