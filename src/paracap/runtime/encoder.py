"""Pixels to vectors. The features stage and captioning run this same graph."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from paracap.images import ImageSource, read_pixels
from paracap.runtime.manifest import EncoderInfo, Preprocessing
from paracap.runtime.sessions import open_session

Pixels = NDArray[np.uint8]

BATCH_SIZE = 8


class Regions(NamedTuple):
    """What an encoder sees in a batch of photos. A grid's cells are regions too."""

    vectors: NDArray[np.float16]  # [photos, regions, width]
    boxes: NDArray[np.float32]  # [photos, regions, 4]: left, top, right and bottom, from 0 to 1
    mask: NDArray[np.bool_]  # [photos, regions]: False where a photo has fewer regions than the batch

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(parts) for parts in zip(*batches, strict=True)))

    def named(self) -> dict[str, NDArray[Any]]:
        return self._asdict()

    def take(self, rows: slice | Sequence[int]) -> Self:
        return type(self)(self.vectors[rows], self.boxes[rows], self.mask[rows])


class Encoder:
    def __init__(self, graph: Path, info: EncoderInfo) -> None:
        self.graph = graph
        self.info = info

    def read(self, image: ImageSource) -> Pixels:
        return read_pixels(image, self.info.preprocessing.size)

    def encode(self, photos: Sequence[Pixels]) -> Regions:
        batches = []
        for start in range(0, len(photos), BATCH_SIZE):
            pixels = standardise(photos[start : start + BATCH_SIZE], self.info.preprocessing)
            vectors, boxes, mask = self._session.run(None, {"pixels": pixels})
            # Rounded here and not in the store, so that a policy reads the same numbers in training and in use.
            batches.append(Regions(vectors.astype(np.float16), boxes, mask))
        return Regions.join(batches)

    @cached_property
    def _session(self) -> Any:
        return open_session(self.graph)


def standardise(photos: Sequence[Pixels], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """[photos, 3, size, size], as an encoder's graph takes them."""
    mean, std = (np.array(values, dtype=np.float32) for values in (preprocessing.mean, preprocessing.std))
    pixels = (np.stack(photos).astype(np.float32) / 255 - mean) / std
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2))
