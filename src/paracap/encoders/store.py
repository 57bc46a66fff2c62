"""Every photo's regions as .npy files, with a row for each line of the split's photo list.

Rows are read from the files as they are asked for. A memory map would do that too, but each page that it touched
would count as the process's own memory, until after one epoch that held the whole store.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paracap.core.errors import ParacapError
from paracap.core.progress import progress
from paracap.inference.encoder import Regions

Rows = slice | Sequence[int] | NDArray[np.integer[Any]]


class StoredArray:
    """An array in a file. Nothing is held open between reads, so threads and processes can share one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                np.lib.format.read_magic(file)
                self.shape, _, self.dtype = np.lib.format.read_array_header_1_0(file)
                self._start = file.tell()
        except (FileNotFoundError, ValueError):
            raise _damaged(path) from None
        self._row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        self.nbytes = len(self) * self._row_bytes
        if path.stat().st_size != self._start + self.nbytes:
            raise _damaged(path)

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: Rows) -> NDArray[Any]:
        every_row = range(len(self))
        chosen = every_row[rows] if isinstance(rows, slice) else [every_row[row] for row in rows]
        taken = np.empty((len(chosen), *self.shape[1:]), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for place, row in enumerate(chosen):
                file.seek(self._start + row * self._row_bytes)
                if file.readinto(taken[place : place + 1].data) != self._row_bytes:
                    raise _damaged(self.path)
        return taken


class Store(NamedTuple):
    """As `Regions`, but on disk."""

    vectors: StoredArray
    boxes: StoredArray
    mask: StoredArray

    def take(self, rows: Rows) -> Regions:
        return Regions(self.vectors.take(rows), self.boxes.take(rows), self.mask.take(rows))


def write_store(folder: Path, batches: Iterable[Regions], photos: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack, progress("Encoding photos", photos) as advance:
        # Appended and not mapped: a full disk is then an error, where a write to a mapping would be a crash.
        files = [stack.enter_context((folder / f"{name}.npy").open("wb")) for name in Regions._fields]
        for batch in batches:
            for file, array in zip(files, batch.named().values(), strict=True):
                if file.tell() == 0:
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (photos, *array.shape[1:])}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(array.tobytes())
            advance(len(batch.mask))


def open_store(folder: Path) -> Store:
    return Store(*(StoredArray(folder / f"{name}.npy") for name in Regions._fields))


def _damaged(path: Path) -> ParacapError:
    return ParacapError(f"The stored features {path} are missing or damaged.", "Run the pipeline again.")
