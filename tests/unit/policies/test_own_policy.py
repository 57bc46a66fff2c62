"""`model.policy: module:name`, and `model.options`. tests/integration/export takes such a policy on to serving."""

from pathlib import Path

import pytest

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import ModelSettings, TrainSettings
from paracap.text.vocabulary import SpecialIds
from paracap.training.hardware import CPU
from paracap.training.loop import train

VARIANTS = """
import paracap
from my_policy import AttentiveGru

class Regularised(AttentiveGru):
    class Options(AttentiveGru.Options):
        decay: float = 0.0

    def input_losses(self, encoded, teb_target):
        return {"size": paracap.Loss(encoded["regions"].square().mean(), self.options.decay)}

class Misshapen(AttentiveGru):
    def recur(self, word, memory, state):
        return self.gru(word, state["hidden"])

class TwoFaced(AttentiveGru):
    def forward(self, tokens, memory, state):
        return -super().forward(tokens, memory, state)

class Unfinished(paracap.RegionPolicy):
    pass
"""


@pytest.fixture(autouse=True)
def modules(tmp_path, monkeypatch):
    (tmp_path / "variants.py").write_text(VARIANTS)
    for folder in (tmp_path, Path(__file__).parents[2] / "examples"):
        monkeypatch.syspath_prepend(folder)


def test_its_own_loss_is_logged_and_counts_as_its_option_says(corpus):
    def last_epoch(decay):
        model = ModelSettings(policy="variants:Regularised", width=16, options={"decay": decay})
        return train(corpus, model, TrainSettings(objective="xe", epochs=2, learning_rate=0.02), CPU)[1].history[-1]

    free, held = last_epoch(0.0), last_epoch(10.0)
    assert held["loss"] == pytest.approx(held["loss_xe"] + 10 * held["loss_size"], rel=1e-4)
    assert held["loss_size"] < free["loss_size"] / 2


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        ("variants:Misshapen", {}, r'variants\.py", line \d+, in recur'),
        ("variants:TwoFaced", {}, "different logits"),
        ("variants:Unfinished", {}, "abstract.*init_state"),
        ("variants:paracap", {}, "not a subclass of Policy"),
        ("variants:Regularised", {"decai": 1}, r"model\.options\.decai.*\n.*are: decay"),
        ("hierarchical", {"sentences": 0}, r"model\.options\.sentences"),
        ("updown", {"sentences": 3}, "are: none"),
    ],
)
def test_a_mistake_is_explained_before_training(corpus, policy, options, message):
    with pytest.raises(ParacapError, match=message):
        corpus.new_policy(ModelSettings(policy=policy, width=16, options=options))


class Reversed:
    """A tokenizer whose control tokens come last, as a Hugging Face model's may."""

    def __init__(self, words):
        self.words, self.tokens = words, words.tokens[::-1]
        *ids, never_written = words.special
        self.special = SpecialIds(*self.flip(ids), tuple(self.flip(never_written)))

    def flip(self, ids):
        return [len(self) - 1 - index for index in ids]

    def __len__(self):
        return len(self.tokens)

    def for_item(self, fields):
        return self

    def encode(self, text):
        return self.flip(self.words.encode(text))

    def decode(self, ids):
        return self.words.decode(self.flip(ids))


def test_training_takes_the_control_tokens_from_the_policys_tokenizer(corpus, monkeypatch):
    from my_policy import AttentiveGru

    monkeypatch.setattr(AttentiveGru, "make_tokenizer", lambda settings, vocabulary, texts: Reversed(vocabulary))
    model = ModelSettings(policy="my_policy:AttentiveGru", width=64, dropout=0.0)
    rates = {"learning_rate": 0.005, "learning_rate_decay": 1.0}
    settings = TrainSettings(objective="diversity", epochs=9, warm_up_epochs=8, max_tokens=10, **rates)
    policy, state = train(corpus, model, settings, CPU)
    assert isinstance(policy.tokenizer, Reversed)
    assert state.history[-1]["val_bleu_4"] == pytest.approx(100)
    assert state.history[-1]["reward"] > 10
