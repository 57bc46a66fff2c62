"""What a policy is trained on, and the batches that are drawn from it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from paracap.data.dataset import Photo
from paracap.data.records import Split
from paracap.models.policy import Shape, as_tensors
from paracap.runtime.encoder import Regions
from paracap.text.vocabulary import END, PAD, START, Vocabulary


@dataclass(frozen=True)
class Corpus:
    photos: Sequence[Photo]
    regions: Regions  # A row for each photo. Usually memory-mapped.
    bank: NDArray[np.float32]  # A row for each training paragraph.
    vocabulary: Vocabulary

    @property
    def shape(self) -> Shape:
        return Shape(len(self.vocabulary), self.regions.vectors.shape[2], self.bank.shape[1])

    def rows(self, split: Split) -> list[int]:
        return [row for row, photo in enumerate(self.photos) if photo.split == split]

    def references(self, split: Split) -> list[tuple[str, ...]]:
        return [self.photos[row].texts for row in self.rows(split)]


class Batch(NamedTuple):
    photos: list[int]  # Each paragraph's photo, counted within the training split.
    regions: tuple[Tensor, Tensor, Tensor]
    tokens: Tensor  # [B, T]: the start token, the words, the end token, padding.
    teb: Tensor  # [B, teb_width]: the true paragraph vectors.


class Batches:
    """Each training paragraph once an epoch, in an order that only the seed and the epoch decide."""

    def __init__(self, corpus: Corpus, size: int, max_tokens: int, device: torch.device) -> None:
        self.corpus = corpus
        self.size = size
        self.device = device
        self.rows = corpus.rows("train")
        # A text that is cut loses its end token, so that the policy is not taught to stop in mid-sentence.
        self.paragraphs = [
            (photo, [START, *corpus.vocabulary.encode(text), END][: max_tokens + 1])
            for photo, texts in enumerate(corpus.references("train"))
            for text in texts
        ]
        self.cut = sum(tokens[-1] != END for _, tokens in self.paragraphs)

    def __len__(self) -> int:
        return -(-len(self.paragraphs) // self.size)

    def shuffled(self, seed: int, epoch: int) -> Iterator[Batch]:
        order = np.random.default_rng([seed, epoch]).permutation(len(self.paragraphs))
        for start in range(0, len(order), self.size):
            chosen = order[start : start + self.size]
            photos = [self.paragraphs[index][0] for index in chosen]
            tokens = [torch.tensor(self.paragraphs[index][1]) for index in chosen]
            yield Batch(
                photos,
                as_tensors(self.corpus.regions.take([self.rows[photo] for photo in photos]), self.device),
                pad_sequence(tokens, batch_first=True, padding_value=PAD).to(self.device),
                torch.tensor(self.corpus.bank[chosen], device=self.device),
            )
