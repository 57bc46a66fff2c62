"""Fetch the weights that `train.start_from` names, if this job can honestly start from them."""

from pathlib import Path
from typing import Any, NamedTuple

from paracap.core.files import read_json, replacing, write_json
from paracap.core.items import in_split
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.inference.manifest import ENCODER_INFO
from paracap.pipeline.checkpoints import start_folder
from paracap.registry.training_record import INHERITED, WEIGHTS, Exposure, fetching, read_exposure
from paracap.registry.versions import Registry


class Start(NamedTuple):
    folder: Path  # A model's, with its vocabulary.
    exposure: dict[str, Any]  # As stored.


def fetch_start(registry: Registry, number: int, job: str) -> None:
    """Leave them where each of the job's processes will find them."""
    workspace = registry.workspace
    version = next((it for it in registry.versions() if it.version == number), None)
    exposure = read_exposure(registry, version) if version else None
    from_scratch = f"Training starts from scratch and not from version {number} (train.start_from), because"
    if version is None or exposure is None:
        note(f"{from_scratch} the registry does not have its weights.")
        return
    with fetching(registry, version, WEIGHTS) as weights:
        if obstacle := _obstacle(workspace, weights, exposure):
            note(f"{from_scratch} {obstacle}.")
            return
        write_json(weights / INHERITED, exposure.to_json())
        with replacing(start_folder(workspace, job)) as draft:
            weights.rename(draft)


def find_start(workspace: Workspace, job: str) -> Start | None:
    folder = start_folder(workspace, job)
    return Start(folder, read_json(folder / INHERITED)) if folder.exists() else None


def _obstacle(workspace: Workspace, weights: Path, exposure: Exposure) -> str | None:
    old, new = (read_json(folder / ENCODER_INFO) for folder in (weights, workspace.encoder))
    if (old["name"], old["revision"]) != (new["name"], new["revision"]):
        return f"it reads another encoder, {old['name']}"
    photos = load_items(workspace.photos_file)
    # Where the data's own splits cut through a group, a new model would leak just as much.
    harmless = {item.group for item in [*exposure.trained.unseen(photos), *in_split(photos, "train")]}
    if leaked := sum(item.group not in harmless for item in photos):
        return f"it was trained on {leaked:,} photos that are now in val or test"
    return None
