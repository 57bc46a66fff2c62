"""What a policy is trained on, and how its inputs reach the device."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from paracap.core.items import Item, Split, in_split
from paracap.core.settings.schema import ModelSettings
from paracap.data.dataset import training_texts
from paracap.encoders.store import Store
from paracap.inference.encoder import Regions
from paracap.inference.streams import batched, read_ahead
from paracap.metrics.base import NO_MODELS, Models
from paracap.policies.base import Policy, PolicyConfig, Tensors, take_rows, widen_floats
from paracap.policies.storage import new_policy, policy_class
from paracap.text.vocabulary import Vocabulary
from paracap.training.hardware import to_device

RESIDENT_SHARE = 0.5  # Of a GPU's free memory. The rest is for the model.
UPLOAD_ROWS = 256


@dataclass(frozen=True)
class Corpus:
    items: Sequence[Item]
    regions: Store | Regions  # A row for each item.
    bank: NDArray[np.float32]  # The Doc2Vec vector of each training paragraph.
    vocabulary: Vocabulary  # The split's. A policy may have another tokenizer.
    unpaired: Sequence[str] = ()  # Training texts that have no photo.
    photo_folder: Path = Path()  # For a metric that looks at the photos.
    models: Models = NO_MODELS

    def new_policy(self, settings: ModelSettings) -> Policy:
        texts = [*training_texts(self.items), *self.unpaired]
        tokenizer = policy_class(settings).make_tokenizer(settings, self.vocabulary, texts)
        vector_width = self.regions.take([0]).vectors.shape[2]
        return new_policy(PolicyConfig(settings, tokenizer, vector_width, self.bank.shape[1]))

    def rows(self, split: Split) -> list[int]:
        return [row for row, item in enumerate(self.items) if item.split == split]

    def references(self, split: Split) -> list[tuple[str, ...]]:
        return [item.references for item in in_split(self.items, split)]


class InputLoader:
    """A policy's named inputs: from a copy on the GPU if they fit there, and else from the store, one batch ahead."""

    def __init__(self, corpus: Corpus, device: torch.device) -> None:
        self.store = corpus.regions
        self.device = device
        self.resident: Tensors = {}
        size = len(corpus.items) * sum(array.nbytes for array in self.store.take([0]))
        if device.type == "cuda" and size < RESIDENT_SHARE * torch.cuda.mem_get_info()[0]:
            for number, part in enumerate(self._stream(batched(range(len(corpus.items)), UPLOAD_ROWS))):
                for name, it in part.items():
                    if name not in self.resident:
                        self.resident[name] = it.new_empty(len(corpus.items), *it.shape[1:])
                    self.resident[name][number * UPLOAD_ROWS :][: len(it)] = it

    def __call__(self, batches: Iterable[Sequence[int]]) -> Iterator[Tensors]:
        """For each list of the corpus's rows."""
        picked = (take_rows(self.resident, to_device(torch.tensor(rows), self.device)) for rows in batches)
        return map(widen_floats, picked if self.resident else self._stream(batches))

    def _stream(self, batches: Iterable[Sequence[int]]) -> Iterator[Tensors]:
        for regions in read_ahead(self.store.take, batches, ahead=1):
            yield {name: to_device(array, self.device) for name, array in regions.named().items()}
