"""What a search needs from a model."""

from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Floats = NDArray[np.float32]


class Backend(Protocol):
    """A model part-way through writing about a batch of photos. It starts with one row a photo."""

    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        """Feed tokens[i] to a copy of row parent_rows[i], which becomes row i. Returns logits, [rows, vocabulary].

        Rows may be repeated, reordered or left out, which is all that a beam or a finished paragraph needs.
        """
        ...


class ForkableBackend(Backend, Protocol):
    """For a search that goes back."""

    def fork(self) -> Self:
        """A back end at the same place. Steps of either leave the other as it is."""
        ...
