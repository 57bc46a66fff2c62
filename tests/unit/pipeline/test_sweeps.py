import csv

import numpy as np
import pytest

from paracap.core.errors import ParacapError
from paracap.core.settings.params import SECTIONS, validate
from paracap.core.settings.presets import preset
from paracap.core.settings.sweep import SHIPPED, VARIED, find_grid, read_grid
from paracap.metrics.scorer import Scorer
from paracap.reporting.sweep_table import as_csv, as_markdown, compare, cut_to_length, paired_over_seeds, summarise
from paracap.training.recipes import phase_of

BARE = {"names": dict.fromkeys(("model", "experiment", "deployment"), "x"), "data": {"path": "x"}}
BASE = validate(BARE | {"model": {"width": 24}}, "")


def cells(tmp_path, text, *assignments):
    (tmp_path / "grid.yaml").write_text(text)
    return read_grid(tmp_path / "grid.yaml").cells(BASE, assignments)


def test_later_layers_win_and_a_reward_is_replaced_whole(tmp_path):
    text = """
    preset: crl-paper
    seeds: [5, 6]
    settings: {train.epochs: 3, train.reward: {bleu_1: 1}, decode.beam: 4}
    variants:
      plain:
      wide: {model: {width: 32}, train.epochs: 4}
    """
    found = cells(tmp_path, text, "decode.beam=7")
    assert [(it.variant, it.settings.train.seed) for it in found] == [
        ("plain", 5),
        ("wide", 5),
        ("plain", 6),
        ("wide", 6),
    ]
    plain, wide = (it.settings for it in found[:2])
    assert (plain.model.width, plain.train.epochs, wide.model.width, wide.train.epochs) == (512, 3, 32, 4)
    assert (wide.train.reward, wide.decode.beam) == ({"bleu_1": 1}, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variants: {a: {train.epoch: 1}}", r"Did you mean train.epochs\?\nCorrect it for the variant 'a'"),
        ("variants: {a: {train.epochs: 0}}", "train.epochs is 0(.|\n)*variant 'a'"),
        ("variants: {a: {train: 1}}", "There is no setting train"),
        ("variants: {a: {data.val_share: 0.5}}", "cannot change data.val_share"),
        ("variants: {a: {train.seed: 3}}", "List the seeds"),
        ("variants: {a: }\nbaseline: b", "baseline 'b' is not one"),
        ("variants: {a: }\npairs: [[a, b]]", "'b' in pairs"),
        ("variants: {a: }\nseeds: [1, 1]", "twice"),
        ("variants: {a: }\nseeds: 3", "seeds is 3"),
        ("variants: {a: }\nsplit: train", "should be 'val' or 'test'"),
        ("variants: {a: }\npreset: best ever", "no preset"),
        ("variants: {a: }\nformat: 2", "Upgrade paracap"),
        ("variants: {'=1+1': }", "must be short text"),
        ("variants: {'a | <b>': }", "must be short text"),
        ("variants: {0.5: }", "must be short text"),
        ("variants: {a: , a: }", "duplicate key"),
        ("variants: {}", "at least 1"),
        ("variant: {a: }", "no key variant"),
        ("seeds: [1]", "variants is missing"),
        ("", "holds no settings"),
    ],
)
def test_a_faulty_grid_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ParacapError, match=message):
        cells(tmp_path, text)


@pytest.mark.parametrize("name", sorted(file.stem for file in SHIPPED.iterdir()))
def test_each_shipped_grid_has_distinct_variants(name):
    grid = read_grid(find_grid(name))
    found, in_another_workspace = grid.cells(BASE), grid.cells(validate(preset("teb-paper") | BARE, ""))
    assert [(it.settings.model, it.settings.train) for it in found] == [
        (it.settings.model, it.settings.train) for it in in_another_workspace
    ]
    assert len({cell.settings.model_dump_json() for cell in found}) == len(found) > 1


@pytest.mark.parametrize("name", ["crl-paper", "teb-paper"])
def test_no_default_can_move_a_papers_preset(name):
    assert {section: set(preset(name)[section]) for section in VARIED} == {
        section: set(SECTIONS[section].model_fields) for section in VARIED
    }


def test_the_crl_preset_follows_the_papers_schedule_and_decoding():
    settings = validate(preset("crl-paper") | BARE, "")
    phases = [phase_of(epoch, settings.train) for epoch in (0, 2, 3, 6)]
    assert [it.learning_rate for it in phases] == pytest.approx([6e-4, 6e-4, 4.8e-4, 3.84e-4])
    assert [it.eta for it in phases] == pytest.approx([1, 0.9**2, 0.9**3, 0.9**6])
    assert (settings.decode.repeat_penalty, settings.decode.min_tokens, settings.decode.length_penalty) == (0, 0, 0)


@pytest.mark.parametrize(
    ("model", "expected"), [("a", "It is 2.5 m."), ("a b c d e f", "It is 2.5 m. A dog runs!"), ("a " * 50, None)]
)
def test_a_paragraph_is_cut_at_the_nearest_sentence_end(model, expected):
    whole = "It is 2.5 m. A dog runs! The sky is blue."
    assert cut_to_length(f"{whole} And then", model) == (expected or whole)


def test_the_interval_widens_when_the_seeds_disagree():
    photos = np.random.default_rng(0).normal(0, 1, 400)
    agreed, split = (paired_over_seeds(photos - photos.mean() + np.c_[by]) for by in ([1, 1, 1], [-2, 1, 4]))
    assert agreed.value == split.value == pytest.approx(1)
    assert agreed.interval == pytest.approx((0.9, 1.1), abs=0.02)
    assert split.interval == pytest.approx((1 - 4.303 * 3**0.5, 1 + 4.303 * 3**0.5), abs=0.01)


def test_the_table_pairs_seeds_and_takes_length_out():
    references = [("a red car. it is fast.",), ("a blue tent. it is wet.",), ("one old cat. she sleeps here.",)]
    whole = [texts[0] for texts in references]
    short = [text.partition(".")[0] + "." for text in whole]
    scorer = Scorer(references, ["cider"])
    high, low = (scorer.score(it).overall["cider"] for it in (whole, short))

    def result(paragraphs, cider, **more):
        style = dict.fromkeys(("mean_words", "distinct_words", "repeats_sentence"), 3)
        epochs = [{"seconds": 2, "cpu_seconds": 1}] * 2
        scores = {"cider": cider, "meteor": None}
        return {"paragraphs": paragraphs, "scores": scores, "style": style, "epochs": epochs, "best_epoch": 1} | more

    results = {
        "xe": {
            0: result(whole, 10, at_length=short),
            1: result(short, 14, at_length=[f"{text} and more. and more." for text in whole]),
        },
        "longer": {1: result(whole, high)},
    }
    rows = summarise(results, "xe", references)
    assert (rows[0]["cider"], rows[0]["cider_sd"], rows[0]["seconds"]) == (12, pytest.approx(8**0.5), 4)
    assert rows[1]["cider_difference"] == pytest.approx(high - low)
    assert (rows[1]["same_length_cider"], rows[1]["same_length_difference"]) == (pytest.approx(high), 0)
    (pair,) = compare(results, [["xe", "longer"], ["xe", "not run"]], references)
    assert (pair["variant"], pair["cider_difference"]) == ("xe over longer", pytest.approx(low - high))
    markdown = as_markdown(rows, "xe")
    assert "12.0 ± 2.8" in markdown
    assert "METEOR" not in markdown
    assert [row["cider_sd"] for row in csv.DictReader(as_csv(rows).splitlines())] == ["2.828427", ""]
