"""Keep with each version what it was made from, so that the machine that made it may be thrown away.

Versions that differ only in decoding share one run, so each has a folder of its own among their files.
"""

import gzip
import platform
import shutil
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from paracap.core.files import file_digest, read_json, scratch_folder, write_json
from paracap.core.settings.params import read_yaml, validate, write_params
from paracap.core.workspace import Workspace
from paracap.data.demo.recipe import is_recipe
from paracap.inference.manifest import bundle_digest, read_manifest
from paracap.pipeline.lock_file import Stages, inputs, read_stages, used_settings
from paracap.registry.client import may_upload_data
from paracap.registry.own_code import code_tags, git_commit, pack_code
from paracap.registry.version_files import has_file, new_root, part_path
from paracap.registry.versions import Registry, Version

ORIGIN, PHOTOS, SMALL_INPUTS, LOCK = "origin.json", "photos.jsonl.gz", "inputs.zip", "dvc.lock"
# Above this an input is no longer source code but weights or features, which are DVC's to keep.
MOST_BYTES = 2_000_000
# Any other input may be data, such as what a stage of the user's own reads.
CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")


def keep_provenance(registry: Registry, run: str) -> None:
    """Call it before the bundle is registered, so that no version is ever without. The first record stands."""
    workspace, seen = registry.workspace, registry.holding(registry.workspace.bundle)
    files = registry.files(seen) if seen else registry.store(new_root(registry.client, workspace, run).uri)
    path, with_data = part_path("provenance", bundle_digest(workspace.bundle)), may_upload_data(workspace)
    if has_file(files, f"{path}/{ORIGIN}"):
        return
    with scratch_folder(workspace.state) as scratch:
        stages = read_stages(workspace.root / LOCK)
        _copy_project(workspace, stages, scratch)
        _pack_small_inputs(workspace, stages, scratch / SMALL_INPUTS, with_data)
        if with_data:
            (scratch / PHOTOS).write_bytes(gzip.compress(workspace.photos_file.read_bytes(), compresslevel=6))
        pack_code(scratch)
        files.log_artifacts(str(scratch), path)
        write_json(scratch / ORIGIN, _origin(workspace))
        files.log_artifact(str(scratch / ORIGIN), path)  # Last, because it says that the rest is there.


def fetch_provenance(registry: Registry, version: Version, folder: Path, name: str = "") -> Path | None:
    """Download the version's record, or one file of it, under `folder`. None if the version has no such thing."""
    if not has_provenance(registry, version, name or ORIGIN):
        return None
    path = f"{part_path('provenance', str(version.bundle))}/{name}".rstrip("/")
    return Path(registry.files(version).download_artifacts(path, str(folder)))


def has_provenance(registry: Registry, version: Version, name: str) -> bool:
    if not version.bundle:
        return False
    return has_file(registry.files(version), f"{part_path('provenance', version.bundle)}/{name}")


def _copy_project(workspace: Workspace, stages: Stages, folder: Path) -> None:
    for file in (workspace.params_file, workspace.dvc_file):
        shutil.copyfile(file, folder / file.name)
    # It is absent if the stages were called by hand. An empty one says as much.
    (folder / LOCK).write_bytes((workspace.root / LOCK).read_bytes() if stages else b"schema: '2.0'\nstages: {}\n")
    # Someone may have edited an earlier stage's settings while a later one ran.
    written = read_yaml(workspace.params_file)
    if (used := written | used_settings(stages)) != written:
        write_params(folder / workspace.params_file.name, validate(used, "in dvc.lock"))


def _pack_small_inputs(workspace: Workspace, stages: Stages, archive: Path, with_data: bool) -> None:
    """The user's own rewards, a detector's config, the demo's recipe. Never photos, and never .dvc/config's keys."""
    with ZipFile(archive, "w", ZIP_DEFLATED, strict_timestamps=False) as packed:
        files = [workspace.root / ".dvcignore"]
        for it in inputs(stages):
            top = workspace.root / it.path
            if it.is_inside and it.size <= MOST_BYTES and (not it.is_data or is_recipe(top)):
                is_sent = with_data or it.is_data
                files += [file for file in (top, *top.rglob("*")) if is_sent or file.suffix in CODE_SUFFIXES]
        for file in sorted(set(files)):
            if file.is_file() and "__pycache__" not in file.parts:
                packed.write(file, file.relative_to(workspace.root))


def _origin(workspace: Workspace) -> dict[str, str | None]:
    encoder = read_manifest(workspace.bundle).encoder
    return code_tags() | {
        "python": platform.python_version(),
        "workspace.commit": git_commit(workspace.home),
        "encoder": f"{encoder.name}@{encoder.revision}" if encoder.revision else None,
        "photos.folder": read_json(workspace.split_summary)["images"],
        "photos.digest": file_digest(workspace.photos_file),
    }
