"""Keep with each version what it was made from, so that the machine that made it may be thrown away.

That includes the running paracap, as a wheel. Its version number alone leads nowhere: it is on no index.
"""

import base64
import gzip
import hashlib
import json
import platform
import shutil
import subprocess
from contextlib import suppress
from importlib.metadata import distribution, distributions, version
from importlib.util import find_spec
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

from paracap.core.files import file_digest, read_json, value_digest, write_json, write_text
from paracap.core.plugins import source_files
from paracap.core.settings.params import read_yaml, validate, write_params
from paracap.core.workspace import Workspace
from paracap.data.demo.recipe import is_recipe
from paracap.inference.manifest import read_manifest
from paracap.registry.artifacts import Artifact
from paracap.registry.client import may_upload_data
from paracap.registry.lock_file import LOCK, Stages, inputs, read_stages, used_settings

ORIGIN, PHOTOS, SMALL_INPUTS = "origin.json", "photos.jsonl.gz", "inputs.zip"
# Above this an input is no longer source code but weights or features, which are DVC's to keep.
MAX_INPUT_BYTES = 2_000_000
# Any other input may be data, such as what a stage of the user's own reads.
CODE_SUFFIXES = (".py", ".sh", ".yaml", ".yml", ".toml")
# In a checkout these lie apart, and in a wheel one inside the other.
PACKAGES = ("paracap", "paracap.components", "paracap.flows")
WHEEL = b"Wheel-Version: 1.0\nGenerator: paracap\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def save_provenance(target: Artifact) -> None:
    """That of the workspace's bundle. The first record stands."""
    if (target / ORIGIN).exists():
        return
    workspace, with_data = target.workspace, may_upload_data(target.workspace)
    stages, encoder = read_stages(workspace.root / LOCK), read_manifest(workspace.bundle).encoder
    with target.uploading() as folder:
        _copy_project(workspace, stages, folder)
        _pack_small_inputs(workspace, stages, folder / SMALL_INPUTS, with_data)
        if with_data:
            (folder / PHOTOS).write_bytes(gzip.compress(workspace.photos_file.read_bytes(), compresslevel=6))
        _write_wheel(folder)
        write_text(folder / "requirements.txt", _requirements())
    origin = code_tags() | {
        "python": platform.python_version(),
        "workspace.commit": git_commit(workspace.home),
        "encoder": f"{encoder.name}@{encoder.revision}" if encoder.revision else None,
        "photos.folder": read_json(workspace.split_summary)["images"],
        "photos.digest": file_digest(workspace.photos_file),
    }
    with target.uploading() as folder:  # Last, because it says that the rest is there.
        write_json(folder / ORIGIN, origin)


def code_tags() -> dict[str, str]:
    """paracap.commit is left out for a copy that was installed from a plain folder, which records none."""
    digest = value_digest({name: file_digest(file) for name, file in _own_files().items()})
    tags = {"paracap.version": version("paracap"), "paracap.code": digest}
    return tags | ({"paracap.commit": commit} if (commit := _own_commit()) else {})


def git_commit(folder: Path) -> str | None:
    return _git(folder, "rev-parse", "HEAD")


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
    """The user's plugins, a detector's config, the demo's recipe. Never photos, and never .dvc/config's keys."""
    files = {workspace.root / ".dvcignore"}
    for source in source_files(workspace.root, [workspace.settings().gate.metric]):  # The gate is not a stage.
        files.update([source, *source.rglob("*.py")])
    for it in inputs(stages):
        top = workspace.root / it.path
        if it.is_inside and it.size <= MAX_INPUT_BYTES and (not it.is_data or is_recipe(top)):
            is_sent = with_data or it.is_data
            files.update(file for file in (top, *top.rglob("*")) if is_sent or file.suffix in CODE_SUFFIXES)
    with ZipFile(archive, "w", ZIP_DEFLATED, strict_timestamps=False) as packed:
        for file in sorted(filter(_is_source, files)):
            packed.write(file, file.relative_to(workspace.root))


def _write_wheel(folder: Path) -> None:
    """No build back end can do this, since an installed paracap has no pyproject.toml."""
    own, stem = distribution("paracap"), f"paracap-{version('paracap')}"
    info, record = f"{stem}.dist-info", ""
    contents = {name: file.read_bytes() for name, file in _own_files().items()} | {f"{info}/WHEEL": WHEEL}
    contents |= {f"{info}/{name}": (own.read_text(name) or "").encode() for name in ("METADATA", "entry_points.txt")}
    with ZipFile(folder / f"{stem}-py3-none-any.whl", "w", ZIP_DEFLATED) as wheel:
        for name, content in contents.items():
            wheel.writestr(name, content)
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            record += f"{name},sha256={digest},{len(content)}\n"
        wheel.writestr(f"{info}/RECORD", f"{record}{info}/RECORD,,\n")


def _requirements() -> str:
    lines = set()
    for package in distributions():
        if (name := (metadata := package.metadata)["Name"]) and name != "paracap":
            # A package from a path or a URL may share its name with a stranger's on an index.
            elsewhere = "# Not from an index: " if package.read_text("direct_url.json") else ""
            lines.add(f"{elsewhere}{name}=={metadata['Version']}\n")
    return "".join(sorted(lines, key=str.lower))


def _own_folders() -> dict[str, Path]:
    return {name: Path(spec.origin).parent for name in PACKAGES if (spec := find_spec(name)) and spec.origin}


def _own_files() -> dict[str, Path]:
    return {
        f"{package.replace('.', '/')}/{file.relative_to(folder).as_posix()}": file
        for package, folder in _own_folders().items()
        for file in sorted(filter(_is_source, folder.rglob("*")))
    }


def _is_source(path: Path) -> bool:
    return path.is_file() and "__pycache__" not in path.parts


def _own_commit() -> str | None:
    source = json.loads(distribution("paracap").read_text("direct_url.json") or "{}")
    if "vcs_info" in source:
        return source["vcs_info"]["commit_id"]
    folders = _own_folders()
    # An environment may lie inside some other project's repository.
    if not _git(folders["paracap"], "ls-files", "__init__.py") or not (commit := git_commit(folders["paracap"])):
        return None
    edited = _git(folders["paracap"], "status", "--porcelain", "--", *map(str, folders.values()))
    return f"{commit}-dirty" if edited else commit


def _git(folder: Path, *arguments: str) -> str | None:
    with suppress(OSError, subprocess.CalledProcessError):
        command = ["git", "--no-optional-locks", *arguments]
        return subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout.decode().strip()
    return None
