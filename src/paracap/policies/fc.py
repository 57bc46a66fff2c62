"""One LSTM on the pooled ("fc") features. Trained with cross-entropy, this is the papers' Image-Flat."""

import torch
from torch import Tensor, nn

from paracap.policies.base import PolicyConfig, Tensors
from paracap.policies.recurrent import RecurrentPolicy
from paracap.policies.region import uniform_attention


class Flat(RecurrentPolicy):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        self.state_gates = nn.Linear(self.settings.width, 4 * self.settings.width, bias=False)

    def init_state(self, encoded: Tensors) -> tuple[Tensors, Tensors]:
        memory = {"mask": encoded["mask"], "gates": self.photo_gates(encoded["photo"])}
        return memory, {name: torch.zeros_like(encoded["pooled"]) for name in ("hidden", "cell")}

    def recur(self, word: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        hidden, cell = self.lstm(self.state_gates(state["hidden"]) + memory["gates"] + word, state["cell"])
        return hidden, {"hidden": hidden, "cell": cell}, uniform_attention(memory["mask"])
