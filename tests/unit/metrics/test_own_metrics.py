"""The user's own metrics and rewards, named `module:name`."""

import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import paracap
from paracap.core.errors import ParacapError
from paracap.core.items import Item
from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.metrics.scorer import Scorer
from paracap.text.vocabulary import END, START, Vocabulary
from paracap.training.hardware import CPU
from paracap.training.loop import train
from paracap.training.parity import synthetic_corpus
from paracap.training.rewards import TextReward

ITEMS = [
    Item.of_photo("a.jpg", "1", "train", ("red car",)),
    Item.of_photo("b.jpg", "2", "train", ("blue tent", "a green tent")),
]
TEXTS = ["A red car. It is fast.", "A blue tent."]


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return lambda source: (tmp_path / "mine.py").write_text(f"from paracap import Metric\n{source}")


def test_the_example_is_scored_as_it_is_beside_cider_with_an_interval(monkeypatch, pytestconfig):
    monkeypatch.syspath_prepend(pytestconfig.rootpath / "tests/examples")
    scores = Scorer(ITEMS, ["cider", "my_metric:Colours"]).score(TEXTS)
    assert scores.per_image["my_metric:Colours"].tolist() == [1, 0.5]
    assert (scores.overall["my_metric:Colours"], scores.intervals()["my_metric:Colours"]) == (0.75, (0.5, 1))
    assert scores.overall["cider"] == Scorer(ITEMS, ["cider"]).score(TEXTS).overall["cider"]


def test_a_metric_finds_the_photos_files(write, tmp_path):
    write(
        "class Size(Metric):\n"
        "    def score(self, items, texts):\n"
        "        return [(self.photo_folder / item.photo.image).stat().st_size for item in items]"
    )
    for item, size in zip(ITEMS, (3, 5), strict=True):
        (tmp_path / item.photo.image).write_bytes(bytes(size))
    assert Scorer(ITEMS, ["mine:Size"], tmp_path).score(TEXTS).per_image["mine:Size"].tolist() == [3, 5]


def test_a_metric_is_weighted_into_the_reward_and_an_unended_sample_earns_nothing(write):
    write("class Length(Metric):\n    def score(self, items, texts): return list(map(len, texts))")
    reward = TextReward(ITEMS, Vocabulary(["red", "car", "tent"]), {"mine:Length": 0.5, "bleu_1": 2.0})
    # The first matches its reference word for word.
    paid = reward([0, 1], torch.tensor([[START, 4, 5, END], [START, 6, 6, 6]]), [{}, {}])
    assert paid.paragraphs.tolist() == pytest.approx([0.5 * len("Red car") + 2, 0])


def test_each_sentence_of_a_sample_answers_for_its_own_score(write):
    scores = '[{"Red car.": 1, "Tent.": 0}] * len(texts)'
    write(f"class Cars(Metric):\n    def score(self, items, texts): return {scores}")
    reward = TextReward(ITEMS, Vocabulary(["red", "car", "tent", "."]), {"mine:Cars": 2.0})
    paid = reward([0, 1], torch.tensor([[START, 4, 5, 7, 6, 7, END], [START, 4, 5, 7, 6, 7, 6]]), [{}, {}])
    assert paid.paragraphs.tolist() == [1, 0]
    assert paid.sentences.tolist() == [[1, 1, 1, -1, -1, -1], [0] * 6]


@pytest.mark.parametrize(("values", "best"), [([3, 1, 2], 1), ([1, 3, 2], 2)])
def test_the_monitor_chooses_the_epoch(write, values, best):
    write(f"values = {values}\ndef score(paragraphs, *rest): return [values.pop(0)] * len(paragraphs)")
    corpus = synthetic_corpus(photos=8)
    items = [*corpus.items[:6], *(replace(item, split="val") for item in corpus.items[6:])]
    settings = TrainSettings(objective="xe", epochs=3, max_tokens=6, monitor="mine:score")
    corpus = replace(corpus, items=items, bank=corpus.bank[:6])
    _, state = train(corpus, ModelSettings(policy="fc", width=8), settings, CPU)
    assert (state.best_epoch, [epoch["val_mine:score"] for epoch in state.history]) == (best, values)


def test_a_texts_value_is_the_mean_of_its_sentences():
    class Lengths(paracap.Metric):
        def score(self, items, texts):
            return [{part: len(part) for part in text.split(".") if part} for text in texts]

    stats = Lengths(ITEMS, Path()).stats(ITEMS, [TEXTS[0], ""])
    assert stats.sentences == [{"A red car": 9, " It is fast": 11}, {}]
    assert stats.per_item.tolist() == [10, 0]


def test_a_function_gets_paragraphs_references_and_images_and_cannot_spoil_them(write):
    write("def score(*given):\n    score.given = [list(it) for it in given]\n    given[0].clear()\n    return [1, 2]")
    texts = list(TEXTS)
    assert Scorer(ITEMS, ["mine:score"]).score(texts).overall == {"mine:score": 1.5}
    assert sys.modules["mine"].score.given == [texts, [item.references for item in ITEMS], ["a.jpg", "b.jpg"]]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("score = 3", "not callable"),
        ("class score(Metric): pass", r"has no method score\(items, texts\)"),
        ("class score(Metric):\n    def __init__(self): pass", "takes 1 positional"),
        ("def score(paragraphs): pass", r"takes 1 positional(.|\n)*function\(paragraphs, references, images\)"),
        ("def score(*given):\n    return 1 / 0", r"line 3, in score(.|\n)*ZeroDivisionError"),
        ("def score(*given): return 1", r"shape \(\) for 2 paragraphs"),
        ("def score(*given): return ['a', 'b']", "could not convert"),
        ("def score(*given): return [1, float('nan')]", "gave nan for 'A blue tent.'"),
    ],
)
def test_a_fault_is_reported_with_its_setting_and_none_of_our_frames(write, source, message):
    write(source)
    with pytest.raises(ParacapError, match=message) as caught:
        Scorer(ITEMS, ["mine:score"], setting="train.reward").score(TEXTS)
    assert "train.reward" in caught.value.cause
    assert "scorer.py" not in caught.value.cause
