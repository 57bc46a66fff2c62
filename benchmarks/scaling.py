"""How an epoch's time and memory grow from the Stanford subset's size to ten times that, and from epoch to epoch.

The paragraphs are real, from the whole set's texts, and the vocabulary is the subset's at both sizes so that the model
is the same. The regions are random, in a store on disk of the default encoder's shape.
"""

import argparse
import random
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import data_folder, peak_memory_mb, record

from paracap.core.items import Item, Split
from paracap.core.settings.schema import ComputeSettings, ModelSettings, TebSettings, TrainSettings
from paracap.data.dataset import training_texts
from paracap.data.readers import read_source
from paracap.encoders.store import Store, write_store
from paracap.inference.encoder import Regions
from paracap.text.vocabulary import Vocabulary
from paracap.training.corpus import Corpus
from paracap.training.hardware import find_hardware
from paracap.training.loop import train

SUBSET: dict[Split, int] = {"train": 1277, "val": 199}
REGIONS, VECTOR_WIDTH = 49, 768


def photos_at(scale: int) -> list[Item]:
    # Shuffled, because the file's first paragraphs are shorter than the rest.
    records = list(read_source(data_folder() / "stanford").records)
    random.Random(0).shuffle(records)
    texts = {split: [row.text for row in records if row.split == split] for split in SUBSET}
    return [
        Item.of_photo("", "", split, (text,))
        for split, count in SUBSET.items()
        for text in texts[split][: count * scale]
    ]


def random_regions(photos: int) -> Iterator[Regions]:
    rng = np.random.default_rng(0)
    for _ in range(photos):
        vectors = rng.standard_normal((1, REGIONS, VECTOR_WIDTH), np.float32).astype(np.float16)
        yield Regions(vectors, rng.random((1, REGIONS, 4), np.float32), np.ones((1, REGIONS), bool))


def measure(photos: list[Item], vocabulary: Vocabulary, store: Path, settings: TrainSettings) -> dict[str, Any]:
    """In a process of its own. An epoch's time includes its validation."""
    bank = np.random.default_rng(0).standard_normal((len(training_texts(photos)), TebSettings().size), np.float32)
    ends, peaks = [time.perf_counter()], []

    def on_epoch(_: object) -> None:
        ends.append(time.perf_counter())
        peaks.append(round(peak_memory_mb()))

    corpus = Corpus(photos, Store(store), bank, vocabulary)
    train(corpus, ModelSettings(), settings, find_hardware(ComputeSettings()), on_epoch=on_epoch)
    return {"photos": len(photos), "seconds": np.diff(ends).round(1).tolist(), "peak_mb": peaks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--objective", choices=["xe", "crl"], default="xe")
    objective, sizes = parser.parse_args().objective, []
    vocabulary = Vocabulary.build(training_texts(photos_at(1)), min_count=5)
    for scale, epochs in ((1, 12), (10, 5)):
        photos = photos_at(scale)
        with TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as pool:
            write_store(Path(folder), random_regions(len(photos)), len(photos))
            settings = TrainSettings(objective=objective, epochs=epochs)
            sizes.append(size := pool.submit(measure, photos, vocabulary, Path(folder), settings).result())
        print(f"{len(photos):,} photos under {objective}: seconds {size['seconds']}, peak MB {size['peak_mb']}")
    # The first epoch also sets everything up.
    small, large = (statistics.median(size["seconds"][1:]) for size in sizes)
    growth = {"time": large / small, "memory": sizes[1]["peak_mb"][-1] / sizes[0]["peak_mb"][-1]}
    print(f"Ten times the photos: {growth['time']:.1f} times the time, {growth['memory']:.2f} times the memory")
    record("scaling", {"objective": objective, "sizes": sizes, "growth": growth})


if __name__ == "__main__":
    main()
