"""What every encoder gives, and every policy reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]  # Batch-first, by name.


class Regions(NamedTuple):
    """What an encoder sees in a batch of photos. A grid's cells are regions too."""

    vectors: NDArray[np.float16]  # [photos, regions, width]
    boxes: NDArray[np.float32]  # [photos, regions, 4]: left, top, right and bottom, from 0 to 1
    mask: NDArray[np.bool_]  # [photos, regions]: False where a photo has fewer regions than the batch

    @classmethod
    def of_one_photo(cls, vectors: NDArray[Any], boxes: NDArray[Any], count: int) -> Self:
        """The first `count` of vectors [N, width] and boxes [N, 4], padded and masked if there are fewer."""
        padding = (0, max(count - len(vectors), 0)), (0, 0)
        return cls(
            np.pad(vectors[:count], padding)[None].astype(np.float16),
            np.pad(boxes[:count], padding)[None].astype(np.float32),
            np.arange(count)[None] < len(vectors),
        )

    @classmethod
    def join(cls, batches: Sequence[Self]) -> Self:
        return cls(*(np.concatenate(parts) for parts in zip(*batches, strict=True)))

    def named(self) -> Arrays:
        return self._asdict()

    def take(self, rows: slice | Sequence[int]) -> Self:
        return type(self)(self.vectors[rows], self.boxes[rows], self.mask[rows])

    def pooled(self) -> NDArray[np.float32]:
        """[photos, D]: the mean of each photo's regions."""
        pairs = zip(self.vectors, self.mask, strict=True)
        return np.stack([vectors[mask].mean(axis=0, dtype=np.float32) for vectors, mask in pairs])

    def split(self) -> list[Self]:
        """A batch of one for each photo."""
        return [self.take(slice(row, row + 1)) for row in range(len(self.mask))]


def fits_half_precision(vectors: NDArray[Any]) -> bool:
    """False for NaN too."""
    return bool((np.abs(vectors) <= np.finfo(np.float16).max).all())
