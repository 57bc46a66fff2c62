"""Truth by a real, exported checker: its cache, its independence, and training by it."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest
from paracap.core.items import Item
from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.encoders.cache import FeatureCache
from paracap.encoders.support import CachedChecker
from paracap.inference.checker import Checker
from paracap.metrics.base import Models
from paracap.training.hardware import CPU
from paracap.training.loop import train
from paracap.training.parity import synthetic_corpus


@pytest.fixture
def items(tiny_photos):
    return [Item.of_photo(str(file), file_digest(file), "test", ["A dog."]) for file in tiny_photos[:2]]


def test_a_sentence_is_as_true_as_the_photo_of_the_item_that_suits_it_best(tiny_checker, items, tmp_path):
    real, sentences = Checker(tiny_checker), ["A dog.", "A cat.", "Six red cups.", "It rains.", "No.", "Blue sky."]
    both = replace(items[0], photos=(items[0].photo, items[1].photo))
    checker = CachedChecker(lambda: real, FeatureCache(tmp_path, tmp_path))
    first, second, best = (list(it.values()) for it in checker.support([*items, both], [sentences] * 3))
    assert first != best == list(map(max, first, second)) != second
    assert real.support(real.encode([real.read(it.image) for it in both.photos]), sentences) == pytest.approx(best)


def test_a_photo_is_encoded_once_and_a_sentence_checked_once_and_damage_is_repaired(tiny_checker, items, tmp_path):
    real = Checker(tiny_checker)
    watched = Mock(wraps=real, digest=real.digest)

    def support(*sentences):
        return CachedChecker(lambda: watched, FeatureCache(tmp_path, tmp_path)).support([*items, items[0]], sentences)

    first = support(["A dog."], [], ["A dog.", "A cat."])
    photo = real.encode([real.read(items[0].photo.image)])
    assert list(first[2].values()) == pytest.approx(real.support(photo, ["A dog.", "A cat."]))
    assert first[:2] == [{"A dog.": first[2]["A dog."]}, {}]

    support(["A cat.", "A cup."], [], ["A dog."])
    assert [call.args[1] for call in watched.support.call_args_list] == [["A dog.", "A cat."], ["A cup."]]
    assert watched.encode.call_count == 1

    next(tmp_path.rglob("*.json")).write_text("{")
    assert support(["A dog."], [], ["A dog.", "A cat."]) == first


def test_a_checker_does_not_measure_what_it_or_a_renamed_copy_has_chosen(tiny_checker, tmp_path):
    real = Checker(tiny_checker)
    measuring = CachedChecker(lambda: real, FeatureCache(tmp_path, tmp_path))
    unlike = real.info.model_copy(update={"files_digest": "other"})
    measuring.require_independent(SimpleNamespace(name="some/other", info=unlike), "It")
    for name, info in (("some/other", real.info), (f"owner/{real.name}@abc", unlike)):
        with pytest.raises(ParacapError, match="cannot measure its truth"):
            measuring.require_independent(SimpleNamespace(name=name, info=info), "It")


def test_training_is_rewarded_by_one_checker_and_its_epoch_chosen_by_the_other(monkeypatch):
    def sure(probability):
        return Mock(support=lambda items, sentences: [dict.fromkeys(own, probability) for own in sentences])

    monkeypatch.setattr("paracap.metrics.scorer.are_english", lambda texts: True)  # Its words are made up.
    corpus = synthetic_corpus(photos=12)
    items = [replace(item, split="train" if row < 8 else "val") for row, item in enumerate(corpus.items)]
    corpus = replace(corpus, items=items, bank=corpus.bank[:8], models=Models(sure(0.25), sure(0.75)))
    settings = TrainSettings(epochs=1, max_tokens=60, reward={"support": 100.0}, monitor="true_content")
    _, state = train(corpus, ModelSettings(width=16), settings, CPU)
    (epoch,) = state.history
    assert (epoch["val_truth"], "val_true_content" in epoch) == (25, True)
    assert 0 < epoch["reward"] <= 75
