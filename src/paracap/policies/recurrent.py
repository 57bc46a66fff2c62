"""What the LSTM policies share. Each says only what one step does.

The first LSTM reads a concatenation of the last state, the photo and the word (Eq. 1); TEB' joins them. A linear layer
over a concatenation is a sum of linear layers, so the photo's part is computed once a photo and the words' part once
a paragraph. Only what depends on the last step stays in the loop.
"""

from abc import abstractmethod

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Policy, Shape, Tensors, take_rows
from paracap.policies.layers import LstmCell
from paracap.text.vocabulary import PAD


class Recurrent(Policy):
    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__(settings, shape)
        self.photo_gates = nn.Linear(self.photo_width, 4 * settings.width)
        self.word_gates = nn.Linear(settings.width, 4 * settings.width, bias=False)
        self.lstm = LstmCell()

    @abstractmethod
    def recur(self, word_gates: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """As `advance`, given the word's part of the first LSTM's gates [B, 4H]."""

    def advance(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        return self.recur(self._read(token), memory, state)

    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        return (self._unroll_unpadded if tokens.is_cpu else self._unroll_whole)(tokens, memory, state)

    def _read(self, tokens: Tensor) -> Tensor:
        return self.word_gates(self.dropout(self.embed(tokens)))

    def _unroll_whole(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        """A card has room to spare for padding, and would stand idle while the host looked for it."""
        states = []
        for word_gates in self._read(tokens.T):
            hidden, state, _ = self.recur(word_gates, memory, state)
            states.append(hidden)
        return torch.stack(states, dim=1)

    def _unroll_unpadded(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        """With the longest rows first, those still running are a prefix of the batch, and padding costs nothing."""
        rows, steps = tokens.shape
        order = (tokens != PAD).sum(1).argsort(descending=True, stable=True)
        step, rank = torch.nonzero(tokens[order].T != PAD, as_tuple=True)
        cells = order[rank] * steps + step
        memory, state, running = take_rows(memory, order), take_rows(state, order), rows
        states = []
        for word_gates in self._read(tokens.flatten()[cells]).split(step.bincount().tolist()):
            if len(word_gates) < running:
                running = len(word_gates)
                memory, state = take_rows(memory, slice(running)), take_rows(state, slice(running))
            hidden, state, _ = self.recur(word_gates, memory, state)
            states.append(hidden)
        # One scatter. PyTorch's pad_packed_sequence would copy the whole gradient once for each length in the batch.
        padded = hidden.new_zeros(rows * steps, self.state_width).index_copy_(0, cells, torch.cat(states))
        return padded.view(rows, steps, -1)
