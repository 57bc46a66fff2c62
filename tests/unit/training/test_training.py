from dataclasses import replace

import numpy as np
import pytest
import torch

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import ComputeSettings, DecodeSettings, ModelSettings, TebSettings, TrainSettings
from paracap.inference.filters import standard_filters
from paracap.inference.search import search
from paracap.policies.backend import TorchBackend
from paracap.policies.storage import POLICIES, new_policy
from paracap.text.vocabulary import END, NEVER_WRITTEN, PAD, START
from paracap.training import losses, reinforcement
from paracap.training.batches import Batches
from paracap.training.curiosity import Curiosity, Surprise
from paracap.training.engines import Engine, fastest_engine
from paracap.training.feed import Feed
from paracap.training.hardware import Hardware, find_hardware
from paracap.training.learner import Learner
from paracap.training.loop import train
from paracap.training.objective import Objective
from paracap.training.recipes import RECIPES, Phase, phase_of
from paracap.training.rewards import TextReward
from paracap.training.sampling import Chance, choose, filter_every_step, filter_logits, sample
from paracap.training.teb import fit_bank
from paracap.training.transitions import transitions
from paracap.training.validation import Validator

CPU = Hardware(torch.device("cpu"), torch.float32)
ZERO = torch.zeros(())


def run(corpus, policy="updown", **settings):
    settings = TrainSettings(**{"max_tokens": 10, "learning_rate": 0.02, "epochs": 2} | settings)
    return train(
        corpus, ModelSettings(policy=policy, width=16, dropout=0.05), settings, find_hardware(ComputeSettings())
    )


def first_batch(corpus, **settings):
    return next(Batches(corpus, TrainSettings(**settings), Feed(corpus, CPU.device)).shuffled(0))


def objective_and_batch(corpus, **settings):
    torch.manual_seed(0)
    settings = TrainSettings(max_tokens=10, batch_size=2, **settings)
    policy = new_policy(ModelSettings(width=16, dropout=0), corpus.shape)
    reward = TextReward(corpus.photos_of("train"), corpus.vocabulary, settings.reward)
    return Objective(Engine(policy, CPU), settings, reward), first_batch(corpus, **settings.model_dump())


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("objective", ["xe", "crl"])
def test_each_policy_learns_under_each_objective(corpus, policy, objective):
    trained = run(corpus, policy, objective=objective, epochs=20, learning_rate_decay=0.97, rl_weight=0.02)
    assert max(epoch["val_bleu_4"] for epoch in trained.history) == pytest.approx(100)


def test_the_best_epoch_is_kept_and_not_the_last(corpus, monkeypatch):
    def scripted(scores):
        monkeypatch.setattr(Validator, "__call__", lambda self: {"val_cider": scores.pop(0)})
        return run(corpus, objective="xe", epochs=len(scores))

    longer, stopped = scripted([1, 3, 2]), scripted([1, 3])
    assert longer.best_epoch == 2
    torch.testing.assert_close(longer.policy.state_dict(), stopped.policy.state_dict(), rtol=0, atol=0)


def test_an_epoch_on_borrowed_photos_is_never_kept_over_a_later_one(corpus, monkeypatch):
    scores = [9, 2, 3, 1]
    monkeypatch.setattr(Validator, "__call__", lambda self: {"val_cider": scores.pop(0)})
    with_texts = replace(corpus, unpaired=("One yellow ball.",))
    assert run(with_texts, objective="xe", epochs=4, unpaired_epochs=1).best_epoch == 3


def test_the_seed_decides_the_weights(corpus):
    first, again, other = (run(corpus, seed=seed).policy.output[-1].weight for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("objective", "rate"), [("xe", "learning_rate"), ("crl", "learning_rate"), ("scst", "fine_tune_rate")]
)
def test_a_loss_that_is_not_finite_stops_training(corpus, policy, objective, rate):
    with pytest.raises(ParacapError, match=f"stopped being finite.*\nLower train.{rate}"):
        run(corpus, policy, objective=objective, warm_up_epochs=1, **{rate: 1e30})


