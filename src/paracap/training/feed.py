"""Bring photos' regions to the device that trains."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from paracap.inference.streams import read_ahead
from paracap.training.corpus import Corpus
from paracap.training.hardware import send

Photos = tuple[Tensor, Tensor, Tensor]  # As `Policy.look` takes them.

# Of a card's free memory. The rest is for the model.
RESIDENT_SHARE = 0.5
UPLOAD_ROWS = 256


class Feed:
    """From a copy on the card if they fit there. Otherwise from the store, read one batch ahead."""

    def __init__(self, corpus: Corpus, device: torch.device) -> None:
        self.store = corpus.regions
        self.device = device
        self.resident: list[Tensor] | None = None
        photo_bytes = sum(array.nbytes for array in self.store.take([0]))
        if device.type == "cuda" and len(corpus.photos) * photo_bytes < RESIDENT_SHARE * torch.cuda.mem_get_info()[0]:
            self.resident = self._upload(len(corpus.photos))

    def __call__(self, batches: Iterable[Sequence[int]]) -> Iterator[Photos]:
        """For each list of the store's rows."""
        parts = self._streamed(batches) if self.resident is None else self._picked(self.resident, batches)
        return ((vectors.float(), boxes, mask) for vectors, boxes, mask in parts)

    def _picked(self, resident: list[Tensor], batches: Iterable[Sequence[int]]) -> Iterator[list[Tensor]]:
        for rows in batches:
            index = send(torch.tensor(rows), self.device)
            yield [whole.index_select(0, index) for whole in resident]

    def _streamed(self, batches: Iterable[Sequence[int]]) -> Iterator[list[Tensor]]:
        for regions in read_ahead(self.store.take, batches, ahead=1):
            yield [send(array, self.device) for array in regions]

    def _upload(self, photos: int) -> list[Tensor]:
        starts = range(0, photos, UPLOAD_ROWS)
        batches = self._streamed(list(range(start, min(start + UPLOAD_ROWS, photos))) for start in starts)
        resident: list[Tensor] = []
        for start, parts in zip(starts, batches, strict=True):
            resident = resident or [part.new_empty(photos, *part.shape[1:]) for part in parts]
            for whole, part in zip(resident, parts, strict=True):
                whole[start : start + len(part)] = part
        return resident
