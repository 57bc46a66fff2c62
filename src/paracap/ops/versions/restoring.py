"""`paracap restore`: a new workspace with the code, settings and data that a version was made from."""

import gzip
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

from paracap.data.dataset import Photo, load_photos
from paracap.errors import ParacapError, first_few
from paracap.files import file_digest, read_json, replacing_folder, scratch_folder, write_json_lines, write_text
from paracap.ops.running.dependencies import watch_photos
from paracap.ops.running.dvc_store import copy_remotes, present_hash, stored_files
from paracap.ops.running.lock_file import Input, inputs, read_stages
from paracap.ops.scaffold import make_project
from paracap.ops.versions.provenance import LOCK, ORIGIN, PHOTOS, SMALL_INPUTS, fetch_provenance
from paracap.ops.versions.registry import Registry, Version
from paracap.ops.workspace import Workspace
from paracap.progress import note
from paracap.settings.params import edit_params

RECORD = "origin"  # The new workspace's folder for the version's code, and its list of photos.
REBUILT = "data/restored"


@dataclass
class Restored:
    origin: dict[str, str | None]
    trained_by: dict[str, str]  # The tags of its run.
    start_from: int | None
    found: list[str] = field(default_factory=list)  # A sentence for each input.
    is_whole: bool = True


def restore_version(registry: Registry, version: Version, folder: Path) -> Restored:
    """Nothing that the version kept is run, and the folder appears whole or not at all."""
    here, folder = registry.workspace, folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ParacapError(f"{folder} already exists, and is not an empty folder.", "Name another folder.")
    with scratch_folder(here.state) as scratch:
        record = fetch_provenance(registry, version, scratch)
        if record is None or version.run_id is None:
            raise ParacapError(
                f"Version {version.version} was registered without a record of what it was made from.",
                "Its run in MLflow has its settings, its workspace's git commit and the hash of its data.",
            )
        needed = inputs(read_stages(record / LOCK))
        for path in (here.root, *((here.root / it.path).resolve() for it in needed)):
            if folder.is_relative_to(path):
                raise ParacapError(f"{folder} lies inside {path}.", "Name a folder beside it.")
        trained_by = registry.client.get_run(version.run_id).data.tags
        restored = Restored(
            read_json(record / ORIGIN), trained_by, Workspace(record, record).settings().train.start_from
        )
        with replacing_folder(folder) as draft:
            new = Workspace(draft, draft)
            _unpack(record, new)
            _bring_inputs(here, new, needed, restored)
            # It may share the registry, where a model of old data must not replace today's unasked.
            _edit(new, {"gate.promote": "manual"})
            make_project(new, [LOCK, RECORD])
            copy_remotes(here, new)
    return restored


def _unpack(record: Path, new: Workspace) -> None:
    kept = Path(shutil.move(record, new.root / RECORD))
    with ZipFile(kept / SMALL_INPUTS) as packed:
        packed.extractall(new.root)
    for name in (new.params_file.name, new.dvc_file.name, LOCK):
        shutil.copyfile(kept / name, new.root / name)
    (kept / PHOTOS).with_suffix("").write_bytes(gzip.decompress((kept / PHOTOS).read_bytes()))
    for name in (SMALL_INPUTS, PHOTOS):
        (kept / name).unlink()


def _bring_inputs(here: Workspace, new: Workspace, needed: list[Input], restored: Restored) -> None:
    packed = [it for it in needed if it.is_inside and present_hash(here, new.root / it.path) == it.md5]
    if packed:
        restored.found.append(f"Kept with the version: {first_few(it.path for it in packed)}.")
    sources = {it: _find(here, it) for it in needed if it not in packed}
    data_is_exact = any(it.is_data for it in needed) and all(sources[it] for it in sources if it.is_data)
    for it, source in sources.items():
        if it.is_data and not data_is_exact:
            continue
        if source is None:
            restored.found.append(f"{it.path} has changed or gone since, and DVC holds no copy of it.")
            restored.is_whole = False
        else:
            restored.found.append(_place(new, it, source))
    if not data_is_exact:
        _rebuild_data(here, new, restored)


def _find(here: Workspace, it: Input) -> Path | dict[str, Path] | None:
    if present_hash(here, here.root / it.path) == it.md5:
        return here.root / it.path
    try:
        return stored_files(here, it.md5) if it.is_inside else None
    except ParacapError as error:
        note(f"DVC could not be asked for {it.path}. {error.cause}")
        return None


def _place(new: Workspace, it: Input, source: Path | dict[str, Path]) -> str:
    target = new.root / it.path
    if isinstance(source, dict):
        for name, file in source.items():
            _copy(file, target / name)
        return f"{it.path} is not on hand as it was, so DVC's copy from then is used."
    if not it.is_inside:
        data = new.settings().data
        if keys := [key for key in ("path", "images") if it.path.startswith("..") and _names(getattr(data, key), it)]:
            _edit(new, {f"data.{key}": source.resolve().as_posix() for key in keys})
        return f"{it.path} is unchanged, and is read where it lies."
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        _copy(source, target)
    return f"{it.path} is unchanged, and was copied."


def _rebuild_data(here: Workspace, new: Workspace, restored: Restored) -> None:
    """The version knows each photo's checksum, split and texts, so only the photos themselves need be on hand."""
    photos, folder = load_photos((new.root / RECORD / PHOTOS).with_suffix("")), new.root / REBUILT
    then, now = here.root / str(restored.origin["photos.folder"]), {}
    if here.photos_file.exists():
        now = {photo.digest: here.photo_folder() / photo.image for photo in load_photos(here.photos_file)}
    rows, lost = [], []
    for photo in photos:
        places = (then / photo.image, now.get(photo.digest))
        if file := next((it for it in places if it and it.is_file() and file_digest(it) == photo.digest), None):
            _copy(file, folder / "images" / _name(photo))
            rows += [{"image": _name(photo), "text": text, "split": photo.split} for text in photo.texts]
        else:
            lost.append(photo.image)
    write_json_lines(folder / "texts.jsonl", rows)
    settings: dict[str, str | None] = {"path": f"{REBUILT}/texts.jsonl", "images": f"{REBUILT}/images", "group": None}
    settings |= {f"{column}_column": column for column in ("image", "text", "split")}
    _edit(new, {f"data.{key}": value for key, value in settings.items()})
    watch_photos(new, new.settings().data)
    restored.found.append("The data on hand differs from this version's, and DVC holds no copy of that.")
    rebuilt = f"{REBUILT} has its texts and splits, and"
    if lost:
        restored.is_whole = False
        restored.found.append(
            f"{rebuilt} only {len(photos) - len(lost):,} of its {len(photos):,} photos."
            f" These have changed or gone: {first_few(lost)}."
        )
    else:
        restored.found.append(f"{rebuilt} all its {len(photos):,} photos, each found by its checksum.")


def _name(photo: Photo) -> str:
    """Its own, unless that would lead out of the folder."""
    path = Path(photo.image)
    return photo.digest + path.suffix if path.is_absolute() or ".." in path.parts else photo.image


def _names(setting: str | None, it: Input) -> bool:
    return setting is not None and os.path.normpath(setting) == os.path.normpath(it.path)


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


def _edit(new: Workspace, values: dict[str, str | None]) -> None:
    assignments = [f"{key}={'null' if value is None else value}" for key, value in values.items()]
    write_text(new.params_file, edit_params(new.params_file, assignments))
