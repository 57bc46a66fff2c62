"""Learn which texts suit a photo, texts that have no photo included.

Each text gets a vector by latent semantic analysis of them all. Ridge regression on the pairs then takes a photo to
that space. Both have closed forms, so this takes seconds and needs no seed.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import svds

from paracap.inference.backend import Floats
from paracap.inference.encoder import Regions

TOPICS = 256
RIDGE = 1.0
AT_ONCE = 256  # Photos or texts, to bound the memory.


class Matcher(NamedTuple):
    """A space in which a photo lies near the texts that could describe it. D is the encoder's width, K the space's."""

    centre: Floats  # [D]
    projection: Floats  # [D, K]
    text_vectors: Floats  # [texts, K]

    def photo_vectors(self, regions: Regions) -> Floats:
        """[photos, K]. One at a time, since a matrix product's rounding depends on its other rows."""
        return unit(np.stack([(photo - self.centre) @ self.projection for photo in regions.pooled()]))


def fit_matcher(photos: Iterable[Regions], photo_of: Sequence[int], texts: Sequence[Sequence[int]]) -> Matcher:
    """`texts` are token ids. The first few describe the photos that `photo_of` names, and the rest have none."""
    vectors = _text_vectors(texts)
    seen = np.concatenate([batch.pooled() for batch in photos])
    centre, spread = seen.mean(axis=0), np.maximum(seen.std(axis=0), 1e-6)
    inputs = unit((seen - centre) / spread).astype(np.float64)
    targets = np.zeros((len(seen), vectors.shape[1]))
    np.add.at(targets, list(photo_of), vectors[: len(photo_of)])
    weights = np.linalg.solve(inputs.T @ inputs + RIDGE * np.eye(len(centre)), inputs.T @ unit(targets))
    return Matcher(centre, (weights / spread[:, None]).astype(np.float32), vectors)


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def _text_vectors(texts: Sequence[Sequence[int]]) -> Floats:
    """[texts, at most TOPICS], each of length 1."""
    rows = np.repeat(np.arange(len(texts)), [len(text) for text in texts])
    _, words = np.unique(np.concatenate(texts), return_inverse=True)
    table = sparse.csr_array((np.ones(len(rows)), (rows, words)), shape=(len(texts), words.max() + 1))
    rarity = 1 + np.log(len(texts) / np.bincount(table.indices))
    table.data = (1 + np.log(table.data)) * rarity[table.indices]
    table.data /= np.repeat(np.sqrt(table.power(2).sum(axis=1)), np.diff(table.indptr))
    if min(table.shape) > 2 * TOPICS:
        left, strength, _ = svds(table, TOPICS, v0=np.ones(min(table.shape)))
    else:
        left, strength, _ = np.linalg.svd(table.toarray(), full_matrices=False)
    vectors = (left * strength)[:, :TOPICS]
    return unit(vectors - vectors.mean(axis=0)).astype(np.float32)
