"""A GRU with attention. Put this file beside params.yaml, and set model.policy to my_policy:AttentiveGru."""

import torch
from torch import nn

import paracap


class AttentiveGru(paracap.RecurrentPolicy):
    def __init__(self, config):
        super().__init__(config)
        width = self.settings.width
        self.attention = paracap.Attention(width)
        self.gru = nn.GRUCell(5 * width, width)

    def init_state(self, encoded):
        """Memory is fixed for a photo, and state changes with each word. Every tensor has a row for each photo."""
        memory = self.attention.init_memory(encoded) | {"photo": self.photo_gates(encoded["photo"])}
        return memory, {"hidden": torch.zeros_like(encoded["pooled"])}

    def recur(self, word, memory, state):
        """word [B, 4 * width] -> the output [B, width], the next state, and the attention [B, regions]."""
        seen, weights = self.attention(state["hidden"], memory)
        hidden = self.gru(torch.cat([word + memory["photo"], seen], dim=1), state["hidden"])
        return hidden, {"hidden": hidden}, weights
