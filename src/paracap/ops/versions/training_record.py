"""What a version keeps of its training: the photos that it has met, for the gate, and its weights, for a warm start.

The record lies beside the model and not in it, so that whoever loads the model does not download this too.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from paracap.data.dataset import Photo, load_photos, load_unpaired
from paracap.files import read_json, scratch_folder, value_digest, write_json
from paracap.ops.versions.registry import Registry, Version
from paracap.runtime.manifest import ENCODER_INFO
from paracap.text.words import split_words

RECORD_TAG = "paracap.record"  # Where in the version's run it lies.
PHOTOS, WEIGHTS = "photos.json", "model"
# In a model's folder: the photos that its starting weights had been trained on.
INHERITED = "inherited.json"


class Exposure(NamedTuple):
    """Digests of photos, and of the texts that were learned without one."""

    trained: set[str]  # By this model, or by any that it was started from.
    known: set[str]  # All in its data, in any split.

    def has_met(self, photo: Photo) -> bool:
        """A photo may arrive after its text, and then fall in val."""
        return not self.trained.isdisjoint([photo.digest, *map(_text_digest, photo.texts)])


def _text_digest(text: str) -> str:
    return value_digest(split_words(text))


def keep_record(registry: Registry) -> None:
    """For the version that holds the workspace's bundle, unless it has one."""
    workspace = registry.workspace
    version = registry.holding(workspace.bundle)
    if version is None or version.run_id is None or RECORD_TAG in registry.tags(version):
        return
    photos, inherited = load_photos(workspace.photos_file), workspace.model / INHERITED
    trained = {photo.digest for photo in photos if photo.split == "train"}
    trained.update(map(_text_digest, load_unpaired(workspace.photos_file)))
    trained.update(read_json(inherited) if inherited.exists() else ())
    held_out = {photo.digest for photo in photos} - trained
    path = f"training/{str(version.bundle)[:16]}"
    with scratch_folder(workspace.state) as scratch:
        write_json(scratch / PHOTOS, {"trained": sorted(trained), "held_out": sorted(held_out)})
        shutil.copytree(workspace.model, scratch / WEIGHTS, copy_function=shutil.copyfile)
        for file in (workspace.vocabulary_file, workspace.encoder / ENCODER_INFO):
            shutil.copyfile(file, scratch / WEIGHTS / file.name)
        registry.client.log_artifacts(version.run_id, str(scratch), path)
    registry.set_tags(version, {RECORD_TAG: path})


def read_exposure(registry: Registry, version: Version) -> Exposure | None:
    """None for a version that has no record."""
    if RECORD_TAG not in registry.tags(version):
        return None
    with fetching(registry, version, PHOTOS) as file:
        stored = read_json(file)
    return Exposure(set(stored["trained"]), {*stored["trained"], *stored["held_out"]})


@contextmanager
def fetching(registry: Registry, version: Version, part: str) -> Iterator[Path]:
    path = f"{registry.tags(version)[RECORD_TAG]}/{part}"
    with scratch_folder(registry.workspace.state) as scratch:
        yield Path(registry.client.download_artifacts(str(version.run_id), path, str(scratch)))
