"""The Ray engine on a real cluster of two local nodes, each held to one core. It needs Linux.

`scaling` captions real photos on one node and on two, with ResNet-50 and a policy of random weights. The command runs
on the first node's core. `memory` is the command's peak at two numbers of tiny photos, with a tiny encoder.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import ROUNDS, data_folder, record
from local_cluster import local_cluster
from PIL import Image

from paracap.core.files import file_digest, remove, write_json
from paracap.core.images import walk_photos
from paracap.core.items import Item
from paracap.core.workspace import Workspace
from paracap.data.dataset import save_items
from paracap.data.readers import read_source
from paracap.pipeline.scaffold import create_workspace

PHOTOS = 1024
WARM_UP = 256  # The steady rate is that of the rows after these.
SIZES = (10_000, 100_000)
# `paracap`, which then prints its peak memory.
MEASURED = """
import atexit, sys
sys.path.append({folder!r})
from harness import peak_memory_mb
from paracap.cli.app import main
atexit.register(lambda: print(peak_memory_mb()))
main()
"""


def on_core(number: int) -> list[str]:
    return ["taskset", "--cpu-list", str(sorted(os.sched_getaffinity(0))[number])]


def with_bundle(root: Path, settings: Sequence[str], texts: list[str], photo: Path) -> Workspace:
    if not (workspace := Workspace(root, root)).bundle.exists():
        from captioning import build_bundle  # It imports PyTorch.

        build_bundle(create_workspace(root, "demo", None, "quick", list(settings)), texts, photo)
    return workspace


def timed_caption(bundle: Path, photos: Sequence[Path], login: Mapping[str, str]) -> tuple[dict[str, float], list[str]]:
    """From starting Python to its exit. With no login, in the local engine."""
    command = [*on_core(0), sys.executable, "-m", "paracap", "caption", *map(str, photos), "--model", str(bundle)]
    command += ["--json", "--engine", "ray" if login else "local"]
    environment, started = os.environ | login | {"OMP_NUM_THREADS": "1"}, time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        arrivals = [(line, time.perf_counter()) for line in process.stdout or ()]
    seconds = time.perf_counter() - started
    if process.returncode:
        sys.exit("The command failed.")
    rate = (len(photos) - WARM_UP) / (arrivals[-1][1] - arrivals[WARM_UP - 1][1])
    figures = {"seconds": seconds, "steady_photos_a_second": rate, "start_up_seconds": seconds - len(photos) / rate}
    return figures, [line for line, _ in arrivals]


def scaling(folder: Path, rounds: int) -> dict[str, object]:
    stanford = data_folder().resolve() / "stanford"
    photos = list(walk_photos(stanford / "images"))[:PHOTOS]
    texts = [row.text for row in read_source(stanford).records if row.split == "train"]
    bundle = with_bundle(folder / "resnet", ["features.encoder=timm/resnet50.a1_in1k"], texts, photos[0]).bundle
    if not rounds:
        return {}
    local, expected = timed_caption(bundle, photos[: WARM_UP + 128], {})
    runs = []
    for _ in range(rounds):
        by_nodes = []
        with local_cluster() as cluster:
            for core in range(2):
                cluster.add_node(prefix=on_core(core))
                by_nodes.append(timed_caption(bundle, photos, cluster.login))
        (one, rows), (two, same_rows) = by_nodes
        if rows != same_rows or rows[: len(expected)] != expected:
            sys.exit("The engines wrote different paragraphs.")
        runs.append({"one_node": one, "two_nodes": two})
        print(json.dumps(runs[-1]), flush=True)
    steady = "steady_photos_a_second"
    return {
        "photos": PHOTOS,
        "times_one_node": statistics.median(it["one_node"]["seconds"] / it["two_nodes"]["seconds"] for it in runs),
        "times_one_node_steady": statistics.median(it["two_nodes"][steady] / it["one_node"][steady] for it in runs),
        "local_photos_a_second": local[steady],
        "rounds": runs,
    }


def tiny_workspace(folder: Path) -> Workspace:
    if not (encoder := folder / "tiny-resnet").exists():
        import transformers

        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
        transformers.ResNetModel(config).save_pretrained(encoder)
        write_json(encoder / "preprocessor_config.json", {"size": 32})
    Image.radial_gradient("L").save(photo := folder / "photo.png")
    settings = [f"features.encoder={encoder}", "features.size=32", "features.grid=2", "compute.engine=ray"]
    return with_bundle(folder / "tiny", [*settings, "model.width=16", "decode.beam=1"], ["a red car"] * 9, photo)


def as_split(workspace: Workspace, folder: Path, count: int) -> None:
    """Distinct photos in one folder, listed as the split stage would, which takes minutes over so many."""
    if not folder.exists():
        folder.mkdir()
        for number, pixels in enumerate(np.random.default_rng(count).integers(256, size=(count, 4, 4, 3), dtype="u1")):
            Image.fromarray(pixels).save(folder / f"{number:06}.png")
    items = (Item.of_photo(it.name, file_digest(it), "val", ["A red car."]) for it in walk_photos(folder))
    save_items(workspace.photos_file, items)
    write_json(workspace.split_summary, {"images": str(folder)})
    remove(workspace.feature_cache)


def peak_of(workspace: Workspace, login: Mapping[str, str], *words: str) -> tuple[float, int]:
    """In MB, and how many lines it printed."""
    command = [sys.executable, "-c", MEASURED.format(folder=str(Path(__file__).parent)), *words]
    done = subprocess.run(command, cwd=workspace.root, env=os.environ | login, stdout=subprocess.PIPE, check=True)
    *lines, peak = done.stdout.splitlines()
    return float(peak), len(lines)


def memory(folder: Path) -> dict[str, dict[int, float]]:
    workspace, peaks = tiny_workspace(folder), {"features": dict[int, float](), "caption": {}}
    with local_cluster() as cluster:
        for core in range(2):
            cluster.add_node(prefix=on_core(core))
        as_split(workspace, folder / "few", 8)
        peak_of(workspace, cluster.login, "stage", "features")  # It exports the encoder, which takes PyTorch's memory.
        for count in SIZES:
            as_split(workspace, photos := folder / str(count), count)
            peaks["features"][count], _ = peak_of(workspace, cluster.login, "stage", "features")
            words = "caption", str(photos), "--model", str(workspace.bundle), "--json"
            peaks["caption"][count], lines = peak_of(workspace, cluster.login, *words)
            if {lines, len(np.load(workspace.features / "mask.npy"))} != {count}:
                sys.exit("Rows were lost.")
            print(f"{count:,} photos:", {name: it[count] for name, it in peaks.items()}, flush=True)
    return peaks


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["scaling", "memory"], help="By default, both.")
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="Of scaling. With 0, it only builds the model.")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="Keep the models and photos there for next time.")
    arguments = parser.parse_args()
    with nullcontext(arguments.keep) if arguments.keep else TemporaryDirectory() as name:
        (folder := Path(name).resolve()).mkdir(exist_ok=True)
        if arguments.part != "memory" and (figures := scaling(folder, arguments.rounds)):
            print(json.dumps(figures))
            record("ray_scaling", figures)
        if arguments.part != "scaling":
            record("ray_driver_memory_mb", memory(folder))


if __name__ == "__main__":
    main()
