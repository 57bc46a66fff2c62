"""One loss for every objective: the CRL paper's Eq. 15, plus TEB.

    L = w L_RL + alpha L_AP + beta L_SP + eta L_XE + L_TEB

`xe` keeps the last two terms with eta = 1. `crl` keeps them all with eta = delta ** epoch.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from paracap.models.curiosity import Curiosity
from paracap.models.policy import Policy, Tensors, take_rows
from paracap.settings.schema import TrainSettings
from paracap.text.vocabulary import PAD
from paracap.training import losses
from paracap.training.corpus import Batch
from paracap.training.rewards import TextReward, against_the_others, curiosity_reward
from paracap.training.sampling import sample


class Transitions(NamedTuple):
    """Every word of a batch of paragraphs, in one list of N."""

    paragraph: Tensor  # [N]: the row that it belongs to
    before: Tensor  # [N, S]: s_t, the state that chose it
    word: Tensor  # [N]: y_t
    after: Tensor  # [N, S]: s_t+1, the state once it has been read


def transitions(tokens: Tensor, hidden: Tensor) -> Transitions:
    """tokens [B, T], and the states [B, T or more, S] that reading them gave."""
    paragraph, step = torch.nonzero(tokens[:, 1:] != PAD, as_tuple=True)
    before, after = hidden[paragraph, step], hidden.detach()[paragraph, step + 1]
    return Transitions(paragraph, before, tokens[paragraph, step + 1], after)


class Objective(nn.Module):
    def __init__(self, policy: Policy, settings: TrainSettings, reward: TextReward) -> None:
        super().__init__()
        self.policy = policy
        self.settings = settings
        self.reward = reward
        self.reinforces = settings.objective == "crl"
        if self.reinforces:
            self.curiosity = Curiosity(policy.state_width, policy.settings.width, policy.shape.vocabulary)

    def eta(self, epoch: int) -> float:
        """Section 3.7, discounted imitation. The first epoch is 0."""
        return self.settings.imitation_decay**epoch if self.reinforces else 1.0

    def forward(self, batch: Batch, epoch: int) -> Tensors:
        """The loss to minimise, under "loss", beside its terms and the other figures worth a curve."""
        policy, settings = self.policy, self.settings
        view = policy.look(*batch.regions)
        photos = torch.arange(len(batch.photos), device=batch.tokens.device)
        sampled_photos = photos.repeat_interleave(settings.samples if self.reinforces else 0)
        samples = self._explore(batch, sampled_photos) if self.reinforces else batch.tokens[:0]

        # Samples are drawn without gradients, then read by teacher forcing in one pass with the references.
        memory, state = (take_rows(it, torch.cat([photos, sampled_photos])) for it in policy.remember(view))
        hidden = policy(pad_sequence([*batch.tokens, *samples], batch_first=True, padding_value=PAD), memory, state)
        reference = transitions(batch.tokens, hidden[: len(photos)])
        terms = {
            "loss_xe": losses.imitation_loss(policy.logits(reference.before), reference.word),
            "loss_teb": losses.teb_loss(view.teb, batch.teb),
        }
        loss = self.eta(epoch) * terms["loss_xe"] + terms["loss_teb"]
        if self.reinforces:
            terms |= self._reinforce(batch, samples, transitions(samples, hidden[len(photos) :]))
            loss = loss + settings.rl_weight * terms["loss_rl"]
            loss = loss + settings.action_weight * terms["loss_ap"] + settings.state_weight * terms["loss_sp"]
        return {"loss": loss, **terms}

    def _reinforce(self, batch: Batch, samples: Tensor, taken: Transitions) -> Tensors:
        policy, settings = self.policy, self.settings
        rewards = self.reward([photo for photo in batch.photos for _ in range(settings.samples)], samples)
        surprise = self.curiosity(taken.before, taken.word, taken.after)
        # With gamma = 1, Eq. 12 gives every word its paragraph's reward. A word's curiosity is the error at the state
        # that it led to; Eq. 13 prints the state before it, which the word did not cause.
        extrinsic = against_the_others(rewards.view(-1, settings.samples)).flatten()[taken.paragraph]
        advantages = extrinsic + settings.curiosity_weight * curiosity_reward(surprise.error)
        return {
            "loss_rl": losses.reinforcement_loss(policy.logits(taken.before), taken.word, advantages),
            "loss_ap": losses.action_loss(surprise.action_logits, taken.word),
            "loss_sp": losses.state_loss(surprise.error),
            "reward": rewards.mean(),
            "action_accuracy": (surprise.action_logits.argmax(1) == taken.word).float().mean(),
            "sample_tokens": (samples[:, 1:] != PAD).sum() / len(samples),
        }

    @torch.no_grad()
    def _explore(self, batch: Batch, rows: Tensor) -> Tensor:
        """Sample with dropout off, so that the paragraphs being judged are ones that the shipped model would write."""
        policy, settings = self.policy, self.settings
        policy.eval()
        memory, state = (take_rows(tensors, rows) for tensors in policy.start(*batch.regions))
        samples = sample(policy, memory, state, settings.max_tokens, settings.temperature, settings.repeat_penalty)
        policy.train(self.training)
        return samples
