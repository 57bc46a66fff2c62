"""`paracap clean`: find what takes room and is not needed. The caller holds the workspace's lock."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import remove, scratch_folder
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.inference.manifest import ENCODER_INFO, MANIFEST, read_encoder_info, read_manifest
from paracap.pipeline.checkpoints import abandoned_checkpoints
from paracap.pipeline.dvc_store import spare_outputs, why_cache_is_left
from paracap.pipeline.lock_file import Stages, output_hashes, read_stages, split_hash
from paracap.pipeline.sweeps.trials import trial_encoders
from paracap.registry.local_registry import BUNDLE_IN_MODEL, BUNDLE_TAG
from paracap.registry.promotion import rollback_target
from paracap.registry.provenance import LOCK, PHOTOS, fetch_provenance, has_provenance
from paracap.registry.sharing import own_bundle
from paracap.registry.version_files import part_path
from paracap.registry.versions import Registry, Version


@dataclass
class Plan:
    parts: dict[str, list[Path]] = field(default_factory=dict)  # What would go, under what it is.
    left: list[str] = field(default_factory=list)  # A sentence for each thing that one might expect among those.

    @property
    def paths(self) -> list[Path]:
        return [path for paths in self.parts.values() for path in paths]


@contextmanager
def planning(registry: Registry, keep: int) -> Iterator[Plan]:
    """`keep` is how many of the newest versions stay, beside those that must. DVC is locked while the plan is held."""
    workspace, versions, plan = registry.workspace, registry.versions(), Plan()
    kept = _kept_versions(registry, versions, keep)
    bundles = {it.version: folder for it in versions if (folder := own_bundle(registry, it)) and folder.exists()}
    downloads = list((workspace.state / "bundles").glob("[!.]*"))
    kept_names = {it.bundle[:16] for it in kept if it.bundle}
    kept_bundles = [bundles[it.version] for it in kept if it.version in bundles]
    kept_bundles += [folder for folder in downloads if folder.name in kept_names]

    old = {it.version: bundles[it.version] for it in versions if it.version in bundles and it not in kept}
    old = {number: folder for number, folder in old.items() if folder not in kept_bundles}
    linked = {_in_run(workspace, it) for it in versions if it.version in old}
    old_folders = {*old.values(), *filter(Path.exists, linked)}
    plan.parts[f"The bundles of versions {first_few(old, limit=12)}"] = sorted(old_folders)
    plan.parts["Downloaded bundles"] = [folder for folder in downloads if folder not in kept_bundles]
    plan.parts["Features of other photos and encoders"] = _spare_features(workspace, kept_bundles)
    plan.parts["Checkpoints of jobs that were given up"] = abandoned_checkpoints(workspace)
    if kept:
        plan.left.append(f"Versions {first_few((it.version for it in kept), limit=12)} stay as they are.")
    if size := freed_bytes([workspace.state / "trials"]):
        plan.left.append(f"The trials of grids stay. Delete .paracap/trials when you are done, for {in_units(size)}.")
    with ExitStack() as stack:
        if reason := why_cache_is_left(workspace):
            plan.left.append(f"DVC's cache stays, because {reason}.")
        else:
            stages = {it.version: _stages(registry, it) for it in versions}
            ours, wanted = (
                {md5 for it in each for md5 in output_hashes(stages[it.version].values())} for each in (versions, kept)
            )
            # For `paracap restore`, where MLflow was not given a version's texts.
            unlisted = (it for it in versions if not has_provenance(registry, it, PHOTOS))
            wanted |= {md5 for it in unlisted if (md5 := split_hash(stages[it.version]))}
            plan.parts["Earlier outputs in DVC's cache"] = stack.enter_context(spare_outputs(workspace, ours, wanted))
        plan.parts = {what: paths for what, paths in plan.parts.items() if paths}
        yield plan


def carry_out(paths: Iterable[Path]) -> None:
    for path in paths:
        # Aside first, so that a kill leaves no half of a bundle under its name.
        if path.is_dir():
            with scratch_folder(path.parent) as aside:
                path.rename(aside / path.name)
        else:
            remove(path)


def freed_bytes(paths: Iterable[Path]) -> int:
    """A file that has hard links frees its room only with the last of them."""
    stats = [file.lstat() for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    links = Counter((stat.st_dev, stat.st_ino) for stat in stats)
    whole = {key: stat.st_size for stat in stats if links[key := (stat.st_dev, stat.st_ino)] == stat.st_nlink}
    return sum(whole.values())


def in_units(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB" if size >= 1e5 else f"{size / 1e3:.0f} kB"


def _kept_versions(registry: Registry, versions: list[Version], keep: int) -> list[Version]:
    bundle = registry.workspace.bundle
    needed = [rollback_target(registry), registry.holding(bundle) if (bundle / MANIFEST).exists() else None]
    numbers = {it.version for it in [*needed, *versions[::-1][:keep]] if it}
    return [it for it in versions if it.aliases or it.version in numbers or _is_lent(registry, it)]


def _is_lent(registry: Registry, version: Version) -> bool:
    """A version that was copied to another model, or registered under an earlier name, has the same files."""
    if not (version.run_id and version.bundle):
        return False
    same_run = registry.client.search_model_versions(f"run_id = '{version.run_id}'")
    return any(
        it.name != registry.name and it.tags.get(BUNDLE_TAG, version.bundle) == version.bundle for it in same_run
    )


def _in_run(workspace: Workspace, version: Version) -> Path:
    """A migrated version's bundle is linked here too."""
    run = workspace.mlflow_artifacts / str(version.run_id) / "artifacts"
    return run / part_path("models", str(version.bundle)) / BUNDLE_IN_MODEL


def _stages(registry: Registry, version: Version) -> Stages:
    with scratch_folder(registry.workspace.state) as scratch:
        lock = fetch_provenance(registry, version, scratch, LOCK)
        return read_stages(lock) if lock else {}


def _spare_features(workspace: Workspace, kept_bundles: list[Path]) -> list[Path]:
    """Nothing while a stage's outputs are missing, since only they say what is in use."""
    if not (workspace.photos_file.exists() and (workspace.encoder / ENCODER_INFO).exists()):
        return []
    encoders = {read_encoder_info(workspace.encoder).digest[:16]}
    encoders.update(read_encoder_info(folder).digest[:16] for folder in trial_encoders(workspace))
    for bundle in kept_bundles:
        with suppress(ParacapError):
            encoders.add(read_manifest(bundle).encoder.digest[:16])
    photos, spare = {item.photo.digest for item in load_items(workspace.photos_file)}, []
    for folder in workspace.feature_cache.glob("[!.]*"):
        in_use = folder.name in encoders
        spare += [file for file in folder.glob("*/[!.]*") if file.stem not in photos] if in_use else [folder]
    return spare
