"""Up-Down (Anderson et al., 2018), the CRL paper's policy: one LSTM chooses where to look, another chooses the word.

Eq. 1 feeds the first LSTM a concatenation of the last state, the photo and the word; TEB' joins them. A linear layer
over a concatenation is a sum of linear layers, so the photo's part is computed once a photo and the words' part once
a paragraph. Only what depends on the last step stays in the loop.
"""

import torch
from torch import Tensor, nn

from paracap.models.policy import Policy, Shape, Tensors, View, take_rows
from paracap.settings.schema import ModelSettings
from paracap.text.vocabulary import PAD


class UpDown(Policy):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        width = settings.width
        self.state_width = 2 * width
        self.photo_gates = nn.Linear(width + shape.teb_width, 4 * width)
        self.word_gates = nn.Linear(width, 4 * width, bias=False)
        self.visual_gates = nn.Linear(2 * width, 4 * width, bias=False)
        self.language_gates = nn.Linear(3 * width, 4 * width)
        self.attention_keys = nn.Linear(width, width // 2)
        self.attention_query = nn.Linear(width, width // 2, bias=False)
        self.attention_score = nn.Linear(width // 2, 1, bias=False)

    def remember(self, view: View) -> tuple[Tensors, Tensors]:
        memory = {
            "regions": view.regions,
            "keys": self.attention_keys(view.regions),
            "mask": view.mask,
            "gates": self.photo_gates(torch.cat([view.mean, view.teb], dim=1)),
        }
        names = ("visual", "visual_cell", "language", "language_cell")
        return memory, {name: torch.zeros_like(view.mean) for name in names}

    def advance(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        return self._recur(self._read(token), memory, state)

    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        # With the longest rows first, those still running are a prefix of the batch, and padding costs nothing.
        order = (tokens != PAD).sum(1).argsort(descending=True, stable=True)
        running = tokens[order] != PAD
        step, rank = torch.nonzero(running.T, as_tuple=True)
        memory, state = take_rows(memory, order), take_rows(state, order)
        states = []
        for word_gates in self._read(tokens[order[rank], step]).split(step.bincount().tolist()):
            if len(word_gates) < len(state["visual"]):
                prefix = slice(len(word_gates))
                memory, state = take_rows(memory, prefix), take_rows(state, prefix)
            hidden, state, _ = self._recur(word_gates, memory, state)
            states.append(hidden)
        # One scatter. PyTorch's pad_packed_sequence would copy the whole gradient once for each length in the batch.
        return hidden.new_zeros(*tokens.shape, self.state_width).index_put((order[rank], step), torch.cat(states))

    def _read(self, tokens: Tensor) -> Tensor:
        return self.word_gates(self.dropout(self.embed(tokens)))

    def _recur(self, word_gates: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        # Eq. 1
        recurrent = self.visual_gates(torch.cat([state["language"], state["visual"]], dim=1))
        visual, visual_cell = _lstm(recurrent + memory["gates"] + word_gates, state["visual_cell"])
        # Eq. 2
        scores = self.attention_score(torch.tanh(memory["keys"] + self.attention_query(visual).unsqueeze(1)))
        attention = scores.squeeze(2).masked_fill(~memory["mask"], -torch.inf).softmax(1)
        attended = torch.bmm(attention.unsqueeze(1), memory["regions"]).squeeze(1)
        # Eq. 3
        gates = self.language_gates(torch.cat([attended, visual, state["language"]], dim=1))
        language, language_cell = _lstm(gates, state["language_cell"])
        state = {"visual": visual, "visual_cell": visual_cell, "language": language, "language_cell": language_cell}
        return torch.cat([visual, language], dim=1), state, attention


def _lstm(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """gates [B, 4H], cell [B, H] -> hidden and cell, each [B, H]."""
    keep, write, show, content = gates.chunk(4, dim=1)
    cell = keep.sigmoid() * cell + write.sigmoid() * content.tanh()
    return show.sigmoid() * cell.tanh(), cell
