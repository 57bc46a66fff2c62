"""Let the policy write, and turn what its words earn into L_RL, L_AP and L_SP. Equations are the CRL paper's."""

import torch
from torch import Tensor

from paracap.core.settings.schema import TrainSettings
from paracap.policies.base import Tensors, take_rows
from paracap.training import losses
from paracap.training.batches import Batch
from paracap.training.curiosity import Surprise
from paracap.training.engines import Engine
from paracap.training.hardware import send
from paracap.training.process_group import Team
from paracap.training.recipes import recipe_of
from paracap.training.rewards import TextReward, against_the_others, curiosity_reward, td_share
from paracap.training.sampling import Chance, filter_every_step
from paracap.training.transitions import Transitions


class Reinforcement:
    def __init__(self, engine: Engine, settings: TrainSettings, reward: TextReward, team: Team) -> None:
        self.engine = engine
        self.settings = settings
        self.reward = reward
        self.team = team
        self.recipe = recipe_of(settings)
        self.repeat_penalty = settings.repeat_penalty if self.recipe.repeat_penalty else 0.0

    @torch.no_grad()
    def explore(self, batch: Batch) -> Tensor:
        """Each photo's samples, and after them each photo's greedy paragraph if that is the baseline.

        Dropout is off, so that the paragraphs being judged are ones that the shipped model would write.
        """
        policy, settings, photos = self.engine.policy, self.settings, torch.arange(len(batch.photos))
        rows = photos.repeat_interleave(settings.samples)
        chance = Chance(batch.draws.flatten(0, 1), torch.full((len(rows), 1), settings.temperature))
        if self.recipe.baseline == "greedy":
            rows = torch.cat([rows, photos])
            chance = Chance(*map(torch.cat, zip(chance, Chance.greedy(len(photos), settings.max_tokens), strict=True)))
        was_training, rows = policy.training, send(rows, self.engine.hardware.device)
        memory, state = (take_rows(tensors, rows) for tensors in policy.eval().start(*batch.regions))
        written = self.engine.write(memory, state, chance, self.repeat_penalty)
        policy.train(was_training)
        return written

    def terms(self, photos: list[int], written: Tensor, taken: Transitions, surprise: Surprise | None) -> Tensors:
        """`taken` holds the samples among `written`."""
        settings, team = self.settings, self.team
        logits = self.engine.policy.logits(taken.before)
        if self.recipe.baseline == "greedy":
            # Samples mostly lose to the greedy paragraph, so the filters and temperature must be the sampler's.
            # Otherwise the cheapest way down is to move probability to words that are never drawn.
            samples = written[: len(photos) * settings.samples]
            logits = filter_every_step(logits.float().clone(), samples, self.repeat_penalty) / settings.temperature
        # A card is still busy with the step's forward pass while the host works out the rewards.
        rewards, leads = (send(it.flatten(), logits.device) for it in self._judge(photos, written))
        advantages = leads[taken.paragraph] * td_share(taken.to_come, self.recipe.discount, settings.td_lambda)
        by_word: Tensors = {}
        if surprise:
            # A word's curiosity is the error at the state that it led to. Eq. 13 prints the state before it, which
            # the word did not cause.
            if self.recipe.raw_curiosity:
                # Eq. 8 sums over phi's units. That is hundreds of times the text's reward, and nothing is learned.
                intrinsic = surprise.error / self.engine.policy.settings.width
            else:
                intrinsic = curiosity_reward(surprise.error, team)
            advantages = advantages + settings.curiosity_weight * intrinsic
            by_word["loss_ap"] = losses.action_loss(surprise.action_logits, taken.word)
            by_word["loss_sp"] = losses.state_loss(surprise.error)
            by_word["action_accuracy"] = (surprise.action_logits.max(1).indices == taken.word).float().mean()
        by_word["loss_rl"] = losses.reinforcement_loss(logits, taken.word, advantages)
        by_sample = {"reward": rewards.mean(), "sample_tokens": rewards.new_full((), len(taken.word) / len(rewards))}
        return _scaled(by_word, team.weight(taken.word)) | _scaled(by_sample, team.weight(rewards))

    def _judge(self, photos: list[int], written: Tensor) -> tuple[Tensor, Tensor]:
        """Each sample's reward, and how far that is above its baseline: both [photos, samples]."""
        sampled = [photo for photo in photos for _ in range(self.settings.samples)]
        scores = self.reward((sampled + photos)[: len(written)], written)
        rewards = scores[: len(sampled)].view(len(photos), -1)
        match self.recipe.baseline:
            case "greedy":
                return rewards, rewards - scores[len(sampled) :].unsqueeze(1)
            case "other samples":
                return rewards, against_the_others(rewards)
            case "zero":
                return rewards, rewards
            case None:
                return rewards, torch.zeros_like(rewards)


def _scaled(figures: Tensors, weight: Tensor | float) -> Tensors:
    return {name: figure * weight for name, figure in figures.items()}
