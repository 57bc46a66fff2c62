"""The gate's decision, on paragraphs and scores that are made up to differ in one way each."""

import random
from dataclasses import replace

import numpy as np
import pytest

from paracap.evaluation.bundle import Evaluation, misplace
from paracap.evaluation.gate import Showing, decide, too_few
from paracap.metrics.scorer import Scorer
from paracap.metrics.scores import Scores, Tally
from paracap.settings.schema import GateSettings

WORDS = [f"thing{number}" for number in range(300)]
DRAW = random.Random(0)
REFERENCES = [" ".join(DRAW.sample(WORDS, 12)) + "." for _ in range(60)]
SCORER = Scorer([[text] for text in REFERENCES], ["cider"])
DEFAULTS = GateSettings()


def paragraphs(right, seed=0):
    """Each has the first `right` words of its reference, and then others."""
    draw = random.Random(seed)
    return [" ".join(text[:-1].split()[:right] + draw.sample(WORDS, 12 - right)) + "." for text in REFERENCES]


def showing(written, seconds=0.2):
    return Showing(Evaluation(written, SCORER.score(written), SCORER.score(misplace(written))), seconds)


CHAMPION = showing(paragraphs(6))


def verdict(challenger, **settings):
    return decide(CHAMPION, challenger, REFERENCES, GateSettings(**settings))


def test_a_better_model_passes_and_a_worse_or_equal_one_does_not():
    better, worse, same = (verdict(showing(paragraphs(right))) for right in (9, 5, 6))
    assert [it.result for it in (better, worse, same)] == ["passed", "refused", "refused"]
    assert "is better" in better.reason
    assert "is worse" in worse.reason
    assert "not shown to be better" in same.reason
    gain = better.figures["challenger.cider"] - better.figures["champion.cider"]
    assert better.figures["gain_low"] < better.figures["gain"] == pytest.approx(gain)


def test_a_margin_lets_through_what_is_no_worse_by_more_than_it():
    worse = showing(paragraphs(5))
    lowest = verdict(worse).figures["gain_low"]
    assert verdict(worse, margin=-lowest + 1).result == "passed"
    assert verdict(worse, margin=-lowest - 1).result == "refused"


@pytest.mark.parametrize(
    ("spoil", "objection"), [(lambda text: f"{text} So. So.", "repeat a sentence"), (lambda text: text[:-1], "mid-")]
)
def test_a_better_score_does_not_excuse_flawed_paragraphs(spoil, objection):
    def with_flaws(count):
        return showing([spoil(text) if row < count else text for row, text in enumerate(paragraphs(10))])

    assert verdict(with_flaws(3)).result == "passed"
    found = verdict(with_flaws(4))
    assert (found.result, "is better" in found.reason, objection in found.reason) == ("refused", True, True)


def test_flaws_that_the_references_or_the_champion_have_are_allowed():
    unended = showing([text[:-1] for text in paragraphs(9)])
    assert decide(CHAMPION, unended, [text[:-1] for text in REFERENCES], DEFAULTS).result == "passed"
    assert decide(showing([text[:-1] for text in paragraphs(6)]), unended, REFERENCES, DEFAULTS).result == "passed"


def test_a_model_that_ignores_the_photo_is_refused_whatever_the_margin():
    assert "not shown to look" in verdict(showing([REFERENCES[0]] * 60), margin=1e4).reason
    half_blind = showing(paragraphs(2))
    assert "where the champion leads" in verdict(half_blind, margin=1e4).reason
    assert verdict(half_blind, margin=1e4, min_gap_share=0).result == "passed"


def test_a_slow_model_is_refused_unless_both_are_too_quick_to_tell():
    better = showing(paragraphs(9))
    assert verdict(replace(better, seconds=0.39)).result == "passed"
    assert "the limit is 0.40 s" in verdict(replace(better, seconds=0.41)).reason
    assert (
        decide(replace(CHAMPION, seconds=0.01), replace(better, seconds=0.1), REFERENCES, DEFAULTS).result == "passed"
    )


def test_too_few_photos_is_a_verdict_of_its_own():
    assert too_few(29, DEFAULTS).result == "too-few-photos"
    assert too_few(30, DEFAULTS) is None


def test_of_two_equally_good_models_the_challenger_is_called_better_at_most_one_time_in_twenty():
    draw, trials, photos = np.random.default_rng(0), 400, DEFAULTS.min_photos

    def scores(values):
        return Scores.from_tallies({"cider": Tally.mean_of(values)}, "same", [])

    nothing, texts, passed = scores(np.zeros(photos)), ["A."], 0
    for _ in range(trials):
        # As CIDEr is on real paragraphs: near 0 for most photos and high for a few, and alike for two models.
        ease = draw.gamma(1.0, 0.3, photos)
        champion, challenger = (
            Showing(Evaluation(texts, scores(ease * draw.gamma(1.0, 1.0, photos)), nothing), 0.1) for _ in range(2)
        )
        passed += decide(champion, challenger, texts, GateSettings(min_gap_share=0)).result == "passed"
    assert 0 < passed <= 0.05 * trials
