"""How the time and memory of `paracap check` grow with the rows, for a table and for one JSON document."""

import csv
import os
import random
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import record
from PIL import Image

from paracap.core.files import write_json

SIZES = (20_000, 200_000)
WORDS_A_TEXT = 60
WORDS = [f"word{number}" for number in range(5000)]

Rows = list[tuple[str, str]]


def write_csv(file: Path, rows: Rows) -> None:
    with file.open("w", encoding="utf-8", newline="") as table:
        csv.writer(table).writerows([("image", "caption"), *rows])


def write_coco(file: Path, rows: Rows) -> None:
    images = [{"id": id_, "file_name": name} for id_, (name, _) in enumerate(rows)]
    annotations = [{"image_id": id_, "caption": text} for id_, (_, text) in enumerate(rows)]
    write_json(file, {"images": images, "annotations": annotations})


WRITERS: dict[str, Callable[[Path, Rows], None]] = {"texts.csv": write_csv, "coco.json": write_coco}


def write_data(folder: Path, size: int) -> None:
    """Every tenth row nearly repeats the one before. The photos are tiny, so that the time is not a decoder's."""
    (folder / "images").mkdir(exist_ok=True)
    rows = []
    for number in range(size):
        photo, is_copy = folder / "images" / f"{number}.png", number % 10 == 9
        rng = random.Random(number - is_copy)
        pixels, words = rng.randbytes(16 * 16), rng.choices(WORDS, k=WORDS_A_TEXT)
        if not photo.exists():
            Image.frombytes("L", (16, 16), pixels).resize((24, 24) if is_copy else (16, 16)).save(photo)
        rows.append((photo.name, " ".join(words[is_copy:]) + "."))
    for name, write in WRITERS.items():
        write(folder / name, rows)


def measure(file: Path) -> dict[str, float]:
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "paracap", "check", file], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"paracap check failed on {file.name}.")
    return {
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_megabytes": usage.ru_maxrss / 1024,
    }


def main() -> None:
    results: dict[str, dict[int, dict[str, float]]] = {name: {} for name in WRITERS}
    # The data is made in another process, because a child's peak memory starts from its parent's.
    with TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as maker:
        for size in SIZES:
            maker.submit(write_data, Path(scratch), size).result()
            for name in WRITERS:
                results[name][size] = measure(Path(scratch, name))
                print(f"{name}, {size:,} rows:", *(f"{key} {value:.1f}" for key, value in results[name][size].items()))
    record("checking", results)


if __name__ == "__main__":
    main()
