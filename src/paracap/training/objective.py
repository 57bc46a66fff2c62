"""One weighted sum of loss terms for every objective. Equations are the CRL paper's, and this is Eq. 15:

L = w L_RL + alpha L_AP + beta L_SP + eta L_XE, the policy's own terms, such as L_TEB, L_KL, L_UL and the critics'

`recipes` says which terms an epoch has. Each is a mean over the batch's words, where the paper sums, so that one set
of weights suits texts of any length. Logits are made fp32 first, as autocast would round the log-probabilities.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from paracap.core.settings.schema import TrainSettings
from paracap.policies.base import Loss, Tensors, take_rows
from paracap.training.batches import Batch
from paracap.training.critics import Critics
from paracap.training.engine import Engine, SamplingNoise
from paracap.training.hardware import to_device
from paracap.training.novelty import Novelty
from paracap.training.prediction_error import PredictionError
from paracap.training.process_group import ProcessGroup
from paracap.training.recipes import Phase, recipe_of
from paracap.training.rewards import TextReward, advantage_scale, against_the_others, td_share
from paracap.training.unlikelihood import UNLIKELIHOOD_WEIGHT, drafts_of, struck_out, unlikelihood_loss
from paracap.training.word_reward import Terms, Transitions, WordReward, scaled, transitions


class Objective(nn.Module):
    def __init__(
        self, engine: Engine, settings: TrainSettings, reward: TextReward, token_shares: Tensor, group: ProcessGroup
    ) -> None:
        super().__init__()
        self.policy = policy = engine.policy
        self.engine, self.settings, self.reward, self.group = engine, settings, reward, group
        self.recipe = recipe_of(settings)
        self.repeat_penalty = settings.repeat_penalty if self.recipe.repeat_penalty else 0.0
        self.curiosity: WordReward | None = None
        if self.recipe.curiosity and self.recipe.predicts_states:
            self.curiosity = PredictionError(policy, settings, group)
        elif self.recipe.curiosity:
            self.curiosity = Novelty(token_shares, settings.curiosity_weight, group)
        self.critics = Critics(policy, group) if self.recipe.critics else None

    @property
    def word_rewards(self) -> list[WordReward]:
        return [it for it in self.children() if isinstance(it, WordReward)]

    def forward(self, batch: Batch, phase: Phase, rollouts: Tensor | None = None) -> Tensors:
        """The loss to minimise, under "loss", beside its terms. `rollouts` takes the place of `roll_out`'s."""
        with self.engine.running(self):
            if not phase.reinforces:
                rollouts = batch.tokens[:0]
            terms = self._terms(batch, phase, self.roll_out(batch) if rollouts is None else rollouts)
        loss = torch.stack([term.weight * term.value for term in terms.values()]).sum()
        return {"loss": loss} | {name: term.value for name, term in terms.items()}

    @torch.no_grad()
    def roll_out(self, batch: Batch) -> Tensor:
        """Each item's samples, and after them each item's greedy paragraph if that is the baseline.

        Dropout is off, so that the paragraphs being rewarded are ones that the shipped model would write.
        """
        settings, items = self.settings, torch.arange(len(batch.items))
        rows = items.repeat_interleave(settings.samples)
        noise = SamplingNoise(batch.draws.flatten(0, 1), torch.full((len(rows), 1), settings.temperature))
        if self.recipe.baseline == "greedy":
            rows, greedy = torch.cat([rows, items]), SamplingNoise.greedy(len(items), settings.max_tokens)
            noise = SamplingNoise(*map(torch.cat, zip(noise, greedy, strict=True)))
        was_training, rows = self.policy.training, to_device(rows, self.engine.hardware.device)
        memory, state = (take_rows(tensors, rows) for tensors in self.policy.eval().start(batch.inputs))
        rollouts = self.engine.generate(memory, state, noise, self.repeat_penalty)
        self.policy.train(was_training)
        return rollouts

    def _terms(self, batch: Batch, phase: Phase, rollouts: Tensor) -> Terms:
        policy, engine, pad = self.policy, self.engine, self.engine.special.pad
        references = batch.tokens if phase.imitates else batch.tokens[:0]
        samples = rollouts[: len(batch.items) * self.settings.samples]

        # The KL term is taken where the policy itself goes, if it samples.
        held = samples if phase.reinforces else references
        untuned = self._untuned_log_probs(batch.inputs, held) if self.settings.kl_weight else None

        # Samples are drawn without gradients, then read by teacher forcing in one pass with the references.
        encoded = policy.encode(batch.inputs)
        own = policy.input_losses(encoded, batch.teb)
        # Even where they weigh nothing, these losses keep their weights in the graph, as several processes need.
        hindsight, losses = policy.given_references(encoded, to_device(batch.tokens, engine.hardware.device))
        own |= _weighted(losses, phase.eta)
        edited, drafts = drafts_of(batch.drafts if phase.imitates else None, pad)
        sampled = torch.arange(len(samples)) // self.settings.samples
        memory, state = self._start(hindsight, torch.arange(len(references)), encoded, torch.cat([sampled, edited]))
        tokens = pad_sequence([*references, *samples, *drafts], batch_first=True, padding_value=pad)
        hidden = engine.teacher_force(tokens, memory, state)
        of_references, of_samples, of_drafts = hidden.split([len(references), len(samples), len(drafts)])

        own = scaled(own, self.group.weight(batch.teb))
        if phase.imitates:
            given = transitions(references, of_references, pad)
            losses = policy.text_losses(given.before, given.word)
            if batch.drafts is not None:
                struck = transitions(struck_out(drafts, references[edited], pad), of_drafts, pad)
                total = unlikelihood_loss(policy.logits(struck.before).float(), struck.word)
                losses["unlikelihood"] = Loss(total / len(given.word), UNLIKELIHOOD_WEIGHT)
            own |= _weighted(scaled(losses, batch.word_weight), phase.eta)
        terms = {f"loss_{name}": term for name, term in own.items()}
        if phase.reinforces:
            terms |= self._reinforcement_terms(batch, rollouts, transitions(samples, of_samples, pad))
        if untuned is not None:
            states = transitions(held, of_samples if phase.reinforces else of_references, pad).before
            divergence = kl_loss(policy.logits(states).float(), untuned) * self.group.weight(states)
            terms["loss_kl"] = Loss(divergence, self.settings.kl_weight)
        return terms

    def _start(self, hindsight: Tensors, imitated: Tensor, encoded: Tensors, written: Tensor) -> list[Tensors]:
        """Memory and state for the references of the items `imitated`, and then for texts `written` without them."""
        if hindsight is not encoded:
            encoded = {name: torch.cat([hindsight[name], it]) for name, it in encoded.items()}
            written = written + len(next(iter(hindsight.values())))
        rows = to_device(torch.cat([imitated, written]), self.engine.hardware.device)
        return [take_rows(it, rows) for it in self.policy.init_state(encoded)]

    @torch.no_grad()
    def _untuned_log_probs(self, inputs: Tensors, tokens: Tensor) -> Tensor | None:
        """[N, V] at each word of tokens [B, T], which has as many rows for each item. None unless it is pretrained."""
        if (untuned := self.policy.untuned()) is None:
            return None
        with untuned:
            items = torch.arange(len(next(iter(inputs.values()))), device=self.engine.hardware.device)
            rows = items.repeat_interleave(len(tokens) // len(items))
            hidden = self.engine.teacher_force(tokens, *(take_rows(it, rows) for it in self.policy.start(inputs)))
            states = transitions(tokens, hidden, self.engine.special.pad).before
            return self.policy.logits(states).float().log_softmax(1)

    def _reinforcement_terms(self, batch: Batch, rollouts: Tensor, taken: Transitions) -> Terms:
        """`taken` holds the samples among `rollouts`."""
        settings, group, logits = self.settings, self.group, self.policy.logits(taken.before).float()
        samples = rollouts[: len(batch.items) * settings.samples]
        if self.recipe.baseline == "greedy":
            # Samples mostly lose to the greedy paragraph, so the filters and temperature must be the sampler's.
            # Otherwise the cheapest way down is to move probability to words that are never drawn.
            logits = self.engine.filter_every_step(logits.clone(), samples, self.repeat_penalty) / settings.temperature
        payments = [reward(taken, samples, batch.tokens) for reward in self.word_rewards]
        # A GPU is still busy with the step's forward pass while the host works out the rewards.
        rewards, advantages = (to_device(it, logits.device) for it in self._advantages(batch, rollouts))
        advantages = advantages * td_share(taken.remaining, self.recipe.discount, settings.td_lambda)
        terms: Terms = {}
        for earned, own in payments:
            advantages = advantages + earned
            terms |= own
        loss = policy_gradient_loss(logits, taken.word, advantages) * group.weight(taken.word)
        terms["loss_rl"] = Loss(loss, settings.rl_weight)
        length = rewards.new_full((), len(taken.word) / len(rewards))
        by_sample = {"reward": Loss(rewards.mean(), 0), "sample_tokens": Loss(length, 0)}
        return terms | scaled(by_sample, group.weight(rewards))

    def _advantages(self, batch: Batch, rollouts: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's reward [samples], and how far each of their words' rewards [N] is above its baseline."""
        rows = list(range(len(batch.items)))
        sampled = [row for row in rows for _ in range(self.settings.samples)]
        owners = (sampled + rows)[: len(rollouts)]
        items, fields = [batch.items[it] for it in owners], [batch.fields[it] for it in owners]
        scores, by_sentence = self.reward(items, rollouts, fields)
        rewards = scores[: len(sampled)].view(len(rows), -1)
        match self.recipe.baseline:
            case "greedy":
                advantages = rewards - scores[len(sampled) :].unsqueeze(1)
            case "other samples":
                scale = advantage_scale(rewards)
                advantages = against_the_others(rewards) / scale
                by_sentence = by_sentence / scale.repeat_interleave(self.settings.samples, dim=0)
            case "zero":
                advantages = rewards
            case None:
                advantages, by_sentence = torch.zeros_like(rewards), torch.zeros_like(by_sentence)
        by_token = advantages.view(-1, 1) + by_sentence[: len(sampled)]
        return rewards.flatten(), by_token[rollouts[: len(sampled), 1:] != self.engine.special.pad]


def policy_gradient_loss(logits: Tensor, words: Tensor, advantages: Tensor) -> Tensor:
    """Eq. 13. logits [N, V] at each sampled word [N], and what choosing it earned [N]."""
    return (advantages.detach() * F.cross_entropy(logits, words, reduction="none")).mean()


def kl_loss(logits: Tensor, untuned_log_probs: Tensor) -> Tensor:
    """KL(policy || untuned) at each word, over the whole vocabulary. Both are [N, V]."""
    return F.kl_div(untuned_log_probs, logits.log_softmax(1), reduction="batchmean", log_target=True)


def _weighted(terms: Terms, weight: float) -> Terms:
    return {name: Loss(term.value, term.weight * weight) for name, term in terms.items()}
