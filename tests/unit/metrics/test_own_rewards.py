import sys
from importlib import invalidate_caches

import pytest
import torch
from ruamel.yaml import YAML

from paracap.core.errors import ParacapError
from paracap.core.items import Item
from paracap.core.settings.params import edit_params, read_params, settings_from_edit, write_params
from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.pipeline.inputs import (
    input_digests,
    provide_rewards,
    require_watched_training_inputs,
    watch_training_inputs,
)
from paracap.pipeline.scaffold import create_workspace
from paracap.text.vocabulary import END, START, Vocabulary
from paracap.training.rewards import TextReward

PHOTOS = [
    Item.of_photo("a.jpg", "1", "train", ("red car",)),
    Item.of_photo("b.jpg", "2", "train", ("blue tent", "a tent")),
]
VOCABULARY = Vocabulary(["red", "car", "tent"])
MINE = TrainSettings(reward={"house.style:score": 1.0})


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    workspace = create_workspace(tmp_path / "w", "demo", None, None)
    (workspace.root / "house").mkdir()
    yield workspace
    for name in ("house", "house.style"):
        sys.modules.pop(name, None)


def pay(workspace, source, weights=MINE.reward):
    (workspace.root / "house" / "style.py").write_text(source)
    invalidate_caches()
    provide_rewards(workspace, TrainSettings(reward=weights))
    samples = torch.tensor([[START, 4, 5, END], [START, 6, END, 0], [START, 6, 6, 6]])
    return TextReward(PHOTOS, VOCABULARY, weights)([0, 1, 1], samples).tolist()


def test_a_users_function_is_weighted_with_the_built_in_scores(workspace):
    source = "def score(*given):\n    score.given = given\n    return [len(text) for text in given[0]]"
    # The first matches its reference word for word, and the third never ended.
    paid = pay(workspace, source, {"house.style:score": 0.5, "bleu_1": 2.0, "cider": 0.0})
    assert (paid[0], paid[2]) == (pytest.approx(0.5 * 7 + 2), 0)
    assert sys.modules["house.style"].score.given == (
        ["Red car", "Tent", "Tent tent tent"],
        [PHOTOS[0].references, PHOTOS[1].references, PHOTOS[1].references],
        ["a.jpg", "b.jpg", "b.jpg"],
    )


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def other(): pass", "style.py has no function score"),
        ("def score(:", "SyntaxError"),
        ("import no_such_library", "No module named 'no_such_library'"),
        ("def score(paragraphs): pass", r"takes 1 positional(.|\n)*function\(paragraphs, references, images\)"),
        ("def score(*given):\n    return 1 / 0", r"line 2, in score(.|\n)*ZeroDivisionError"),
        ("def score(*given): return 1", r"shape \(\) for 3 paragraphs"),
        ("def score(*given): return ['a', 'b', 'c']", "could not convert"),
        ("def score(*given): return [1, float('nan'), 1]", "gave nan for 'Tent'"),
    ],
)
def test_a_faulty_reward_is_named_with_its_fault(workspace, source, message):
    with pytest.raises(ParacapError, match=message):
        pay(workspace, source)


def test_a_missing_module_says_where_to_put_it(workspace):
    with pytest.raises(ParacapError, match=r"Put house/style\.py beside params\.yaml"):
        provide_rewards(workspace, MINE)


@pytest.mark.parametrize(
    "change", [{"train": MINE}, {"model": ModelSettings(policy="pretrained", base="house")}], ids=["reward", "base"]
)
def test_a_rewards_source_or_a_local_base_is_an_input_of_training_exactly_while_it_is_named(workspace, change):
    before, source = workspace.dvc_file.read_text(), workspace.root / "house" / "style.py"
    plain = workspace.settings()
    mine = plain.model_copy(update=change)
    source.write_text("one")
    first = input_digests(workspace, mine)
    source.write_text("two")
    assert input_digests(workspace, mine) != first
    with pytest.raises(ParacapError, match="does not list house"):
        require_watched_training_inputs(workspace, mine)
    for _ in range(2):
        watch_training_inputs(workspace, mine)
    require_watched_training_inputs(workspace, mine)
    assert YAML().load(workspace.dvc_file)["stages"]["train"]["deps"].count("house") == 1
    watch_training_inputs(workspace, plain)
    assert workspace.dvc_file.read_text() == before


def test_its_name_survives_set_and_params(workspace):
    settings = settings_from_edit(edit_params(workspace.params_file, ["train.reward.house.style:score=0.5"]))
    write_params(workspace.params_file, settings)
    assert read_params(workspace.params_file).train.reward == {"bleu_4": 1, "cider": 2, "house.style:score": 0.5}
