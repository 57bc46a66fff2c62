"""What a search needs from a model."""

from typing import Protocol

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
