"""What a policy is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paracap.core.items import Item, Split
from paracap.core.settings.schema import ModelSettings
from paracap.data.dataset import training_texts
from paracap.encoders.store import Store
from paracap.inference.encoder import Regions
from paracap.policies.base import Shape
from paracap.policies.language_model import Base
from paracap.text.subwords import SubwordTokenizer
from paracap.text.vocabulary import Vocabulary

STUDY_ROWS = 64


@dataclass(frozen=True)
class Corpus:
    photos: Sequence[Item]
    regions: Store | Regions  # A row for each photo.
    bank: NDArray[np.float32]  # A row for each training paragraph.
    vocabulary: Vocabulary
    unpaired: Sequence[str] = ()  # Training texts that have no photo.

    @property
    def shape(self) -> Shape:
        pieces = self.vocabulary.base_ids if isinstance(self.vocabulary, SubwordTokenizer) else ()
        return Shape(len(self.vocabulary), self.regions.vectors.shape[2], self.bank.shape[1], pieces)

    def in_tokens_of(self, model: ModelSettings) -> Self:
        """A pretrained policy writes its base's pieces, and not the split's words."""
        if model.policy != "pretrained":
            return self
        base, texts = Base.find(model.base), [*training_texts(self.photos), *self.unpaired]
        return replace(self, vocabulary=SubwordTokenizer.of_texts(base.name, base.tokenizer(), texts))

    def training_regions(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Vectors and masks, as `Policy.study` takes them."""
        rows = self.rows("train")
        for start in range(0, len(rows), STUDY_ROWS):
            regions = self.regions.take(rows[start : start + STUDY_ROWS])
            yield torch.tensor(regions.vectors), torch.tensor(regions.mask)

    def rows(self, split: Split) -> list[int]:
        return [row for row, item in enumerate(self.photos) if item.split == split]

    def photos_of(self, split: Split) -> list[Item]:
        return [self.photos[row] for row in self.rows(split)]

    def references(self, split: Split) -> list[tuple[str, ...]]:
        return [item.references for item in self.photos_of(split)]
