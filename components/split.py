"""Read and check the data, divide it, and build the vocabulary from the training texts."""

import os
import shutil
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.escape import printable
from paracap.core.files import write_json
from paracap.core.items import SPLITS, in_split
from paracap.core.progress import note
from paracap.core.settings.schema import DataSettings, Settings
from paracap.core.workspace import Workspace
from paracap.data.checks import check, list_faults, require_enough
from paracap.data.dataset import SPLIT_FORMAT, save_items, training_texts
from paracap.data.demo.recipe import CAPTIONS, generate, is_recipe
from paracap.data.fetching import fetch_photos
from paracap.data.readers import read_source
from paracap.data.records import Source
from paracap.data.split import require_trainable, split_photos, unpaired_texts
from paracap.pipeline.inputs import watches_photos
from paracap.text.vocabulary import Vocabulary


def run(workspace: Workspace, settings: Settings) -> None:
    shutil.rmtree(workspace.split, ignore_errors=True)
    source = _read(workspace, settings.data)
    checked = check(source)
    require_enough(checked, source.images, settings.data.max_bad_share)
    photos, clashes, leaks = split_photos(checked, settings.data)
    unpaired = unpaired_texts(checked, photos) if settings.data.unpaired else []
    vocabulary = Vocabulary.build(training_texts(photos) + unpaired, settings.data.min_word_count)
    require_trainable(photos, vocabulary, settings.data)

    counts, faults = {split: len(in_split(photos, split)) for split in SPLITS}, [*checked.faults, *clashes.values()]
    save_items(workspace.photos_file, photos, unpaired)
    vocabulary.save(workspace.vocabulary_file)
    set_aside = [{"origin": printable(fault.origin), "problem": printable(fault.problem)} for fault in faults]
    summary = {"images": workspace.relative(source.images), "photos": counts, "set_aside": set_aside}
    write_json(workspace.split_summary, {"format": SPLIT_FORMAT} | summary)

    sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    note(f"Photos: {sizes}. Words: {len(vocabulary.words):,}.")
    if leaks:
        note(f"Your splits hold out {len(leaks):,} near-duplicates of training photos or texts, which flatter scores.")
    if unpaired:
        note(f"Training texts without a photo: {len(unpaired):,}.")
    if checked.absent:
        note(f"{len(checked.absent):,} more are listed but not in {source.images}, so scores here are a subset's.")
    if checked.without_text:
        note(f"Rows with no text yet: {len(checked.without_text):,}. `paracap check` lists them.")
    if source.passed_over:
        note(f"Files passed over: {len(source.passed_over):,}.\n{list_faults(source.passed_over)}")
    if faults:
        listing = workspace.relative(workspace.split_summary)
        note(f"Rows set aside until they are mended: {len(faults):,} (all are in {listing}).\n{list_faults(faults)}")


def _read(workspace: Workspace, data: DataSettings) -> Source:
    path = workspace.root / data.path
    if is_recipe(path):
        generate(path, workspace.demo_scenes)
        return read_source(workspace.demo_scenes / CAPTIONS, settings=data)
    source = read_source(path, workspace.root / data.images if data.images else None, data)
    if source.has_local_photos:
        _require_watched(workspace, source.images, path, data)
    return fetch_photos(source, workspace.fetched_photos)


def _require_watched(workspace: Workspace, photos: Path, path: Path, data: DataSettings) -> None:
    """Otherwise a replaced photo would leave a stale model looking up to date."""
    if not (photos.is_relative_to(os.path.normpath(path)) or (data.images and watches_photos(workspace))):
        raise ParacapError(
            f"The photos in {photos} lie outside data.path, so DVC would not notice when they change.",
            "Name their folder with `paracap run --set data.images=DIR`, which also adds it to dvc.yaml.",
        )
