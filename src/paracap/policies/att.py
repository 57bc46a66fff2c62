"""One LSTM with attention (Xu et al., 2015): its last state chooses where to look, and what it sees joins the word."""

import torch
from torch import Tensor, nn

from paracap.policies.base import PolicyConfig, Tensors
from paracap.policies.recurrent import Attention, RecurrentPolicy


class Attend(RecurrentPolicy):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        width = self.settings.width
        self.state_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.attention = Attention(width, self.settings.attention_width)

    def init_state(self, encoded: Tensors) -> tuple[Tensors, Tensors]:
        memory = self.attention.init_memory(encoded) | {"gates": self.photo_gates(encoded["photo"])}
        return memory, {name: torch.zeros_like(encoded["pooled"]) for name in ("hidden", "cell")}

    def recur(self, word: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        attended, attention = self.attention(state["hidden"], memory)
        recurrent = self.state_gates(torch.cat([attended, state["hidden"]], dim=1))
        hidden, cell = self.lstm(recurrent + memory["gates"] + word, state["cell"])
        return hidden, {"hidden": hidden, "cell": cell}, attention
