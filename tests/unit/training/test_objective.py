"""Each loss and reward against a value worked by hand, and how each objective adds them up."""

import math
from unittest.mock import Mock

import pytest
import torch

from paracap.core.items import Item
from paracap.core.settings.presets import preset
from paracap.core.settings.schema import DecodeSettings, ModelSettings, TrainSettings
from paracap.export.parity import TorchBackend
from paracap.inference.search import search
from paracap.text.vocabulary import END, NEVER_WRITTEN, PAD, START, Vocabulary
from paracap.training import objective as module
from paracap.training.batches import Batches
from paracap.training.engine import Engine
from paracap.training.hardware import CPU
from paracap.training.novelty import Novelty
from paracap.training.objective import policy_gradient_loss
from paracap.training.prediction_error import PredictionError
from paracap.training.process_group import SINGLE_PROCESS
from paracap.training.recipes import RECIPES, Phase, phase_of
from paracap.training.rewards import Rewards, TextReward, against_the_others
from paracap.training.trainer import Trainer
from paracap.training.word_reward import Transitions, standardised, transitions

# The chosen words have probabilities 1/2 and 1/8.
LOGITS = torch.tensor([[4.0, 2, 2], [1, 1, 6]]).log()
WORDS = torch.tensor([0, 1])
LN2 = math.log(2)
ZERO = torch.zeros(())


def trainer_and_batch(corpus, teb=True, **settings):
    torch.manual_seed(0)
    engine = Engine(corpus.new_policy(ModelSettings(width=16, dropout=0, teb=teb)), CPU)
    trainer = Trainer(engine, corpus, TrainSettings(max_tokens=10, batch_size=2, warm_up_epochs=0, **settings))
    return trainer, next(trainer.batches.shuffled(0))


def objective_and_batch(corpus, **settings):
    trainer, batch = trainer_and_batch(corpus, **settings)
    return trainer.objective, batch


def test_cross_entropy_is_in_fp32_whatever_the_logits_are(corpus):
    policy = corpus.new_policy(ModelSettings(width=16))
    policy.logits = lambda hidden: hidden
    # (ln 2 + ln 8) / 2
    assert policy.text_losses(LOGITS, WORDS)["xe"].value.item() == pytest.approx(2 * LN2)
    assert policy.text_losses(LOGITS.bfloat16(), WORDS)["xe"].value.dtype == torch.float32


def test_teb_loss(corpus):
    predicted, true = torch.tensor([[1.0, -1], [0, 2]]), torch.tensor([[0.0, 1], [0, -3]])
    # (1 + 2 + 0 + 5) / 4
    assert corpus.new_policy(ModelSettings(width=16)).input_losses({"teb": predicted}, true)["teb"].value == 2


def test_reinforcement_loss_and_its_gradient():
    logits, advantages = LOGITS.clone().requires_grad_(), torch.tensor([2.0, -1.0], requires_grad=True)
    loss = policy_gradient_loss(logits, WORDS, advantages)
    loss.backward()
    # (2 ln 2 - ln 8) / 2, and a gradient of advantage * (p - chosen) / 2.
    assert loss.item() == pytest.approx(-LN2 / 2)
    torch.testing.assert_close(logits.grad, torch.tensor([[-1 / 2, 1 / 4, 1 / 4], [-1 / 16, 7 / 16, -6 / 16]]))
    assert advantages.grad is None


def test_state_loss_and_where_its_gradient_goes():
    policy = Mock(state_width=2, settings=Mock(width=2), tokenizer="abc")
    curiosity = PredictionError(policy, TrainSettings(), SINGLE_PROCESS)
    with torch.no_grad():
        curiosity.phi[0].weight.copy_(torch.eye(2))
        curiosity.phi[0].bias.zero_()
        curiosity.sp_net[-1].weight.zero_()
        curiosity.sp_net[-1].bias.fill_(1)
    before, after = torch.ones(2, 2, requires_grad=True), torch.tensor([[4.0, 5], [1, 2]], requires_grad=True)
    errors, action_logits = curiosity.predict(Transitions(None, before, WORDS, after, None))
    # phi changes nothing and the prediction is (1, 1): (9 + 16) / 2 and (0 + 1) / 2.
    assert errors.tolist() == [12.5, 0.5]

    errors.mean().backward(retain_graph=True)
    assert not curiosity.phi[0].weight.grad.any(), "the target must carry no gradient"
    action_logits.sum().backward()
    assert (before.grad, after.grad) == (None, None)


def test_the_baseline_is_the_mean_of_the_other_samples():
    # 1 - (2 + 6) / 2, 2 - (1 + 6) / 2, 6 - (1 + 2) / 2
    assert against_the_others(torch.tensor([[1.0, 2, 6], [5, 5, 5]])).tolist() == [[-3, -1.5, 4.5], [0, 0, 0]]


