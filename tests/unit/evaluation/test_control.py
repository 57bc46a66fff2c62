"""A first version must fit its own photos better than others."""

import random

import pytest

from paracap.core.files import write_json, write_json_lines
from paracap.evaluation.bundle import misplace
from paracap.evaluation.gate import run_control
from paracap.registry.gate import objection

WORDS = [f"{first}{second}" for first in ("ba", "ko", "mi", "tu", "ze") for second in ("l", "m", "n", "r", "s", "t")]


def texts(count, seed):
    draw = random.Random(seed)
    return [f"There is a {' '.join(draw.choices(WORDS, k=6))} here." for _ in range(count)]


def half_right(references):
    return [" ".join([*text.split()[:6], "thing."]) for text in references]


@pytest.mark.parametrize("count", [2, 3, 244])
def test_the_control_moves_every_paragraph_and_loses_none(count):
    moved = list(map(int, misplace(list(map(str, range(count))))))
    assert sorted(moved) == list(range(count))
    assert all(item != place for place, item in enumerate(moved))


@pytest.mark.parametrize("photos", [2, 3, 6, 60])
def test_a_sound_model_passes_on_however_few_photos_and_one_text_for_all_never(photos):
    written = texts(photos, 0)
    references = [[text] for text in written]
    assert run_control(half_right(written), references).is_passed
    assert not run_control([written[0]] * photos, references).is_passed


def test_each_refusal_raises_the_bar_and_a_sound_model_still_clears_it():
    written = texts(6, 0)
    controls = [run_control(half_right(written), [[it] for it in written], refusals) for refusals in (0, 2, 30)]
    assert controls[0].needed < controls[1].needed < controls[2].needed
    assert all(it.is_passed for it in controls)


def test_blind_models_seldom_pass_though_half_of_them_lead_their_control():
    references = [[text] for text in texts(50, 0)]
    controls = [run_control(texts(50, seed), references) for seed in range(1, 21)]
    assert sum(it.score > it.wrong_score for it in controls) >= 6
    assert sum(it.is_passed for it in controls) <= 3


@pytest.mark.parametrize(("own", "wrong", "earned"), [(3.8, 4.3, False), (4.3, 4.3, False), (40.0, 4.3, True)])
def test_no_version_is_first_at_or_below_the_control_that_its_reports_show(tmp_path, own, wrong, earned):
    scores = {"cider": own, "wrong_image": {"cider": wrong}}
    for seed, split in enumerate(("val", "test")):
        written = texts(3, seed)
        rows = [{"paragraph": text, "references": [it]} for text, it in zip(half_right(written), written, strict=True)]
        write_json_lines(tmp_path / "predictions" / f"{split}.jsonl", rows)
    write_json(tmp_path / "metrics.json", {"val": scores, "test": scores})
    assert (objection(tmp_path) is None) == earned
