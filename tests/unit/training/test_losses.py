"""Each loss and reward against a value worked by hand."""

import math

import pytest
import torch

from paracap.core.items import Item
from paracap.text.vocabulary import END, PAD, START, Vocabulary
from paracap.training import losses
from paracap.training.curiosity import Curiosity
from paracap.training.rewards import TextReward, against_the_others, curiosity_reward

# The chosen words have probabilities 1/2 and 1/8.
LOGITS = torch.tensor([[4.0, 2, 2], [1, 1, 6]]).log()
WORDS = torch.tensor([0, 1])
LN2 = math.log(2)


def test_imitation_and_action_losses():
    # (ln 2 + ln 8) / 2
    assert losses.imitation_loss(LOGITS, WORDS).item() == pytest.approx(2 * LN2)
    assert losses.action_loss(LOGITS, WORDS).item() == pytest.approx(2 * LN2)


def test_reinforcement_loss_and_its_gradient():
    logits, advantages = LOGITS.clone().requires_grad_(), torch.tensor([2.0, -1.0], requires_grad=True)
    loss = losses.reinforcement_loss(logits, WORDS, advantages)
    loss.backward()
    # (2 ln 2 - ln 8) / 2, and a gradient of advantage * (p - chosen) / 2.
    assert loss.item() == pytest.approx(-LN2 / 2)
    torch.testing.assert_close(logits.grad, torch.tensor([[-1 / 2, 1 / 4, 1 / 4], [-1 / 16, 7 / 16, -6 / 16]]))
    assert advantages.grad is None


def test_16_bit_logits_give_fp32_losses():
    logits = LOGITS.bfloat16()
    found = [losses.imitation_loss(logits, WORDS), losses.reinforcement_loss(logits, WORDS, torch.ones(2))]
    assert torch.stack(found).tolist() == [losses.action_loss(logits.float(), WORDS).item()] * 2


def test_teb_loss():
    # (1 + 2 + 0 + 5) / 4
    assert losses.teb_loss(torch.tensor([[1.0, -1], [0, 2]]), torch.tensor([[0.0, 1], [0, -3]])).item() == 2


def test_state_loss_and_where_its_gradient_goes():
    curiosity = Curiosity(state_width=2, width=2, vocabulary=3)
    with torch.no_grad():
        curiosity.phi[0].weight.copy_(torch.eye(2))
        curiosity.phi[0].bias.zero_()
        curiosity.sp_net[-1].weight.zero_()
        curiosity.sp_net[-1].bias.fill_(1)
    before, after = torch.ones(2, 2, requires_grad=True), torch.tensor([[4.0, 5], [1, 2]], requires_grad=True)
    surprise = curiosity(before, WORDS, after)
    # phi changes nothing and the prediction is (1, 1): (9 + 16) / 2 and (0 + 1) / 2.
    assert surprise.error.tolist() == [12.5, 0.5]
    loss = losses.state_loss(surprise.error)
    assert loss.item() == 6.5

    loss.backward(retain_graph=True)
    assert not curiosity.phi[0].weight.grad.any(), "the target must carry no gradient"
    losses.action_loss(surprise.action_logits, WORDS).backward()
    assert (before.grad, after.grad) == (None, None)


def test_the_baseline_is_the_mean_of_the_other_samples():
    # 1 - (2 + 6) / 2, 2 - (1 + 6) / 2, 6 - (1 + 2) / 2
    assert against_the_others(torch.tensor([[1.0, 2, 6], [5, 5, 5]])).tolist() == [[-3, -1.5, 4.5], [0, 0, 0]]


@pytest.mark.parametrize("scale", [1, 0.01])
def test_curiosity_does_not_fade_with_the_error(scale):
    # The mean is 5 and the deviation 2.
    reward = curiosity_reward(torch.tensor([2.0, 4, 4, 4, 5, 5, 7, 9]) * scale)
    assert reward.tolist() == pytest.approx([-1.5, -0.5, -0.5, -0.5, 0, 0, 1, 2], abs=1e-5)


REFERENCES = [["red car on wet sand"], ["blue tent in deep snow"]]
VOCABULARY = Vocabulary.build([texts[0] for texts in REFERENCES], 1)


def reward_for(text, weights, finished=True):
    tokens = [START, *VOCABULARY.encode(text), *([END, PAD] if finished else [])]
    return TextReward([Item.of_photo("", "", "train", texts) for texts in REFERENCES], VOCABULARY, weights)(
        [0], torch.tensor([tokens])
    ).item()


def test_the_reference_itself_earns_both_scores_in_full():
    assert reward_for("red car on wet sand", {"bleu_4": 1, "cider": 2}) == pytest.approx(1 * 1 + 2 * 10)


def test_one_wrong_word():
    # With the end token, 5 of 6 words match, 4 of 5 pairs, 3 of 4 triples and 2 of 3 runs of four.
    assert reward_for("blue car on wet sand", {"bleu_4": 1}) == pytest.approx((1 / 3) ** 0.25)
    # The end token is in every reference, so alone it weighs 0. All else weighs the same, and the lengths are equal.
    assert reward_for("blue car on wet sand", {"cider": 1}) == pytest.approx(10 * (4 / 5 + 4 / 5 + 3 / 4 + 2 / 3) / 4)


def test_an_unfinished_paragraph_earns_nothing():
    assert reward_for("red car on wet sand", {"bleu_4": 1, "cider": 2}, finished=False) == 0
