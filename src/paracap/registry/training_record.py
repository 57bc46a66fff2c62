"""What a version keeps of its training: the data that it has seen, for the gate, and its weights, for a warm start.

The record lies beside the model and not in it, so that whoever loads the model does not download this too.
"""

import gzip
import shutil
from pathlib import Path
from typing import Any, NamedTuple, Self

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, replacing, write_json
from paracap.core.items import Item, in_split
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, load_unpaired
from paracap.data.seen import SeenData
from paracap.inference.manifest import ENCODER_INFO
from paracap.registry.artifacts import PROVENANCE, TRAINING
from paracap.registry.clones import open_synced
from paracap.registry.provenance import PHOTOS
from paracap.registry.versions import Registry, Version

RECORD_TAG = "paracap.record"  # Set once the record is complete.
RECORD_FORMAT = 2
SEEN, WEIGHTS = "photos.json", "model"
INHERITED = "inherited.json"  # In a model's folder: what its starting weights had seen.


class SeenSplits(NamedTuple):
    """A model's data, by its use. The first two include those of any model that this one was started from."""

    trained: SeenData
    tuned: SeenData  # It chose the epoch or the decoding.
    held_out: SeenData  # The rest.

    @classmethod
    def of(cls, items: list[Item], unpaired: list[str]) -> Self:
        tuned = [item for item in items if item.is_for_tuning]
        held_out = [item for item in items if item.split != "train" and not item.is_for_tuning]
        return cls(SeenData.of(in_split(items, "train"), unpaired), SeenData.of(tuned), SeenData.of(held_out))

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


def save_record(registry: Registry, version: Version) -> None:
    """For the version that holds the workspace's bundle, unless it has one."""
    if RECORD_TAG in registry.tags(version):
        return
    workspace, record = registry.workspace, registry.files(version, TRAINING)
    seen = SeenSplits.of(load_items(workspace.photos_file), load_unpaired(workspace.photos_file))
    if (inherited := workspace.model / INHERITED).exists():
        seen = seen.inheriting(SeenSplits.from_json(read_json(inherited)))
    with record.uploading() as folder:
        write_json(folder / SEEN, seen.to_json())
        shutil.copytree(workspace.model, folder / WEIGHTS, copy_function=shutil.copyfile)
        for file in (workspace.vocabulary_file, workspace.encoder / ENCODER_INFO):
            shutil.copyfile(file, folder / WEIGHTS / file.name)
    registry.set_tags(version, {RECORD_TAG: record.path})


def read_seen(registry: Registry, version: Version) -> SeenSplits | None:
    """None for a version that has no record."""
    if RECORD_TAG not in registry.tags(version):
        return None
    with (registry.files(version, TRAINING) / SEEN).downloading() as file:
        seen = SeenSplits.from_json(stored := read_json(file))
    # With format 1, its provenance knows more: its photos' names, texts and splits.
    if "format" not in stored and (listed := registry.files(version, PROVENANCE) / PHOTOS).exists():
        with listed.downloading() as file:
            file.write_bytes(gzip.decompress(file.read_bytes()))
            return SeenSplits.of(load_items(file), []).inheriting(seen._replace(tuned=SeenData()))
    return seen


def fetch_start(workspace: Workspace, number: int, folder: Path) -> None:
    """Put a version's weights, vocabulary and INHERITED in `folder`, or say why training cannot start from them."""
    from_scratch = f"Training starts from scratch and not from version {number} (train.start_from), because"
    with open_synced(workspace) as registry:
        version = next((it for it in registry.versions() if it.version == number), None)
        if version is None or (seen := read_seen(registry, version)) is None:
            note(f"{from_scratch} the registry does not have its weights.")
            return
        with (registry.files(version, TRAINING) / WEIGHTS).downloading() as weights:
            if obstacle := _obstacle(workspace, weights, seen):
                note(f"{from_scratch} {obstacle}.")
                return
            write_json(weights / INHERITED, seen.to_json())
            with replacing(folder) as temp:
                weights.rename(temp)


def _obstacle(workspace: Workspace, weights: Path, seen: SeenSplits) -> str | None:
    old, new = (read_json(folder / ENCODER_INFO) for folder in (weights, workspace.encoder))
    if (old["name"], old["revision"]) != (new["name"], new["revision"]):
        return f"it reads another encoder, {old['name']}"
    items = load_items(workspace.photos_file)
    # Where the data's own splits cut through a group, a new model would leak just as much.
    harmless = {item.group for item in [*seen.trained.unseen(items), *in_split(items, "train")]}
    if leaked := sum(item.group not in harmless for item in items):
        return f"it was trained on {leaked:,} photos that are now in val or test"
    return None
