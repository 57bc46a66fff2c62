"""One loss for every objective: the CRL paper's Eq. 15, plus TEB. `recipes` says which terms each one has.

L = w L_RL + alpha L_AP + beta L_SP + eta L_XE + L_TEB
"""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from paracap.core.settings.schema import TrainSettings
from paracap.policies.base import Tensors, take_rows
from paracap.text.vocabulary import PAD
from paracap.training import losses
from paracap.training.batches import Batch
from paracap.training.curiosity import Curiosity
from paracap.training.engines import Engine
from paracap.training.hardware import send
from paracap.training.process_group import ALONE, Team
from paracap.training.recipes import Phase, recipe_of
from paracap.training.reinforcement import Reinforcement
from paracap.training.rewards import TextReward
from paracap.training.transitions import transitions


class Objective(nn.Module):
    def __init__(self, engine: Engine, settings: TrainSettings, reward: TextReward, team: Team = ALONE) -> None:
        super().__init__()
        self.policy = policy = engine.policy
        self.engine = engine
        self.settings = settings
        self.team = team
        self.reinforcement = Reinforcement(engine, settings, reward, team)
        self.curiosity = None
        if recipe_of(settings).curiosity:
            self.curiosity = Curiosity(policy.state_width, policy.settings.width, policy.shape.vocabulary)

    def forward(self, batch: Batch, phase: Phase, written: Tensor | None = None) -> Tensors:
        """The loss to minimise, under "loss", beside its terms and the other figures worth a curve.

        `written` takes the place of what `Reinforcement.explore` would give.
        """
        with self.engine.running(self):
            if not phase.reinforces:
                written = batch.tokens[:0]
            terms = self._terms(batch, phase, self.reinforcement.explore(batch) if written is None else written)
        settings = self.settings
        weights = {
            "loss_rl": settings.rl_weight,
            "loss_ap": settings.action_weight,
            "loss_sp": settings.state_weight,
            "loss_xe": phase.eta,
            "loss_teb": 1.0,
        }
        loss = torch.stack([weight * terms[name] for name, weight in weights.items() if name in terms]).sum()
        return {"loss": loss, **terms}

    def _terms(self, batch: Batch, phase: Phase, written: Tensor) -> Tensors:
        policy = self.policy
        references = batch.tokens if phase.imitates else batch.tokens[:0]
        samples = written[: len(batch.photos) * self.settings.samples]

        # Samples are drawn without gradients, then read by teacher forcing in one pass with the references.
        view = policy.look(*batch.regions)
        rows = torch.cat([torch.arange(len(references)), torch.arange(len(samples)) // self.settings.samples])
        memory, state = (take_rows(it, send(rows, view.mask.device)) for it in policy.remember(view))
        tokens = pad_sequence([*references, *samples], batch_first=True, padding_value=PAD)
        of_references, of_samples = self.engine.read(tokens, memory, state).split([len(references), len(samples)])

        terms: Tensors = {}
        if view.teb is not None:
            terms["loss_teb"] = losses.teb_loss(view.teb, batch.teb) * self.team.weight(batch.teb)
        if phase.imitates:
            given = transitions(references, of_references)
            terms["loss_xe"] = losses.imitation_loss(policy.logits(given.before), given.word) * batch.word_weight
        if phase.reinforces:
            taken = transitions(samples, of_samples)
            surprise = self.curiosity(taken.before, taken.word, taken.after) if self.curiosity else None
            terms |= self.reinforcement.terms(batch.photos, written, taken, surprise)
        return terms
