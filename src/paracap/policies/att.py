"""One LSTM with attention (Xu et al., 2015): its last state chooses where to look, and what it sees joins the word."""

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Shape, Tensors, View
from paracap.policies.layers import Attention
from paracap.policies.recurrent import Recurrent


class Attend(Recurrent):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = self.state_width = settings.width
        self.state_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.attention = Attention(width, settings.attention_width)

    def remember(self, view: View) -> tuple[Tensors, Tensors]:
        memory = self.attention.remember(view) | {"gates": self.photo_gates(view.photo)}
        return memory, {name: torch.zeros_like(view.mean) for name in ("hidden", "cell")}

    def recur(self, word_gates: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        attended, attention = self.attention(state["hidden"], memory)
        recurrent = self.state_gates(torch.cat([attended, state["hidden"]], dim=1))
        hidden, cell = self.lstm(recurrent + memory["gates"] + word_gates, state["cell"])
        return hidden, {"hidden": hidden, "cell": cell}, attention
