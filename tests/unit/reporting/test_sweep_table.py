import csv

import numpy as np
import pytest

from paracap.metrics.scorer import Scorer
from paracap.reporting.sweep import as_csv, cut_to_length, paired_over_seeds, tabulate


@pytest.mark.parametrize(
    ("model", "expected"), [("a", "It is 2.5 m."), ("a b c d e f", "It is 2.5 m. A dog runs!"), ("a " * 50, None)]
)
def test_a_paragraph_is_cut_at_the_nearest_sentence_end(model, expected):
    whole = "It is 2.5 m. A dog runs! The sky is blue."
    assert " ".join(cut_to_length(f"{whole} And then", model)) == (expected or whole)


def test_a_title_ends_no_sentence_and_nothing_is_cut_to_nothing():
    assert (cut_to_length("Mr. Lee sits. He reads.", "a"), cut_to_length("", "a")) == (["Mr. Lee sits."], [])


def test_the_interval_widens_when_the_seeds_disagree():
    photos = np.random.default_rng(0).normal(0, 1, 400)
    agreed, split = (paired_over_seeds("x", photos - photos.mean() + np.c_[by]) for by in ([1, 1, 1], [-2, 1, 4]))
    assert list(agreed.values()) == pytest.approx([1, 0.9, 1.1], abs=0.02)
    assert list(split.values()) == pytest.approx([1, 1 - 4.303 * 3**0.5, 1 + 4.303 * 3**0.5], abs=0.01)


REFERENCES = [("a red car. it is fast.",), ("a blue tent. it is wet.",), ("one old cat. she sleeps here.",)]
WHOLE = [texts[0] for texts in REFERENCES]
SHORT = [text.partition(".")[0] + "." for text in WHOLE]


def ciders(paragraphs):
    return Scorer(REFERENCES, ["cider"]).score(paragraphs).per_image["cider"]


def result(paragraphs, cider, own=(), **more):
    own = dict(own)
    return more | {
        "paragraphs": paragraphs,
        "scores": {"cider": cider, "meteor": None} | {name: np.mean(values) for name, values in own.items()},
        "per_image": {"cider": ciders(paragraphs).tolist()} | own,
        "style": dict.fromkeys(("mean_words", "distinct_words", "repeats_sentence"), 3),
        "epochs": [{"seconds": 2, "cpu_seconds": 1}] * 2,
        "best_epoch": 1,
    }


def test_the_table_pairs_seeds_and_takes_length_out():
    high, low = ciders(WHOLE).mean(), ciders(SHORT).mean()
    endless = [f"{text} and more. and more." for text in WHOLE]
    results = {
        "xe": {0: result(WHOLE, 10, at_length=SHORT), 1: result(SHORT, 14, at_length=endless)},
        "longer": {1: result(WHOLE, high)},
    }
    markdown, (xe, longer, pair) = tabulate(results, "xe", [["xe", "longer"], ["xe", "not run"]], REFERENCES)
    assert (xe["cider"], xe["cider_sd"], xe["seconds"]) == (12, pytest.approx(8**0.5), 4)
    assert longer["cider_difference"] == pytest.approx(high - low)
    assert (longer["same_length_cider"], longer["same_length_difference"]) == (pytest.approx(high), 0)
    assert (pair["variant"], pair["cider_difference"]) == ("xe over longer", pytest.approx(low - high))
    assert "12.0 ± 2.8" in markdown
    assert f"CIDEr of xe over longer: {low - high:+.1f} (" in markdown
    assert "METEOR" not in markdown
    assert [row["cider_sd"] for row in csv.DictReader(as_csv([xe, longer]).splitlines())] == ["2.828427", ""]


def test_truth_is_compared_at_equal_length_too():
    support = [{first: 0.9, whole.removeprefix(f"{first} "): 0.1} for first, whole in zip(SHORT, WHOLE, strict=True)]
    baseline = result(WHOLE, 1, {"truth": [50] * 3}, at_length=WHOLE, at_length_support=support)
    results = {"xe": {0: baseline}, "brief": {0: result(SHORT, 1, {"truth": [80] * 3})}}
    markdown, (_, brief) = tabulate(results, "xe", [], REFERENCES)
    assert (brief["truth_difference"], brief["same_length_truth_difference"]) == pytest.approx((30, -10))
    assert ("Truth over xe" in markdown, "Truth over that" in markdown) == (True, True)


def test_the_users_metric_has_a_column_and_a_paired_difference_where_both_variants_have_it():
    own = {"xe": {"mine:X": [0, 0.25, 0.5]}, "more": {"mine:X": [0.5, 0.75, 1]}, "without": {}}
    markdown, _ = tabulate({name: {0: result(WHOLE, 1, it)} for name, it in own.items()}, "xe", [], REFERENCES)
    columns = zip(*(map(str.strip, line.split("|")) for line in markdown.strip().splitlines()), strict=True)
    table = {heading: cells for heading, _, *cells in columns}
    assert table["mine:X"] == ["0.250", "0.750", ""]
    assert table["mine:X over xe"] == ["", "+0.500 (+0.500 to +0.500)", ""]
