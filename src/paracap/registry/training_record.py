"""What a version keeps of its training: the photos that it has met, for the gate, and its weights, for a warm start.

The record lies beside the model and not in it, so that whoever loads the model does not download this too.
"""

import gzip
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, scratch_folder, write_json
from paracap.core.items import Item, in_split
from paracap.data.dataset import load_items, load_unpaired
from paracap.data.seen import SeenData
from paracap.inference.manifest import ENCODER_INFO
from paracap.registry import provenance
from paracap.registry.versions import Registry, Version

RECORD_TAG = "paracap.record"  # Where among the version's files it lies.
RECORD_FORMAT = 2
PHOTOS, WEIGHTS = "photos.json", "model"
# In a model's folder: the exposure of its starting weights.
INHERITED = "inherited.json"


class Exposure(NamedTuple):
    """The first two take in any model that this one was started from."""

    trained: SeenData
    tuned: SeenData  # It chose the epoch or the decoding.
    held_out: SeenData  # The rest of its data.

    @classmethod
    def of(cls, photos: list[Item], unpaired: list[str]) -> Self:
        tuned = [item for item in photos if item.is_for_tuning]
        held_out = [item for item in photos if item.split != "train" and not item.is_for_tuning]
        return cls(SeenData.of(in_split(photos, "train"), unpaired), SeenData.of(tuned), SeenData.of(held_out))

    @classmethod
    def from_json(cls, stored: Any) -> Self:
        if isinstance(stored, list):  # An inherited.json of format 1.
            stored = {"trained": stored, "held_out": []}
        if "format" not in stored:  # Format 1 has digests alone, and does not tell val from test.
            return cls(SeenData(frozenset(stored["trained"])), SeenData(frozenset(stored["held_out"])), SeenData())
        if stored["format"] > RECORD_FORMAT:
            raise ParacapError("A version's training record was made by a newer paracap.", "Upgrade paracap.")
        return cls(*(SeenData.from_json(stored[name]) for name in cls._fields))

    def to_json(self) -> dict[str, Any]:
        return {"format": RECORD_FORMAT} | {name: seen.to_json() for name, seen in self._asdict().items()}

    def inheriting(self, ancestor: Self) -> Self:
        return self._replace(trained=self.trained | ancestor.trained, tuned=self.tuned | ancestor.tuned)


def keep_record(registry: Registry) -> None:
    """For the version that holds the workspace's bundle, unless it has one."""
    workspace = registry.workspace
    version = registry.holding(workspace.bundle)
    if version is None or version.run_id is None or RECORD_TAG in registry.tags(version):
        return
    exposure = Exposure.of(load_items(workspace.photos_file), load_unpaired(workspace.photos_file))
    if (inherited := workspace.model / INHERITED).exists():
        exposure = exposure.inheriting(Exposure.from_json(read_json(inherited)))
    path = f"training/{str(version.bundle)[:16]}"
    with scratch_folder(workspace.state) as scratch:
        write_json(scratch / PHOTOS, exposure.to_json())
        shutil.copytree(workspace.model, scratch / WEIGHTS, copy_function=shutil.copyfile)
        for file in (workspace.vocabulary_file, workspace.encoder / ENCODER_INFO):
            shutil.copyfile(file, scratch / WEIGHTS / file.name)
        registry.files(version).log_artifacts(str(scratch), path)
    registry.set_tags(version, {RECORD_TAG: path})


def read_exposure(registry: Registry, version: Version) -> Exposure | None:
    """None for a version that has no record."""
    if RECORD_TAG not in registry.tags(version):
        return None
    with fetching(registry, version, PHOTOS) as file:
        stored = read_json(file)
    exposure = Exposure.from_json(stored)
    if "format" not in stored and (photos := _listed_photos(registry, version)):
        return Exposure.of(photos, []).inheriting(exposure._replace(tuned=SeenData()))
    return exposure


def _listed_photos(registry: Registry, version: Version) -> list[Item]:
    """A version with a record of format 1 keeps its photos' names, texts and splits in its provenance."""
    with scratch_folder(registry.workspace.state) as scratch:
        if (packed := provenance.fetch_provenance(registry, version, scratch, provenance.PHOTOS)) is None:
            return []
        (scratch / "photos.jsonl").write_bytes(gzip.decompress(packed.read_bytes()))
        return load_items(scratch / "photos.jsonl")


@contextmanager
def fetching(registry: Registry, version: Version, part: str) -> Iterator[Path]:
    path = f"{registry.tags(version)[RECORD_TAG]}/{part}"
    with scratch_folder(registry.workspace.state) as scratch:
        yield Path(registry.files(version).download_artifacts(path, str(scratch)))
