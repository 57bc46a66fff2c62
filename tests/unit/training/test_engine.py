import numpy as np
import pytest
import torch

from paracap.core.settings.schema import DecodeSettings, ModelSettings
from paracap.inference.filters import token_filters
from paracap.text.vocabulary import END, NEVER_WRITTEN, PAD, START
from paracap.training.engine import Engine, SamplingNoise, sample
from paracap.training.hardware import CPU


@pytest.fixture
def engine(corpus):
    torch.manual_seed(0)
    return Engine(corpus.new_policy(ModelSettings(width=16, dropout=0)), CPU)


@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_filtering_every_step_at_once_equals_filtering_each(engine, penalty):
    torch.manual_seed(0)
    rows = [torch.tensor([START, *torch.randint(4, 6, (words,)), END]) for words in (1, 30, 2, 12)]
    logits = torch.randn(sum(len(row) - 1 for row in rows), 7)
    so_far = [row[None, 1:step] for row in rows for step in range(1, len(row))]
    each = torch.cat(
        [engine.filter_logits(it[None].clone(), words, penalty) for it, words in zip(logits, so_far, strict=True)]
    )
    samples = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    torch.testing.assert_close(engine.filter_every_step(logits, samples, penalty), each)


@pytest.mark.parametrize("length", [0, 1, 2, 3, 40])
def test_the_samplers_filters_equal_the_searches(engine, length):
    rng = np.random.default_rng(length)
    logits, written = rng.normal(size=(8, 7)).astype(np.float32), rng.integers(4, 7, (8, length))
    ours = engine.filter_logits(torch.tensor(logits), torch.tensor(written), 2.0)
    for logit_filter in token_filters(engine.special, DecodeSettings(repeat_penalty=2.0)):
        logit_filter.apply(logits, written, np.arange(8))
    np.testing.assert_allclose(ours.numpy(), logits, atol=1e-5)


def test_words_are_drawn_as_often_as_they_are_likely():
    torch.manual_seed(0)
    odds = torch.tensor([0, 0.2, 0, 0.8, 0])
    shares = sample(odds.log().expand(20_000, -1), torch.rand(20_000, 1)).bincount(minlength=5) / 20_000
    torch.testing.assert_close(shares, odds, atol=0.01, rtol=0)
    assert not shares[odds == 0].any()


def test_samples_are_words_then_an_end_then_padding(engine):
    with torch.no_grad():
        noise = SamplingNoise(torch.rand(64, 12), torch.ones(64, 1))
        rows = engine.generate(*engine.policy.start(engine.policy.example_inputs(64)), noise, 2.0).tolist()
    assert {END in row for row in rows} == {True, False}
    for row in rows:
        end = row.index(END) if END in row else 13
        assert (row[0], end > 1) == (START, True)
        assert set(row[1:end]).isdisjoint(NEVER_WRITTEN)
        assert set(row[end + 1 :]) <= {PAD}