def test_the_terms_add_up_as_equation_15_says(corpus):
    objective, batch = objective_and_batch(
        corpus, imitation_decay=0.5, rl_weight=3, action_weight=0.2, state_weight=0.8
    )
    it = {
        name.removeprefix("loss_"): value.item()
        for name, value in objective(batch, phase_of(2, objective.settings)).items()
    }
    assert it["loss"] == pytest.approx(3 * it["rl"] + 0.2 * it["ap"] + 0.8 * it["sp"] + 0.25 * it["xe"] + it["teb"])


def test_xe_is_imitation_and_teb_at_full_weight(corpus):
    objective, batch = objective_and_batch(corpus, objective="xe")
    terms = objective(batch, phase_of(5, objective.settings))
    assert terms["loss"].item() == pytest.approx((terms["loss_xe"] + terms["loss_teb"]).item())


def test_each_word_is_paid_its_paragraphs_advantage_and_its_own_curiosity(corpus, monkeypatch):
    objective, batch = objective_and_batch(corpus, samples=2, curiosity_weight=0.5)
    samples = torch.tensor([[START, 4, END], [START, END, PAD], [START, END, PAD], [START, 5, END]])
    paid = []
    monkeypatch.setattr(reinforcement, "curiosity_reward", lambda errors, team: torch.tensor([2.0, 0, 0, 0, 0, -2]))
    monkeypatch.setattr(losses, "reinforcement_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reinforcement.reward = lambda photos, samples: torch.tensor([5.0, 2, 1, 8])
    objective(batch, phase_of(0, objective.settings), samples)
    # Advantages of 3 and -3 for the first photo, and of -7 and 7 for the second.
    assert paid[0].tolist() == [3 + 1, 3, -3, -7, 7, 7 - 1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        # No baseline, 0.9 of the reward a word earlier, and rho times the raw error over the 16 units.
        ({"objective": "crl-paper"}, [0.9 * 5 + 1, 5 + 1, 2 + 1, 1 + 1, 0.9 * 8 + 1, 8 + 1]),
        ({"objective": "crl-paper", "curiosity": False, "td_lambda": 0.5}, [0.45 * 5, 5, 2, 1, 0.45 * 8, 8]),
        ({"objective": "crl", "curiosity": False, "td_lambda": 0.0}, [0, 3, -3, -7, 0, 7]),
        # Equal errors surprise nobody, and the text earns nothing.
        ({"objective": "xe", "curiosity": True}, [0] * 6),
    ],
)
def test_what_the_other_objectives_pay(corpus, monkeypatch, settings, expected):
    objective, batch = objective_and_batch(corpus, samples=2, curiosity_weight=0.5, **settings)
    samples = torch.tensor([[START, 4, END], [START, END, PAD], [START, END, PAD], [START, 5, END]])
    paid = []
    monkeypatch.setattr(Curiosity, "forward", lambda *given: Surprise(torch.full((6,), 32.0), torch.zeros(6, 9)))
    monkeypatch.setattr(losses, "reinforcement_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reinforcement.reward = lambda photos, samples: torch.tensor([5.0, 2, 1, 8])
    objective(batch, phase_of(0, objective.settings), samples)
    assert paid[0].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("curiosity", [True, False])
@pytest.mark.parametrize("teb", [True, False])
@pytest.mark.parametrize("objective", RECIPES)
def test_teb_and_curiosity_can_be_switched_under_each_objective(corpus, objective, teb, curiosity):
    settings = TrainSettings(objective=objective, curiosity=curiosity, warm_up_epochs=1, epochs=2, max_tokens=10)
    trained = train(corpus, ModelSettings(width=16, teb=teb), settings, CPU)
    last = trained.history[-1]
    assert ("loss_teb" in last, "loss_sp" in last, "loss_rl" in last) == (
        teb,
        curiosity,
        curiosity or objective != "xe",
    )
    assert any(name.startswith("teb_head") for name in trained.policy.state_dict()) == teb


@pytest.mark.parametrize("penalty", [0.0, 2.0])
def test_filtering_every_step_at_once_equals_filtering_each(penalty):
    torch.manual_seed(0)
    rows = [torch.tensor([START, *torch.randint(4, 6, (words,)), END]) for words in (1, 30, 2, 12)]
    logits = torch.randn(sum(len(row) - 1 for row in rows), 7)
    so_far = [row[None, 1:step] for row in rows for step in range(1, len(row))]
    each = torch.cat(
        [filter_logits(it[None].clone(), words, penalty) for it, words in zip(logits, so_far, strict=True)]
    )
    samples = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
    torch.testing.assert_close(filter_every_step(logits, samples, penalty), each)


def test_scst_pays_each_sample_its_lead_over_the_greedy_paragraph(corpus, monkeypatch):
    objective, batch = objective_and_batch(corpus, objective="scst", samples=2)
    paid, judged = [], []
    monkeypatch.setattr(losses, "reinforcement_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reinforcement.reward = lambda photos, written: (
        judged.append(photos) or torch.tensor([5.0, 2, 1, 8, 3, 10])
    )
    terms = objective(batch, phase_of(6, objective.settings), torch.tensor([[START, END]] * 6))
    first, second = batch.photos
    assert judged == [[first, first, second, second, first, second]]
    assert paid[0].tolist() == [5 - 3, 2 - 3, 1 - 10, 8 - 10]
    assert set(terms) == {"loss", "loss_rl", "loss_teb", "reward", "sample_tokens"}


@pytest.mark.parametrize(("name", "penalty"), [("scst", 0.0), ("diversity", 2.0)])
def test_the_baseline_is_greedy_search_with_the_objectives_penalty(corpus, name, penalty):
    objective, batch = objective_and_batch(corpus, objective=name, samples=1)
    with torch.no_grad():
        objective.policy.output[-1].bias[4] += 2  # So that it would repeat itself.
    regions = corpus.regions.take(batch.photos)
    found = search(
        TorchBackend(objective.policy, regions), 2, DecodeSettings(beam=1, repeat_penalty=penalty, max_tokens=10)
    )
    baselines = [[token for token in row if token > END] for row in objective.reinforcement.explore(batch)[2:].tolist()]
    assert baselines == [list(candidates[0].tokens) for candidates in found]


def test_scst_imitates_and_then_only_reinforces():
    rates = {"learning_rate": 1.0, "fine_tune_rate": 0.1, "learning_rate_decay": 0.5}
    settings = TrainSettings(objective="scst", warm_up_epochs=2, **rates)
    assert [phase_of(epoch, settings) for epoch in range(4)] == [
        Phase(1, 1, imitates=True, reinforces=False),
        Phase(0.5, 1, imitates=True, reinforces=False),
        Phase(0.1, 0, imitates=False, reinforces=True),
        Phase(0.05, 0, imitates=False, reinforces=True),
    ]


def test_scst_raises_the_reward(corpus):
    settings = {"epochs": 16, "warm_up_epochs": 6, "fine_tune_rate": 0.003, "learning_rate_decay": 1.0, "samples": 4}
    rewards = [epoch["reward"] for epoch in run(corpus, objective="scst", seed=1, **settings).history[6:]]
    assert sum(rewards[-2:]) > 1.2 * sum(rewards[:2])


@pytest.mark.parametrize(("name", "drops"), [("scst", False), ("crl", True)])
def test_samples_judged_against_the_greedy_paragraph_are_read_without_dropout(corpus, name, drops):
    objective, batch = objective_and_batch(corpus, objective=name)
    objective.policy.dropout.p = 0.5
    objective.reinforcement.reward = lambda photos, written: torch.arange(float(len(photos)))
    learner, phase = Learner(objective), phase_of(6, objective.settings)
    first, second = (learner.find_gradients(batch, phase)["loss"].item() for _ in range(2))
    assert (first != second) == drops


def test_scst_gains_nothing_from_words_that_are_never_drawn(corpus):
    objective, batch = objective_and_batch(corpus, objective="scst")
    objective.reinforcement.reward = lambda photos, written: torch.arange(6.0)
    objective(batch, phase_of(6, objective.settings))["loss"].backward()
    moved = objective.policy.output[-1].bias.grad != 0
    assert moved.tolist() == [token not in NEVER_WRITTEN for token in range(len(moved))]


@pytest.mark.parametrize("policy", POLICIES)
def test_validation_writes_what_greedy_search_does(corpus, policy):
    policy, settings = run(corpus, policy, objective="xe").policy.cpu(), TrainSettings(max_tokens=10)
    regions = corpus.regions.take(corpus.rows("val"))
    found = search(TorchBackend(policy, regions), 8, DecodeSettings(beam=1, max_tokens=10))
    validator = Validator(corpus, settings, fastest_engine(policy, CPU), Feed(corpus, CPU.device))
    assert validator.paragraphs() == [corpus.vocabulary.decode(candidates[0].tokens) for candidates in found]


def test_a_word_lies_between_the_state_that_chose_it_and_the_one_that_read_it():
    found = transitions(torch.tensor([[START, 4, END], [START, END, PAD]]), torch.arange(6.0).view(2, 3, 1))
    assert found.word.tolist() == [4, END, END]
    assert found.before.flatten().tolist() == [0, 1, 3]
    assert found.after.flatten().tolist() == [1, 2, 4]
    assert found.to_come.tolist() == [1, 0, 0]


def test_a_cut_text_has_no_end_token(corpus):
    assert END not in first_batch(corpus, batch_size=64, max_tokens=4).tokens


@pytest.mark.parametrize("length", [0, 1, 2, 3, 40])
def test_the_samplers_filters_equal_the_searches(length):
    rng = np.random.default_rng(length)
    logits, written = rng.normal(size=(8, 7)).astype(np.float32), rng.integers(4, 7, (8, length))
    ours = filter_logits(torch.tensor(logits), torch.tensor(written), 2.0)
    for logit_filter in standard_filters(2.0):
        logit_filter.apply(logits, written)
    np.testing.assert_allclose(ours.numpy(), logits, atol=1e-5)


def test_words_are_drawn_as_often_as_they_are_likely():
    torch.manual_seed(0)
    odds = torch.tensor([0, 0.2, 0, 0.8, 0])
    shares = choose(odds.log().expand(20_000, -1), torch.rand(20_000, 1)).bincount(minlength=5) / 20_000
    torch.testing.assert_close(shares, odds, atol=0.01, rtol=0)
    assert not shares[odds == 0].any()


def test_samples_are_words_then_an_end_then_padding(corpus):
    objective, _ = objective_and_batch(corpus)
    photos = first_batch(corpus, batch_size=64).regions
    with torch.no_grad():
        chance = Chance(torch.rand(64, 12), torch.ones(64, 1))
        rows = sample(objective.policy, *objective.policy.start(*photos), chance, 2.0).tolist()
    assert {END in row for row in rows} == {True, False}
    for row in rows:
        end = row.index(END) if END in row else 13
        assert (row[0], end > 1) == (START, True)
        assert set(row[1:end]).isdisjoint(NEVER_WRITTEN)
        assert set(row[end + 1 :]) <= {PAD}


def test_the_bank_is_standardised_repeatable_and_puts_like_texts_together():
    rng = np.random.default_rng(0)
    texts = [" ".join(f"topic{n % 2}word{word}" for word in rng.integers(200, size=60)) for n in range(40)]
    bank = fit_bank(texts, TebSettings(size=8))
    np.testing.assert_array_equal(bank, fit_bank(texts, TebSettings(size=8)))
    np.testing.assert_allclose([bank.mean(0), bank.std(0)], [np.zeros(8), np.ones(8)], atol=1e-4)
    nearest = (np.linalg.norm(bank[:, None] - bank, axis=2) + np.eye(40) * 1e9).argmin(1)
    assert (nearest % 2 == np.arange(40) % 2).all()
