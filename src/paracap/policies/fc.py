"""One LSTM that sees the photo only as a whole. Under `xe` this is the papers' Image-Flat."""

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Shape, Tensors, View
from paracap.policies.recurrent import Recurrent


class Flat(Recurrent):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.state_width = settings.width
        self.state_gates = nn.Linear(settings.width, 4 * settings.width, bias=False)

    def remember(self, view: View) -> tuple[Tensors, Tensors]:
        memory = {"mask": view.mask, "gates": self.photo_gates(view.photo)}
        return memory, {name: torch.zeros_like(view.mean) for name in ("hidden", "cell")}

    def recur(self, word_gates: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        hidden, cell = self.lstm(self.state_gates(state["hidden"]) + memory["gates"] + word_gates, state["cell"])
        evenly = memory["mask"] / memory["mask"].sum(1, keepdim=True)
        return hidden, {"hidden": hidden, "cell": cell}, evenly
