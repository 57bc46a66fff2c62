"""Up-Down (Anderson et al., 2018), the CRL paper's policy: one LSTM chooses where to look, another chooses the word."""

import torch
from torch import Tensor, nn

from paracap.policies.base import PolicyConfig, Tensors
from paracap.policies.recurrent import Attention, RecurrentPolicy


class UpDown(RecurrentPolicy):
    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        width = self.settings.width
        self.state_width = 2 * width
        self.visual_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.language_gates = nn.Linear(3 * width, 4 * width)
        self.attention = Attention(width, self.settings.attention_width)

    def init_state(self, encoded: Tensors) -> tuple[Tensors, Tensors]:
        memory = self.attention.init_memory(encoded) | {"gates": self.photo_gates(encoded["photo"])}
        names = ("visual", "visual_cell", "language", "language_cell")
        return memory, {name: torch.zeros_like(encoded["pooled"]) for name in names}

    def recur(self, word: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        # Eq. 1
        recurrent = self.visual_gates(torch.cat([state["language"], state["visual"]], dim=1))
        visual, visual_cell = self.lstm(recurrent + memory["gates"] + word, state["visual_cell"])
        # Eq. 2
        attended, attention = self.attention(visual, memory)
        # Eq. 3
        gates = self.language_gates(torch.cat([attended, visual, state["language"]], dim=1))
        language, language_cell = self.lstm(gates, state["language_cell"])
        state = {"visual": visual, "visual_cell": visual_cell, "language": language, "language_cell": language_cell}
        return torch.cat([visual, language], dim=1), state, attention
