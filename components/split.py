"""Read and check the data, divide it, and build the vocabulary from the training texts."""

import shutil
from dataclasses import asdict
from pathlib import Path

from paracap.data.checks import check, list_faults
from paracap.data.dataset import in_split, save_photos, training_texts
from paracap.data.demo.recipe import generate, is_recipe
from paracap.data.readers import read_source
from paracap.data.records import SPLITS, Source
from paracap.data.split import split_photos
from paracap.errors import ParacapError
from paracap.files import write_json
from paracap.ops.pipeline import watches_photos
from paracap.ops.workspace import Workspace
from paracap.progress import note
from paracap.settings.schema import DataSettings, Settings
from paracap.text.vocabulary import Vocabulary


def run(workspace: Workspace, settings: Settings) -> None:
    shutil.rmtree(workspace.split, ignore_errors=True)
    source = _read(workspace, settings.data)
    checked = check(source)
    photos, clashes = split_photos(checked.by_content, settings.data)
    vocabulary = Vocabulary.build(training_texts(photos), settings.data.min_word_count)
    if not vocabulary.words:
        raise ParacapError(
            f"No word occurs {settings.data.min_word_count} times in the training texts.",
            "Add data, or lower data.min_word_count.",
        )

    counts, faults = {split: len(in_split(photos, split)) for split in SPLITS}, checked.faults + clashes
    save_photos(workspace.photos_file, photos)
    vocabulary.save(workspace.vocabulary_file)
    summary = {"images": workspace.relative(source.images), "photos": counts, "set_aside": list(map(asdict, faults))}
    write_json(workspace.split_summary, summary)

    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    note(f"Photos: {sizes}. Words: {len(vocabulary.words):,}.")
    if checked.absent:
        note(f"{checked.absent:,} more are listed but not in {source.images}, so scores here are a subset's.")
    if faults:
        listing = workspace.relative(workspace.split_summary)
        note(f"Rows set aside until they are mended: {len(faults):,} (all are in {listing}).\n{list_faults(faults)}")


def _read(workspace: Workspace, data: DataSettings) -> Source:
    path = workspace.root / data.path
    if is_recipe(path):
        generate(path, workspace.demo_scenes)
        return read_source(workspace.demo_scenes, group=data.group)
    source = read_source(path, workspace.root / data.images if data.images else None, data.group)
    _require_watched(workspace, source.images, path, data)
    return source


def _require_watched(workspace: Workspace, photos: Path, path: Path, data: DataSettings) -> None:
    """Otherwise a replaced photo would leave a stale model looking up to date."""
    if not (photos.is_relative_to(path) or (data.images and watches_photos(workspace))):
        raise ParacapError(
            f"The photos in {photos} lie outside data.path, so DVC would not notice when they change.",
            "Name their folder with `paracap run --set data.images=DIR`, which also adds it to dvc.yaml.",
        )
