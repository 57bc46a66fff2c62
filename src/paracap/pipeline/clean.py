"""`paracap clean`: find what takes disk space and is not needed. The caller holds the workspace's lock."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rich.filesize import decimal

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import scratch_folder
from paracap.core.settings.schema import bare_name
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.export.checker import exported_checkers
from paracap.inference.checker import Checker
from paracap.inference.manifest import ENCODER_INFO, MANIFEST, read_encoder_info, read_manifest
from paracap.pipeline.checkpoints import abandoned_checkpoints
from paracap.pipeline.dvc_store import unused_outputs, why_cache_is_left
from paracap.pipeline.sweeps.trials import trial_encoders
from paracap.registry.artifacts import BUNDLE_TAG, PROVENANCE
from paracap.registry.lock_file import LOCK, output_hashes, read_stages
from paracap.registry.promotion import rollback_target
from paracap.registry.provenance import PHOTOS
from paracap.registry.versions import Registry, Version


class Plan(NamedTuple):
    parts: dict[str, list[Path]]  # What would go, under what it is.
    left: list[str]  # A sentence for each thing that one might expect among those.

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.parts.values() for path in paths]


@contextmanager
def planning(registry: Registry, keep: int) -> Iterator[Plan]:
    """`keep` is how many of the newest versions stay, beside those that must. DVC is locked while the plan is held."""
    workspace, versions = registry.workspace, registry.versions()
    kept = _kept_versions(registry, versions, keep)
    digests, downloads = {str(it.bundle)[:16] for it in kept}, [*workspace.state.glob("bundles/[!.]*")]
    in_use = [*filter(None, map(registry.own_bundle, kept)), *(it for it in downloads if it.name in digests)]
    old = {it.version: _copies(registry, it) for it in versions if registry.own_bundle(it) not in [None, *in_use]}
    old = {number: folders for number, folders in old.items() if folders}
    parts = {
        f"The bundles of versions {first_few(old, limit=12)}": sorted(set().union(*old.values())),
        "Downloaded bundles": [folder for folder in downloads if folder not in in_use],
        "Features of other photos and encoders": _unused_features(workspace, in_use),
        "Checkpoints of abandoned jobs": abandoned_checkpoints(workspace),
    }
    left = [f"Versions {first_few((it.version for it in kept), limit=12)} stay as they are."] if kept else []
    if size := freed_bytes([workspace.state / "trials"]):
        left.append(f"The trials of sweeps stay. Delete .paracap/trials when you are done, for {decimal(size)}.")
    with ExitStack() as stack:
        if reason := why_cache_is_left(workspace):
            left.append(f"DVC's cache stays, because {reason}.")
        else:
            cached = unused_outputs(workspace, *_outputs(registry, versions, kept))
            parts["Earlier outputs in DVC's cache"] = stack.enter_context(cached)
        yield Plan({what: paths for what, paths in parts.items() if paths}, left)


def delete(paths: Iterable[Path]) -> None:
    for path in paths:
        if path.is_dir():
            with scratch_folder(path.parent) as aside:  # So that a kill leaves no half of a bundle under its name.
                path.rename(aside / path.name)
        else:
            path.unlink(missing_ok=True)


def freed_bytes(paths: Iterable[Path]) -> int:
    """A file that has hard links frees its space only with the last of them."""
    stats = [file.lstat() for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    links = Counter((stat.st_dev, stat.st_ino) for stat in stats)
    whole = {key: stat.st_size for stat in stats if links[key := (stat.st_dev, stat.st_ino)] == stat.st_nlink}
    return sum(whole.values())


def _kept_versions(registry: Registry, versions: list[Version], keep: int) -> list[Version]:
    current = registry.current() if (registry.workspace.bundle / MANIFEST).exists() else None
    numbers = {it.version for it in [rollback_target(registry), current, *versions[::-1][:keep]] if it}
    return [it for it in versions if it.aliases or it.version in numbers or _is_shared(registry, it)]


def _is_shared(registry: Registry, version: Version) -> bool:
    """A version that was copied to another model, or registered under an earlier name, has the same files."""
    same_run = registry.client.search_model_versions(f"run_id = '{version.run_id}'") if version.bundle else []
    others = (it for it in same_run if it.name != registry.name)
    return any(it.tags.get(BUNDLE_TAG, version.bundle) == version.bundle for it in others)


def _copies(registry: Registry, version: Version) -> set[Path]:
    """Its bundle, which for a migrated version is hard-linked in its run too."""
    stored = registry.bundle(version)
    in_run = registry.workspace.mlflow_artifacts / str(version.run_id) / "artifacts" / stored.path
    return {folder for folder in (stored.local, in_run) if folder and folder.exists()}


def _outputs(registry: Registry, versions: list[Version], kept: list[Version]) -> tuple[set[str], set[str]]:
    """The hashes of every version's stage outputs, and of those that must stay."""
    every, wanted = set(), set()
    for version in versions:
        if version.bundle and ((record := registry.files(version, PROVENANCE)) / LOCK).exists():
            with (record / LOCK).downloading() as file:
                stages = read_stages(file)
            every |= output_hashes(stages.values())
            if version in kept:
                wanted |= output_hashes(stages.values())
            elif not (record / PHOTOS).exists():  # MLflow was not given its texts, which `paracap restore` needs.
                wanted |= output_hashes([stages.get("split", {})])
    return every, wanted


def _unused_features(workspace: Workspace, bundles: list[Path]) -> list[Path]:
    """Nothing while a stage's outputs are missing, since only they say what is in use."""
    if not (workspace.photos_file.exists() and (workspace.encoder / ENCODER_INFO).exists()):
        return []
    encoders = {read_encoder_info(folder).digest[:16] for folder in (workspace.encoder, *trial_encoders(workspace))}
    settings = workspace.settings()
    named = {bare_name(it) for it in (settings.decode.checker, settings.evaluate.checker) if it}
    encoders |= {it.digest[:16] for it in exported_checkers() if bare_name(it.name) in named}
    for bundle in bundles:
        with suppress(ParacapError):
            manifest = read_manifest(bundle)
            encoders.add(manifest.encoder.digest[:16])
            if manifest.decode.checker:
                encoders.add(Checker(bundle).digest[:16])
    photos, unused = {photo.digest for item in load_items(workspace.photos_file) for photo in item.photos}, []
    for folder in workspace.feature_cache.glob("[!.]*"):
        in_use = folder.name in encoders
        unused += [file for file in folder.glob("*/[!.]*") if file.stem not in photos] if in_use else [folder]
    return unused
