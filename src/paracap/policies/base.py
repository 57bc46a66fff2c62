"""What every policy shares, and the three things that each must say for itself.

A policy reads a photo's regions through one trainable projection. The TEB head predicts the paragraph's Doc2Vec
vector from that same projection, and the decoder is given the prediction, never the true vector.

Memory is what a photo fixes; state is what each word changes, and may grow. Both are flat dictionaries of
batch-first tensors, so that searches can reorder them and the exporter can name them without knowing the policy.

A policy is plain PyTorch. Built from `nn.Linear` and `policies.layers`, it gets `paracap.training.fast` unasked.
It must not read a tensor's values in Python, or it could be neither exported nor replayed on a GPU.

Shapes: B rows, R regions, D the encoder's width, H the policy's width, T steps, V the vocabulary, S the state's width.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.inference.encoder import Regions
from paracap.text.vocabulary import Vocabulary

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Shape:
    """The sizes that the data decides."""

    vocabulary: int
    vector_width: int
    teb_width: int
    pieces: Sequence[int] = ()  # A pretrained policy's tokens, by its base's ids.


class View(NamedTuple):
    """A batch of photos as a policy sees them."""

    regions: Tensor  # [B, R, H]
    mask: Tensor  # [B, R]
    mean: Tensor  # [B, H]
    teb: Tensor | None  # [B, teb_width]: TEB', the predicted paragraph vector
    # A pretrained policy's, as `Hints` gives them.
    hints: Tensor | None = None
    places: Tensor | None = None

    @property
    def photo(self) -> Tensor:
        """[B, photo_width]: all that a decoder is told about the photo as a whole."""
        return self.mean if self.teb is None else torch.cat([self.mean, self.teb], dim=1)


class Policy(nn.Module, ABC):
    state_width: int
    vocabulary: Vocabulary | None = None  # Its own, if it does not write the split's words.
    replayable = True  # Whether a card should record its time loops.

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        super().__init__()
        self.settings = settings
        self.shape = shape
        width = settings.width
        self.project_vectors = nn.Sequential(nn.LayerNorm(shape.vector_width), nn.Linear(shape.vector_width, width))
        # A convolutional encoder's vectors do not say where they were, and "on the left" needs to know.
        self.project_boxes = nn.Linear(4, width, bias=False)
        self.photo_width, self.teb_head = width, None
        if settings.teb:
            self.photo_width += shape.teb_width
            self.teb_head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, shape.teb_width))
        self.embed = nn.Embedding(shape.vocabulary, width)
        self.dropout = nn.Dropout(settings.dropout)
        # Normalising first is worth several epochs.
        self.output = nn.Sequential(nn.LayerNorm(width), self.dropout, nn.Linear(width, shape.vocabulary))

    def study(self, regions: Iterable[tuple[Tensor, Tensor]], texts: Sequence[Sequence[str]]) -> None:
        """Fit what has a closed form, before training. `regions` gives the texts' photos' vectors and masks."""

    def for_export(self) -> Self:
        """A policy that computes the same, and need not be trainable."""
        return self

    def look(self, vectors: Tensor, boxes: Tensor, mask: Tensor) -> View:
        """vectors [B, R, D], boxes [B, R, 4], mask [B, R]."""
        regions = self.dropout(torch.relu(self.project_vectors(vectors) + self.project_boxes(4 * boxes - 2)))
        weights = mask.unsqueeze(2).to(regions.dtype)
        mean = (regions * weights).sum(1) / weights.sum(1)
        return View(regions, mask, mean, self.teb_head(mean) if self.teb_head else None)

    def start(self, vectors: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensors, Tensors]:
        """The memory of these photos, and the state before any word."""
        return self.remember(self.look(vectors, boxes, mask))

    def step(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """token [B] -> logits [B, V], the next state, attention [B, R]."""
        hidden, state, attention = self.advance(token, memory, state)
        return self.logits(hidden), state, attention

    def logits(self, hidden: Tensor) -> Tensor:
        """[..., S] -> [..., V] (Eq. 3). The last H numbers of a hidden state choose the word."""
        return self.output(hidden[..., -self.settings.width :])

    @abstractmethod
    def remember(self, view: View) -> tuple[Tensors, Tensors]:
        """Memory, holding all that can be computed once a photo, and the first state."""

    @abstractmethod
    def advance(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """token [B] -> the hidden state s_t [B, S], the next state, attention [B, R]."""

    @abstractmethod
    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        """Teacher forcing: tokens [B, T] -> the hidden states [B, T, S] that `advance` would give one by one.

        Rows are padded on the right. What is returned for padding is unspecified.
        """


def take_rows(tensors: Tensors, rows: Tensor | slice) -> Tensors:
    # Indexing with a tensor would do, but its gradient is added up one number at a time.
    return {name: it[rows] if isinstance(rows, slice) else it.index_select(0, rows) for name, it in tensors.items()}


def as_tensors(regions: Regions, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    vectors, boxes, mask = (torch.tensor(array, device=device) for array in regions)
    return vectors.float(), boxes, mask