def novelty_of(novelty, words):
    earned, terms = novelty(Transitions(None, None, torch.tensor(words), None, None), None, None)
    return earned.tolist(), terms["novelty"].value.item()


def test_a_word_is_novel_while_the_policy_writes_it_less_than_people_do():
    novelty = Novelty(torch.tensor([0.5, 0.5, 0.0]), 0.1, SINGLE_PROCESS)
    earned, mean = novelty_of(novelty, [0, 0, 0, 1])
    # People would have written each twice: (2 + 1) / (3 + 1), and (2 + 1) / (1 + 1).
    assert mean == pytest.approx((3 * math.log(3 / 4) + math.log(3 / 2)) / 4)
    assert earned == pytest.approx([-0.1 / 3**0.5] * 3 + [0.1 * 3**0.5])
    novelty_of(novelty, [1] * 10)
    once_rare, once_common = novelty_of(novelty, [1, 0])[0]
    assert once_rare < 0 < once_common


def test_a_word_that_people_never_write_is_not_novel():
    novelty = Novelty(torch.tensor([0.5, 0.5, 0.0]), 0.1, SINGLE_PROCESS)
    *_, usual, unheard_of = novelty_of(novelty, [0, 1, 0, 1, 2])[0]
    assert unheard_of < 0 < usual


def test_novelty_counts_peoples_words_and_ends_but_no_padding(corpus):
    objective, _ = objective_and_batch(corpus)
    tokens = [
        token for own in corpus.references("train") for it in own for token in [*corpus.vocabulary.encode(it), END]
    ]
    expected = torch.tensor(tokens).bincount(minlength=len(corpus.vocabulary)) / len(tokens)
    torch.testing.assert_close(objective.curiosity.people, expected)


@pytest.mark.parametrize("scale", [1, 0.01])
def test_curiosity_does_not_fade_with_the_error(scale):
    # The mean is 5 and the deviation 2.
    reward = standardised(torch.tensor([2.0, 4, 4, 4, 5, 5, 7, 9]) * scale)
    assert reward.tolist() == pytest.approx([-1.5, -0.5, -0.5, -0.5, 0, 0, 1, 2], abs=1e-5)


REFERENCES = [["red car on wet sand"], ["blue tent in deep snow"]]
VOCABULARY = Vocabulary.build([texts[0] for texts in REFERENCES], 1)


def reward_for(text, weights, finished=True):
    tokens = [START, *VOCABULARY.encode(text), *([END, PAD] if finished else [])]
    return TextReward([Item.of_photo("", "", "train", texts) for texts in REFERENCES], VOCABULARY, weights)(
        [0], torch.tensor([tokens]), [{}]
    ).paragraphs.item()


def test_the_reference_itself_earns_both_scores_in_full():
    assert reward_for("red car on wet sand", {"bleu_4": 1, "cider": 2}) == pytest.approx(1 * 1 + 2 * 10)


def test_one_wrong_word():
    # With the end token, 5 of 6 words match, 4 of 5 pairs, 3 of 4 triples and 2 of 3 runs of four.
    assert reward_for("blue car on wet sand", {"bleu_4": 1}) == pytest.approx((1 / 3) ** 0.25)
    # The end token is in every reference, so alone it weighs 0. All else weighs the same, and the lengths are equal.
    assert reward_for("blue car on wet sand", {"cider": 1}) == pytest.approx(10 * (4 / 5 + 4 / 5 + 3 / 4 + 2 / 3) / 4)


def test_an_unfinished_paragraph_earns_nothing():
    assert reward_for("red car on wet sand", {"bleu_4": 1, "cider": 2}, finished=False) == 0


def test_the_terms_add_up_as_equation_15_says(corpus):
    objective, batch = objective_and_batch(
        corpus, objective="crl-paper", imitation_decay=0.5, rl_weight=3, action_weight=0.2, state_weight=0.8
    )
    it = {
        name.removeprefix("loss_"): value.item()
        for name, value in objective(batch, phase_of(2, objective.settings)).items()
    }
    assert it["loss"] == pytest.approx(3 * it["rl"] + 0.2 * it["ap"] + 0.8 * it["sp"] + 0.25 * it["xe"] + it["teb"])


def test_xe_is_cross_entropy_and_teb_at_full_weight(corpus):
    objective, batch = objective_and_batch(corpus, objective="xe")
    terms = objective(batch, phase_of(5, objective.settings))
    assert terms["loss"].item() == pytest.approx((terms["loss_xe"] + terms["loss_teb"]).item())


def by_paragraph(reward):
    return lambda photos, samples, fields: Rewards(reward(photos, samples, fields), torch.zeros(samples[:, 1:].shape))


