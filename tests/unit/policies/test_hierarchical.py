"""What sets Region-Hierarchical apart. test_policies.py covers what it shares with the others."""

from dataclasses import replace

import pytest
import torch

from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings, ModelSettings, TrainSettings
from paracap.export.parity import TorchBackend
from paracap.inference.search import search
from paracap.policies.base import PolicyConfig
from paracap.policies.storage import new_policy
from paracap.text.vocabulary import END, START, Vocabulary
from paracap.training.hardware import CPU
from paracap.training.loop import train

VOCABULARY = Vocabulary(["a", "b", "c", ".", "!"])
MODEL = ModelSettings(policy="hierarchical", width=16, dropout=0.0, options={"sentences": 4})


@pytest.fixture
def policy():
    torch.manual_seed(0)
    return new_policy(PolicyConfig(MODEL, VOCABULARY, 6, 4)).eval()


@pytest.fixture
def photo():
    torch.manual_seed(1)
    return {"vectors": torch.randn(1, 3, 6), "boxes": torch.rand(1, 3, 4), "mask": torch.ones(1, 3, dtype=torch.bool)}


def read(policy, photo, text):
    """The hidden state at each token, the start token first."""
    return policy(torch.tensor([[START, *VOCABULARY.encode(text)]]), *policy.start(photo))[0]


def test_a_sentence_depends_on_its_place_and_not_on_the_words_before_it(policy, photo):
    second = read(policy, photo, "a . b c")[-3:]
    torch.testing.assert_close(read(policy, photo, "c b b ! b c")[-3:], second)
    assert not torch.allclose(read(policy, photo, "a . a . b c")[-3:, 2:], second[:, 2:], atol=1e-4)


def test_sentences_after_the_last_planned_one_share_its_topic(policy, photo):
    torch.testing.assert_close(read(policy, photo, "a . " * 3 + "b")[-1], read(policy, photo, "a . " * 7 + "b")[-1])


def test_regions_are_pooled_by_their_maximum_so_a_repeated_one_changes_nothing(policy, photo):
    repeated = {name: it[:, [0, 1, 2, 2, 2]] for name, it in photo.items()}
    torch.testing.assert_close(read(policy, repeated, "a . b"), read(policy, photo, "a . b"))


def test_between_sentences_the_sentence_lstm_alone_decides_whether_to_stop(policy, photo):
    ends = policy.logits(read(policy, photo, "a . b c . a")).softmax(1)[:, END]
    torch.testing.assert_close(ends[[2, 5]], policy.start(photo)[0]["stops"][0, :2].sigmoid())


def test_the_stop_loss_is_the_papers_and_the_words_loss_leaves_the_stop_unit_alone(policy, photo):
    text = "a . b c ."
    losses = policy.text_losses(read(policy, photo, text), torch.tensor([*VOCABULARY.encode(text), END]))
    first, second = policy.start(photo)[0]["stops"][0, :2].sigmoid()
    # Go on after the first sentence and stop after the second, over six tokens.
    torch.testing.assert_close(losses["stop"].value, -((1 - first).log() + second.log()) / 6)
    assert (losses["xe"].weight, losses["stop"].weight) == (1, 5)
    losses["xe"].value.backward()
    assert policy.stop.weight.grad.abs().max() < 1e-6


def test_it_learns_from_the_photo_how_many_sentences_to_write_and_what_each_is_about(corpus):
    texts = ["A car.", "A tent. It is blue.", "A ball. It is red. So round.", "No stop here"]
    items = [Item.of_photo(it.id, it.id, it.split, [texts[row % 4]]) for row, it in enumerate(corpus.items)]
    corpus = replace(corpus, items=items, vocabulary=Vocabulary.build(texts, 1))
    settings = TrainSettings(objective="xe", epochs=15, learning_rate=0.004, learning_rate_decay=1.0, max_tokens=14)
    policy, state = train(corpus, MODEL.model_copy(update={"width": 64}), settings, CPU)
    regions = corpus.regions.take(corpus.rows("val")[:4])
    found = search(TorchBackend(policy, regions.named()), 4, DecodeSettings(max_tokens=14), policy.tokenizer.special)
    assert [policy.tokenizer.decode(best.tokens) for best, *_ in found] == texts
    assert state.history[-1]["loss_stop"] < state.history[0]["loss_stop"] / 5
