"""Up-Down (Anderson et al., 2018), the CRL paper's policy: one LSTM chooses where to look, another chooses the word."""

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Shape, Tensors, View
from paracap.policies.layers import Attention
from paracap.policies.recurrent import Recurrent


class UpDown(Recurrent):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = settings.width
        self.state_width = 2 * width
        self.visual_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.language_gates = nn.Linear(3 * width, 4 * width)
        self.attention = Attention(width, settings.attention_width)

    def remember(self, view: View) -> tuple[Tensors, Tensors]:
        memory = self.attention.remember(view) | {"gates": self.photo_gates(view.photo)}
        names = ("visual", "visual_cell", "language", "language_cell")
        return memory, {name: torch.zeros_like(view.mean) for name in names}

    def recur(self, word_gates: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        # Eq. 1
        recurrent = self.visual_gates(torch.cat([state["language"], state["visual"]], dim=1))
        visual, visual_cell = self.lstm(recurrent + memory["gates"] + word_gates, state["visual_cell"])
        # Eq. 2
        attended, attention = self.attention(visual, memory)
        # Eq. 3
        gates = self.language_gates(torch.cat([attended, visual, state["language"]], dim=1))
        language, language_cell = self.lstm(gates, state["language_cell"])
        state = {"visual": visual, "visual_cell": visual_cell, "language": language, "language_cell": language_cell}
        return torch.cat([visual, language], dim=1), state, attention
