"""The parts of a recurrent policy, in their plain form."""

import torch
from torch import Tensor, nn

from paracap.policies.base import Tensors, View


class LstmCell(nn.Module):
    """An LSTM without its weights, so that a policy can work out each part of the gates when it is cheapest to."""

    def forward(self, gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """gates [B, 4H] in `nn.LSTM`'s order, cell [B, H] -> hidden and cell, each [B, H]."""
        write, keep, content, show = gates.chunk(4, dim=1)
        cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
        return show.sigmoid() * cell.tanh(), cell


class Attention(nn.Module):
    """Additive attention over a photo's regions (Eq. 2), of width A."""

    def __init__(self, width: int, attention_width: int | None) -> None:
        super().__init__()
        attention_width = attention_width or width // 2
        self.keys = nn.Linear(width, attention_width)
        self.query = nn.Linear(width, attention_width, bias=False)
        self.score = nn.Linear(attention_width, 1, bias=False)

    def remember(self, view: View) -> Tensors:
        return {"regions": view.regions, "keys": self.keys(view.regions), "mask": view.mask}

    def forward(self, hidden: Tensor, memory: Tensors) -> tuple[Tensor, Tensor]:
        """hidden [B, H] -> what is seen [B, H], and the weights [B, R]."""
        scores = self.score(torch.tanh(memory["keys"] + self.query(hidden).unsqueeze(1))).squeeze(2)
        weights = torch.where(memory["mask"], scores, -torch.inf).softmax(1)
        return torch.bmm(weights.unsqueeze(1), memory["regions"]).squeeze(1), weights
