import pytest

from paracap.core.errors import ParacapError
from paracap.core.settings.params import SECTIONS, validate
from paracap.core.settings.presets import preset
from paracap.core.settings.sweep import SHIPPED, VARIED, find_sweep, read_sweep
from paracap.training.recipes import phase_of

BARE = {"names": dict.fromkeys(("model", "experiment", "deployment"), "x"), "data": {"path": "x"}}
BASE = validate(BARE | {"model": {"width": 24}}, "")


def expand(tmp_path, text, *assignments):
    (tmp_path / "sweep.yaml").write_text(text)
    return read_sweep(tmp_path / "sweep.yaml").expand(BASE, assignments)


def test_later_layers_win_and_a_reward_is_replaced_whole(tmp_path):
    text = """
    preset: crl-paper
    seeds: [5, 6]
    settings: {train.epochs: 3, train.reward: {bleu_1: 1}, decode.beam: 4}
    variants:
      plain:
      wide: {model: {width: 32}, train.epochs: 4}
    """
    found = expand(tmp_path, text, "decode.beam=7")
    assert [(variant, it.train.seed) for variant, it in found] == [
        ("plain", 5),
        ("wide", 5),
        ("plain", 6),
        ("wide", 6),
    ]
    plain, wide = (it for _, it in found[:2])
    assert (plain.model.width, plain.train.epochs, wide.model.width, wide.train.epochs) == (512, 3, 32, 4)
    assert (wide.train.reward, wide.decode.beam) == ({"bleu_1": 1}, 7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variants: {a: {train.epoch: 1}}", r"Did you mean train.epochs\?\nCorrect it for the variant 'a'"),
        ("variants: {a: {train.epochs: -1}}", "train.epochs is -1(.|\n)*variant 'a'"),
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
def test_a_faulty_sweep_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(ParacapError, match=message):
        expand(tmp_path, text)


@pytest.mark.parametrize("name", sorted(file.stem for file in SHIPPED.iterdir()))
def test_each_shipped_sweep_has_distinct_variants(name):
    sweep = read_sweep(find_sweep(name))
    found, in_another_workspace = sweep.expand(BASE), sweep.expand(validate(preset("teb-paper") | BARE, ""))
    assert [(it.model, it.train) for _, it in found] == [(it.model, it.train) for _, it in in_another_workspace]
    assert len({it.model_dump_json() for _, it in found}) == len(found) > 1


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
