"""The gate's decision, on paragraphs and scores that are made up to differ in one way each."""

import random
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from paracap.core.items import Item
from paracap.core.settings.schema import GateSettings
from paracap.evaluation.bundle import EvalResult
from paracap.evaluation.gate import FIRST_ERROR_RATE, compare, decide, lead, too_few
from paracap.metrics.base import Stats
from paracap.metrics.scorer import Scorer

WORDS = [f"thing{number}" for number in range(300)]
DRAW = random.Random(0)
REFERENCES = [" ".join(DRAW.sample(WORDS, 12)) + "." for _ in range(60)]
DEFAULTS = GateSettings()


def items(texts=REFERENCES, size=1):
    return [
        Item.of_photo(f"{row}.jpg", str(row), "test", (text,), group=str(row // size)) for row, text in enumerate(texts)
    ]


def paragraphs(right, seed=0):
    """Each has the first `right` words of its reference, and then others."""
    draw = random.Random(seed)
    return [" ".join(text[:-1].split()[:right] + draw.sample(WORDS, 12 - right)) + "." for text in REFERENCES]


@cache
def scorer():
    """Not a constant, for which each of pytest's processes would compile the kernels as it collected this file."""
    return Scorer([[text] for text in REFERENCES], ["cider", "bleu_4"])


def scored(written):
    return EvalResult.of(written, scorer())


@cache
def usual_champion():
    return scored(paragraphs(6))


def verdict(challenger, champion=None, seconds=(0.2, 0.2), references=REFERENCES, attempt=1, **settings):
    return decide(
        champion or usual_champion(), challenger, seconds, items(references), GateSettings(**settings), attempt
    )


def test_a_better_model_passes_and_a_worse_or_equal_one_does_not():
    better, worse, same = (verdict(scored(paragraphs(right))) for right in (9, 5, 6))
    assert [it.result for it in (better, worse, same)] == ["passed", "refused", "refused"]
    assert "is better" in better.reason
    assert "is worse" in worse.reason
    assert "not shown to be better" in same.reason
    gain = better.metrics["challenger.cider"] - better.metrics["champion.cider"]
    assert better.metrics["gain_low"] < better.metrics["gain"] == pytest.approx(gain)


def test_a_corpus_score_gates_as_a_corpus_score():
    better = scored(paragraphs(9)[:30] + paragraphs(6)[30:])
    found = verdict(better, metric="bleu_4")
    assert (found.result, "BLEU-4 +" in found.reason) == ("passed", True)
    assert found.metrics["gain"] == better.scores.overall["bleu_4"] - usual_champion().scores.overall["bleu_4"]


def capitals(paragraphs, references, images):
    return [text[0].isupper() for text in paragraphs]


def test_a_metric_that_ignores_the_photo_can_gate_and_a_blind_model_is_still_refused():
    name = f"{__name__}:capitals"
    scorer = Scorer(items(), ["cider", name])
    old, new, blind = (
        EvalResult.of(texts, scorer)
        for texts in (paragraphs(6), list(map(str.title, paragraphs(6))), [REFERENCES[0].title()] * 60)
    )
    assert [verdict(new, old, metric=metric).result for metric in ("cider", name)] == ["refused", "passed"]
    assert "not shown to look" in verdict(blind, old, metric=name).reason


def test_a_margin_lets_through_what_is_no_worse_by_more_than_it():
    worse = scored(paragraphs(5))
    lowest = verdict(worse).metrics["gain_low"]
    assert verdict(worse, margin=-lowest + 1).result == "passed"
    assert verdict(worse, margin=-lowest - 1).result == "refused"


@pytest.mark.parametrize(
    ("spoil", "objection"), [(lambda text: f"{text} So. So.", "repeat a sentence"), (lambda text: text[:-1], "mid-")]
)
def test_a_better_score_does_not_excuse_flawed_paragraphs(spoil, objection):
    def with_flaws(count):
        return scored([spoil(text) if row < count else text for row, text in enumerate(paragraphs(10))])

    assert verdict(with_flaws(3)).result == "passed"
    found = verdict(with_flaws(4))
    assert (found.result, "is better" in found.reason, objection in found.reason) == ("refused", True, True)


def test_flaws_that_the_references_or_the_champion_have_are_allowed():
    unended = scored([text[:-1] for text in paragraphs(9)])
    assert verdict(unended, references=[text[:-1] for text in REFERENCES]).result == "passed"
    assert verdict(unended, scored([text[:-1] for text in paragraphs(6)])).result == "passed"


def test_a_model_that_ignores_the_photo_is_refused_whatever_the_margin():
    assert "not shown to look" in verdict(scored([REFERENCES[0]] * 60), margin=1e4).reason
    half_blind = scored(paragraphs(2))
    assert "where the champion leads" in verdict(half_blind, margin=1e4).reason
    assert verdict(half_blind, margin=1e4, min_gap_share=0).result == "passed"


def test_a_slow_model_is_refused_unless_both_are_too_quick_to_tell():
    better = scored(paragraphs(9))
    assert verdict(better, seconds=(0.2, 0.39)).result == "passed"
    assert "the limit is 0.40 s" in verdict(better, seconds=(0.2, 0.41)).reason
    assert verdict(better, seconds=(0.01, 0.1)).result == "passed"


@pytest.mark.parametrize(
    ("old", "new", "result"),
    [
        (("updown", None), ("pretrained", "blip"), "passed"),
        (("updown", None), ("pretrained", None), "passed"),
        (("updown", None), ("updown", "blip"), "passed"),
        (("updown", None), ("transformer", None), "refused"),
        (("pretrained", "blip"), ("pretrained", "blip"), "refused"),
        (("pretrained", "blip"), ("updown", None), "refused"),
    ],
)
def test_only_the_first_with_a_checker_or_the_pretrained_policy_may_be_far_slower(old, new, result, monkeypatch):
    def bundle(policy, checker, **rest):
        return SimpleNamespace(manifest=SimpleNamespace(policy=policy), checker=checker, **rest)

    monkeypatch.setattr("paracap.evaluation.gate._seconds", lambda bundle, *_: bundle.seconds)
    monkeypatch.setattr("paracap.evaluation.gate.caption_items", lambda bundle, *_: paragraphs(bundle.right))
    bundles = bundle(*old, seconds=0.2, right=6), bundle(*new, seconds=5, right=9)
    found = compare(*bundles, items(), (), SimpleNamespace(photo_folder=Path()), DEFAULTS, 1)
    assert (found.result, "5.00 s a photo" in found.reason) == (result, True)


def test_too_few_photos_is_a_verdict_of_its_own():
    assert too_few(items()[:29], DEFAULTS).result == "too-few-photos"
    assert too_few(items(size=60), DEFAULTS).result == "too-few-photos"
    assert too_few(items()[:30], DEFAULTS) is None


def scores(values):
    return Stats.mean_of(np.asarray(values, float), 100)


def test_the_interval_is_students():
    # Gains of 10, 20 and 60: a mean of 30, a standard error of 15.275, and t = 4.303 with two degrees of freedom.
    gain = lead(scores([0.2, 0.4, 0.9]), scores([0.1, 0.2, 0.3]))
    assert (gain.value, *gain.interval) == pytest.approx((30, -35.72, 95.72), abs=0.01)


def test_copies_of_a_photo_are_no_more_evidence_than_the_photo():
    ours, theirs = np.random.default_rng(0).random((2, 12))
    copied = lead(scores(ours.repeat(5)), scores(theirs.repeat(5)), [str(row // 5) for row in range(60)])
    assert copied.interval == pytest.approx(lead(scores(ours), scores(theirs)).interval)


def test_a_narrow_lead_that_passes_at_first_does_not_after_many_attempts():
    narrow = scored(paragraphs(7)[:8] + paragraphs(6)[8:])
    results = [verdict(narrow, attempt=attempt).result for attempt in (1, 30)]
    assert results == ["passed", "refused"]


def test_thirty_nights_of_equal_challengers_promote_one_in_at_most_one_series_in_twenty():
    draw, series, lucky, better = np.random.default_rng(0), 300, 0, 0
    for _ in range(series):
        # As CIDEr is on real paragraphs: near 0 for most photos and high for a few, and alike for two models.
        champion, *equals, last = draw.gamma(1.0, 0.3, 200) * draw.gamma(1.0, 1.0, (32, 200))
        gains = (
            lead(scores(it), scores(champion), None, FIRST_ERROR_RATE / night) for night, it in enumerate(equals, 1)
        )
        lucky += any(gain.interval[0] > 0 for gain in gains)
        better += lead(scores(2.5 * last), scores(champion), None, FIRST_ERROR_RATE / 31).interval[0] > 0
    assert 0 < lucky <= 0.05 * series
    assert better >= 0.9 * series
