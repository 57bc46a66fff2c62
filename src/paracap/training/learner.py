"""One step of gradient descent. Nothing here waits for a card."""

import torch

from paracap.policies.base import Tensors
from paracap.training.batches import Batch
from paracap.training.objective import Objective
from paracap.training.recipes import Phase, recipe_of

MAX_GRADIENT_NORM = 1.0


class Learner:
    def __init__(self, objective: Objective) -> None:
        hardware, recipe = objective.engine.hardware, recipe_of(objective.settings)
        self.objective = objective.to(hardware.device)
        self.shared = objective.team.sharing_gradients(objective, recipe.curiosity and recipe.imitation == "warm-up")
        self.optimiser = torch.optim.Adam(objective.parameters(), fused=True)
        # Small gradients vanish in fp16 unless the loss is scaled up.
        self.scaler = torch.GradScaler(hardware.device.type, enabled=hardware.dtype == torch.float16)

    def step(self, batch: Batch, phase: Phase) -> Tensors:
        """Returns the objective's figures."""
        figures = self.find_gradients(batch, phase)
        self.descend(phase)
        return figures

    def find_gradients(self, batch: Batch, phase: Phase) -> Tensors:
        # Samples are drawn without dropout, and mostly lose to the greedy paragraph. Read with dropout, they would
        # teach the policy that the cheapest way to make them unlikely is to come apart under it.
        self.objective.train(phase.imitates)
        self.optimiser.zero_grad()
        terms = self.shared(batch, phase)
        self.scaler.scale(terms["loss"]).backward()
        self.scaler.unscale_(self.optimiser)
        return {name: value.detach() for name, value in terms.items()}

    def descend(self, phase: Phase) -> None:
        # Each network by itself, or a large gradient in the curiosity module would shrink the policy's.
        for network in self.objective.children():
            torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        self.optimiser.param_groups[0]["lr"] = phase.learning_rate
        self.scaler.step(self.optimiser)
        self.scaler.update()
