import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from paracap.core.errors import ParacapError
from paracap.encoders.store import Store, write_store
from paracap.inference.encoder import Regions


def random_regions(photos, regions=3, width=5):
    rng = np.random.default_rng(0)
    return Regions(
        rng.normal(size=(photos, regions, width)).astype(np.float16),
        rng.random((photos, regions, 4), dtype=np.float32),
        rng.random((photos, regions)) < 0.5,
    )


@pytest.fixture
def regions(tmp_path):
    regions = random_regions(40)
    write_store(tmp_path, [regions.take(slice(32)), regions.take(slice(32, None))], 40)
    return regions


@pytest.mark.parametrize("rows", [[7], [39, 0, 7, 7, -1], np.array([3, 2]), slice(30, 99), slice(None), []])
def test_the_store_gives_the_rows_that_an_array_would(regions, tmp_path, rows):
    store = Store(tmp_path)
    assert len(store) == 40
    for stored, expected in zip(store.take(rows), regions.take(rows), strict=True):
        np.testing.assert_array_equal(stored, expected, strict=True)


@pytest.mark.usefixtures("regions")
def test_a_row_past_the_end_is_refused(tmp_path):
    with pytest.raises(IndexError):
        Store(tmp_path).take([40])


def test_threads_can_share_a_store(regions, tmp_path):
    batches = np.random.default_rng(0).integers(40, size=(300, 16))
    with ThreadPoolExecutor(8) as pool:
        taken = list(pool.map(Store(tmp_path).take, batches))
    np.testing.assert_array_equal([it.vectors for it in taken], regions.vectors[batches])


@pytest.mark.usefixtures("regions")
@pytest.mark.parametrize("size", [0, 20, 200])
def test_a_file_that_is_cut_short_says_so(tmp_path, size):
    opened_before = Store(tmp_path)
    os.truncate(tmp_path / "vectors.npy", size)
    for read in (lambda: Store(tmp_path), lambda: opened_before.take([39])):
        with pytest.raises(ParacapError, match="are missing or damaged"):
            read()


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="only Linux reports resident memory there")
def test_reading_the_whole_store_does_not_grow_the_process(tmp_path):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    write_store(tmp_path, [random_regions(10, 49, 768)] * 100, 1000)
    before = resident_bytes()
    store = Store(tmp_path)
    for start in range(0, 1000, 10):
        store.take(slice(start, start + 10))
    assert resident_bytes() - before < (tmp_path / "vectors.npy").stat().st_size / 10