def test_a_word_is_also_paid_its_sentences_lead_over_its_paragraph(corpus, monkeypatch):
    objective, batch = objective_and_batch(corpus, samples=2, curiosity=False)
    samples = torch.tensor([[START, 4, END], [START, END, PAD], [START, END, PAD], [START, 5, END]])
    paid, leads = [], torch.tensor([[1.0, -1], [0, 9], [0, 9], [-2, 2]])
    monkeypatch.setattr(module, "policy_gradient_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reward = lambda photos, samples, fields: Rewards(torch.tensor([5.0, 2, 1, 8]), leads)
    objective(batch, phase_of(0, objective.settings), samples)
    assert paid[0].tolist() == [3 + 1, 3 - 1, -3, -7, 7 - 2, 7 + 2]


def test_with_three_samples_a_photo_whose_rewards_vary_widely_does_not_drown_another(corpus, monkeypatch):
    objective, batch = objective_and_batch(corpus, samples=3, curiosity=False)
    paid, leads = [], torch.tensor([[0.0], [5], [0], [0], [5], [0]])
    monkeypatch.setattr(module, "policy_gradient_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reward = lambda photos, samples, fields: Rewards(torch.tensor([0, 0.7, 1.4, 0, 9.7, 19.4]), leads)
    objective(batch, phase_of(0, objective.settings), torch.tensor([[START, END]] * 6))
    # The standard deviations are 0.7 and 9.7, so the scales are 1 and 10.
    assert paid[0].tolist() == pytest.approx([-1.05, 5, 1.05, -1.455, 0.5, 1.455], abs=1e-6)


def test_each_word_is_paid_its_paragraphs_advantage_and_its_own_curiosity(corpus, monkeypatch):
    objective, batch = objective_and_batch(corpus, samples=2, curiosity_weight=0.5)
    samples = torch.tensor([[START, 4, END], [START, END, PAD], [START, END, PAD], [START, 5, END]])
    paid = []
    monkeypatch.setattr("paracap.training.novelty.standardised", lambda *given: torch.tensor([2.0, 0, 0, 0, 0, -2]))
    monkeypatch.setattr(module, "policy_gradient_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reward = by_paragraph(lambda photos, samples, fields: torch.tensor([5.0, 2, 1, 8]))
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
        # Curiosity alone: the text earns nothing.
        ({"objective": "xe", "curiosity": True}, [0.5] * 6),
    ],
)
def test_what_the_other_objectives_pay(corpus, monkeypatch, settings, expected):
    objective, batch = objective_and_batch(corpus, samples=2, curiosity_weight=0.5, **settings)
    samples = torch.tensor([[START, 4, END], [START, END, PAD], [START, END, PAD], [START, 5, END]])
    paid = []
    monkeypatch.setattr(PredictionError, "predict", lambda *given: (torch.full((6,), 32.0), torch.zeros(6, 9)))
    monkeypatch.setattr("paracap.training.novelty.standardised", lambda *given: torch.ones(6))
    monkeypatch.setattr(module, "policy_gradient_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reward = by_paragraph(lambda photos, samples, fields: torch.tensor([5.0, 2, 1, 8]))
    terms = objective(batch, phase_of(0, objective.settings), samples)
    assert paid[0].tolist() == pytest.approx(expected)
    if isinstance(objective.curiosity, PredictionError):
        assert (terms["loss_sp"].item(), terms["loss_ap"].item()) == pytest.approx((32, math.log(9)))


def test_scst_pays_each_sample_its_lead_over_the_greedy_paragraph(corpus, monkeypatch):
    objective, batch = objective_and_batch(corpus, objective="scst", samples=2)
    paid, scored = [], []
    monkeypatch.setattr(module, "policy_gradient_loss", lambda *given: paid.append(given[2]) or ZERO)
    objective.reward = by_paragraph(
        lambda photos, written, fields: scored.append(photos) or torch.tensor([5.0, 2, 1, 8, 3, 10])
    )
    terms = objective(batch, phase_of(6, objective.settings), torch.tensor([[START, END]] * 6))
    first, second = batch.items
    assert scored == [[first, first, second, second, first, second]]
    assert paid[0].tolist() == [5 - 3, 2 - 3, 1 - 10, 8 - 10]
    assert set(terms) == {"loss", "loss_rl", "loss_teb", "reward", "sample_tokens"}


@pytest.mark.parametrize(("name", "penalty"), [("scst", 0.0), ("diversity", 2.0)])
def test_the_baseline_is_greedy_search_with_the_objectives_penalty(corpus, name, penalty):
    objective, batch = objective_and_batch(corpus, objective=name, samples=1)
    with torch.no_grad():
        objective.policy.output[-1].bias[4] += 2  # So that it would repeat itself.
    regions = corpus.regions.take(batch.items)
    greedy = DecodeSettings(beam=1, repeat_penalty=penalty, max_tokens=10)
    found = search(TorchBackend(objective.policy, regions.named()), 2, greedy, objective.policy.tokenizer.special)
    baselines = [[token for token in row if token > END] for row in objective.roll_out(batch)[2:].tolist()]
    assert baselines == [list(candidates[0].tokens) for candidates in found]


def test_scst_imitates_and_then_only_reinforces():
    rates = {"learning_rate": 1.0, "fine_tune_rate": 0.1, "learning_rate_decay": 0.5}
    settings = TrainSettings(objective="scst", warm_up_epochs=2, **rates)
    assert [phase_of(epoch, settings) for epoch in range(4)] == [
        Phase(1, 1, imitates=True, reinforces=False),
        Phase(0.5, 1, imitates=True, reinforces=False),
        Phase(0.1, 0, imitates=False, reinforces=True, fine_tunes=True),
        Phase(0.05, 0, imitates=False, reinforces=True, fine_tunes=True),
    ]


@pytest.mark.parametrize("warm_up", [2, 6])
def test_crl_samples_after_its_warm_up_or_in_its_last_epoch(warm_up):
    rates = {"learning_rate": 1.0, "learning_rate_decay": 0.5, "imitation_decay": 0.1}
    settings = TrainSettings(objective="crl", warm_up_epochs=warm_up, epochs=4, **rates)
    phases = [phase_of(epoch, settings) for epoch in range(4)]
    assert [(it.learning_rate, it.imitates) for it in phases] == [(1, True), (0.5, True), (0.25, True), (0.125, True)]
    later = [(True, 1), (True, 0.1)] if warm_up == 2 else [(False, 1), (True, 1)]
    assert [(it.reinforces, it.eta) for it in phases] == [(False, 1), (False, 1), *later]


def test_a_lone_epoch_of_the_default_preset_imitates_every_text(corpus):
    def lone(**change):
        settings = TrainSettings(**preset("default")["train"] | {"epochs": 1, "fine_tune_texts": 8} | change)
        return phase_of(0, settings).reinforces, Batches(corpus, corpus.vocabulary, settings, None).steps(0)

    assert (lone(), lone(warm_up_epochs=0), lone(fine_tune_texts=None)) == ((False, 16), (True, 2), (True, 16))


@pytest.mark.parametrize(("name", "drops"), [("scst", False), ("crl", True)])
def test_samples_scored_against_the_greedy_paragraph_are_read_without_dropout(corpus, name, drops):
    trainer, batch = trainer_and_batch(corpus, objective=name)
    objective = trainer.objective
    objective.policy.dropout.p = 0.5
    objective.reward = by_paragraph(lambda photos, written, fields: torch.arange(float(len(photos))))
    phase = phase_of(6, objective.settings)
    first, second = (trainer.backward(batch, phase)["loss"].item() for _ in range(2))
    assert (first != second) == drops


def test_scst_gains_nothing_from_words_that_are_never_drawn(corpus):
    objective, batch = objective_and_batch(corpus, objective="scst")
    objective.reward = by_paragraph(lambda photos, written, fields: torch.arange(6.0))
    objective(batch, phase_of(6, objective.settings))["loss"].backward()
    moved = objective.policy.output[-1].bias.grad != 0
    assert moved.tolist() == [token not in NEVER_WRITTEN for token in range(len(moved))]


def test_a_word_lies_between_the_state_that_chose_it_and_the_one_that_read_it():
    found = transitions(torch.tensor([[START, 4, END], [START, END, PAD]]), torch.arange(6.0).view(2, 3, 1), PAD)
    assert found.word.tolist() == [4, END, END]
    assert found.before.flatten().tolist() == [0, 1, 3]
    assert found.after.flatten().tolist() == [1, 2, 4]
    assert found.remaining.tolist() == [1, 0, 0]


@pytest.mark.parametrize("curiosity", [True, False])
@pytest.mark.parametrize("teb", [True, False])
@pytest.mark.parametrize("name", RECIPES)
def test_teb_and_curiosity_can_be_switched_under_each_objective(corpus, name, teb, curiosity):
    trainer, batch = trainer_and_batch(corpus, teb, objective=name, curiosity=curiosity)
    terms = trainer.step(batch, phase_of(6, trainer.objective.settings))
    kinds = {"loss_sp" if name == "crl-paper" else "novelty"} if curiosity else set()
    assert {"loss_sp", "novelty"} & terms.keys() == kinds
    assert ("loss_teb" in terms, "loss_rl" in terms) == (teb, curiosity or name != "xe")
    assert any("teb_head" in key for key in trainer.objective.state_dict()) == teb
