"""Find the training texts that suit a photo."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paracap.decoding.backend import Floats
from paracap.runtime.encoder import Regions


class Matcher(NamedTuple):
    """A space in which a photo lies near the texts that could describe it. D is the encoder's width, K the space's."""

    centre: Floats  # [D]
    projection: Floats  # [D, K]
    text_vectors: Floats  # [texts, K]

    def photo_vectors(self, regions: Regions) -> Floats:
        """[photos, K]. One at a time, since a matrix product's rounding depends on its other rows."""
        return unit(np.stack([(photo - self.centre) @ self.projection for photo in pooled(regions)]))


def pooled(regions: Regions) -> Floats:
    """[photos, D]: the mean of each photo's regions."""
    pairs = zip(regions.vectors, regions.mask, strict=True)
    return np.stack([vectors[mask].mean(axis=0, dtype=np.float32) for vectors, mask in pairs])


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
