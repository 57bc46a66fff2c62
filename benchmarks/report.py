"""The report's time and size, for a finished workspace and for its rows repeated ten times.

    python benchmarks/report.py WORKSPACE

The workspace is only read. Each case is the whole `paracap report` command in a copy, against a champion that has
logged no paragraphs and so has to be run. That is the slowest case but for a champion with another encoder.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import record

from paracap.core.files import read_json, read_json_lines, write_json, write_json_lines
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, save_items
from paracap.encoders.store import Store, write_store
from paracap.evaluation.reports import PREDICTIONS
from paracap.inference.manifest import read_manifest, update_manifest
from paracap.registry.client import connect
from paracap.registry.promotion import promote
from paracap.registry.register import add_version
from paracap.registry.report import REPORT
from paracap.registry.tracking import Tracker
from paracap.registry.training_record import save_record
from paracap.registry.versions import Registry


def copy_of(source: Workspace, root: Path, times: int) -> Workspace:
    copy, photos = Workspace(root, root), load_items(source.photos_file)
    for folder in (source.bundle, source.encoder, source.model, source.reports, source.feature_cache):
        shutil.copytree(folder, root / folder.relative_to(source.root), ignore=shutil.ignore_patterns("*.html"))
    for file in (source.params_file, source.dvc_file, source.bank_file):
        shutil.copyfile(file, root / file.relative_to(source.root))
    save_items(copy.photos_file, photos * times)
    shutil.copyfile(source.vocabulary_file, copy.vocabulary_file)
    write_json(copy.split_summary, read_json(source.split_summary) | {"images": str(source.photo_folder())})
    store = Store(source.features)
    batches = (store.take(slice(row, row + 64)) for _ in range(times) for row in range(0, len(photos), 64))
    write_store(copy.features, batches, times * len(photos))
    for file in (copy.reports / PREDICTIONS).iterdir():
        write_json_lines(file, read_json_lines(file) * times)
    return copy


def register_two_versions(workspace: Workspace) -> None:
    manifest = read_manifest(workspace.bundle)
    with connect(workspace) as client:
        registry, run = Registry(client, workspace), Tracker(client, workspace).model_run(workspace.settings())
        for decode in (manifest.decode.model_copy(update={"beam": manifest.decode.beam + 1}), manifest.decode):
            update_manifest(workspace.bundle, decode)
            save_record(registry, add_version(registry, run))
        promote(registry, registry.resolve("1"), "for a benchmark.")


def measure(workspace: Workspace) -> dict[str, float]:
    command = [sys.executable, "-m", "paracap", "report", "--no-open"]
    started, before = time.perf_counter(), os.times()
    subprocess.run(command, cwd=workspace.root, check=True, capture_output=True)
    seconds, after = time.perf_counter() - started, os.times()
    return {
        "photos": len(load_items(workspace.photos_file)),
        "seconds": seconds,
        "cpu_seconds": after.children_user + after.children_system - before.children_user - before.children_system,
        "megabytes": (workspace.reports / REPORT).stat().st_size / 1e6,
    }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
        os.environ.pop(name, None)  # These versions are not for a shared registry.
    source, results = Workspace.find(Path(sys.argv[1])), {}
    for times in (1, 10):
        with TemporaryDirectory() as folder:
            workspace = copy_of(source, Path(folder).resolve(), times)
            register_two_versions(workspace)
            results[f"times_{times}"] = found = measure(workspace)
        print("{photos:,} photos: {seconds:.1f} s ({cpu_seconds:.1f} of CPU), {megabytes:.2f} MB".format(**found))
    record("report", results)


if __name__ == "__main__":
    main()
