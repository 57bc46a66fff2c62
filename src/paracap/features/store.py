"""Every photo's regions as memory-mapped arrays, with a row for each line of the split's photo list."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from paracap.progress import progress
from paracap.runtime.encoder import Regions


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


def open_store(folder: Path) -> Regions:
    return Regions(*(np.load(folder / f"{name}.npy", mmap_mode="r") for name in Regions._fields))
