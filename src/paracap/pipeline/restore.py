"""`paracap restore`: a new workspace with the code, settings and data that a version was made from."""

import gzip
import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from zipfile import ZipFile

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import file_digest, read_json, replacing_folder, scratch_folder, write_json_lines, write_text
from paracap.core.items import Item
from paracap.core.progress import note
from paracap.core.settings.params import edit_params, is_pinned
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.inference.manifest import VOCABULARY
from paracap.pipeline.dvc_store import copy_remotes, present_hash, stored_files
from paracap.pipeline.inputs import watch_photos
from paracap.pipeline.lock_file import Input, inputs, read_stages, split_hash
from paracap.pipeline.scaffold import make_project
from paracap.registry.local_registry import BUNDLE_IN_MODEL
from paracap.registry.provenance import LOCK, ORIGIN, PHOTOS, SMALL_INPUTS, fetch_provenance
from paracap.registry.version_files import has_file, part_path
from paracap.registry.versions import Registry, Version

RECORD = "origin"  # The new workspace's folder for the version's code, and its list of photos.
REBUILT = "data/restored"


@dataclass
class Restored:
    origin: dict[str, str | None]
    trained_by: dict[str, str] | None  # The tags of its run, while that exists.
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
        if record is None:
            raise ParacapError(
                f"Version {version.version} was registered without a record of what it was made from.",
                "Its run in MLflow has its settings, its workspace's git commit and the hash of its data.",
            )
        needed = inputs(read_stages(record / LOCK))
        for path in (here.root, *((here.root / it.path).resolve() for it in needed)):
            if folder.is_relative_to(path):
                raise ParacapError(f"{folder} lies inside {path}.", "Name a folder beside it.")
        trained_by = run.data.tags if (run := registry.run_of(version)) else None
        restored = Restored(
            read_json(record / ORIGIN), trained_by, Workspace(record, record).settings().train.start_from
        )
        with replacing_folder(folder) as draft:
            new = Workspace(draft, draft)
            _unpack(record, new)
            _bring_inputs(here, new, needed, restored)
            # It may share the registry, where a model of old data must not replace today's unasked.
            _edit(new, {"gate.promote": "manual"} | _pins(registry, version, new, restored))
            watch_photos(new, new.settings().data)
            make_project(new, [LOCK, RECORD])
            copy_remotes(here, new)
    return restored


def _unpack(record: Path, new: Workspace) -> None:
    kept = Path(shutil.move(record, new.root / RECORD))
    with ZipFile(kept / SMALL_INPUTS) as packed:
        packed.extractall(new.root)
    for name in (new.params_file.name, new.dvc_file.name, LOCK):
        shutil.copyfile(kept / name, new.root / name)
    (kept / SMALL_INPUTS).unlink()
    if (kept / PHOTOS).exists():
        (kept / PHOTOS).with_suffix("").write_bytes(gzip.decompress((kept / PHOTOS).read_bytes()))
        (kept / PHOTOS).unlink()


def _pins(registry: Registry, version: Version, new: Workspace, restored: Restored) -> dict[str, str | None]:
    """The commits of its Hugging Face models, which an earlier paracap did not write into params.yaml."""
    settings = new.settings()
    used = [("features.encoder", settings.features.encoder, restored.origin["encoder"])]
    path = f"{part_path('models', str(version.bundle))}/{BUNDLE_IN_MODEL}/{VOCABULARY}"
    if settings.model.policy == "pretrained" and has_file(files := registry.files(version), path):
        with scratch_folder(registry.workspace.state) as scratch:
            base = read_json(Path(files.download_artifacts(path, str(scratch)))).get("base")
        used.append(("model.base", settings.model.base, base))
    return {
        key: pin
        for key, name, pin in used
        if pin and is_pinned(pin) and pin.partition("@")[0] == name.partition("@")[0]
    }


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
    if data_is_exact:
        return
    restored.found.append("The data on hand differs from this version's, and DVC holds no copy of that.")
    if photo_list := _photo_list(here, new, restored):
        _rebuild_data(here, new, load_items(photo_list), restored)
    else:
        restored.is_whole = False
        restored.found.append(
            "MLflow was not given its texts (mlflow.upload_data), and DVC holds no copy of its split."
            " Give this command in the workspace that trained it, or `dvc push --run-cache` there."
        )


def _photo_list(here: Workspace, new: Workspace, restored: Restored) -> Path | None:
    """The version's own copy, or else the split stage's output of that day."""
    if (kept := (new.root / RECORD / PHOTOS).with_suffix("")).exists():
        return kept
    if here.photos_file.exists() and file_digest(here.photos_file) == restored.origin["photos.digest"]:
        return here.photos_file
    md5 = split_hash(read_stages(new.root / LOCK))
    files = _stored(here, here.relative(here.split), md5) if md5 else None
    return files.get(here.photos_file.name) if files else None


def _find(here: Workspace, it: Input) -> Path | dict[str, Path] | None:
    if present_hash(here, here.root / it.path) == it.md5:
        return here.root / it.path
    return _stored(here, it.path, it.md5) if it.is_inside else None


def _stored(here: Workspace, path: str, md5: str) -> dict[str, Path] | None:
    try:
        return stored_files(here, md5)
    except ParacapError as error:
        note(f"DVC could not be asked for {path}. {error.cause}")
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


def _rebuild_data(here: Workspace, new: Workspace, photos: list[Item], restored: Restored) -> None:
    """The version knows each photo's checksum, split and texts, so only the photos themselves need be on hand."""
    folder = new.root / REBUILT
    then, now = here.root / str(restored.origin["photos.folder"]), {}
    if here.photos_file.exists():
        now = {item.photo.digest: here.photo_folder() / item.photo.image for item in load_items(here.photos_file)}
    rows, lost = [], []
    for item in photos:
        places = (then / item.photo.image, now.get(item.photo.digest))
        if file := next((it for it in places if it and it.is_file() and file_digest(it) == item.photo.digest), None):
            _copy(file, folder / "images" / _name(item))
            # Its groups' names are not on record, and without them the split stage would reserve other photos of val.
            split = "test" if item.reserved else item.split
            rows += [{"image": _name(item), "text": text, "split": split} for text in item.references]
        else:
            lost.append(item.photo.image)
    write_json_lines(folder / "texts.jsonl", rows)
    settings: dict[str, str | None] = {"path": f"{REBUILT}/texts.jsonl", "images": f"{REBUILT}/images", "group": None}
    settings |= {f"{column}_column": column for column in ("image", "text", "split")}
    _edit(new, {f"data.{key}": value for key, value in settings.items()})
    rebuilt = f"{REBUILT} has its texts and splits, and"
    if lost:
        restored.is_whole = False
        restored.found.append(
            f"{rebuilt} only {len(photos) - len(lost):,} of its {len(photos):,} photos."
            f" These have changed or gone: {first_few(lost)}."
        )
    else:
        restored.found.append(f"{rebuilt} all its {len(photos):,} photos, each found by its checksum.")
    if any(item.reserved for item in photos):
        restored.found.append("The val photos that were kept for the gate are in test there.")


def _name(item: Item) -> str:
    """Its own, unless that would lead out of the folder."""
    path = Path(item.photo.image)
    return item.photo.digest + path.suffix if path.is_absolute() or ".." in path.parts else item.photo.image


def _names(setting: str | None, it: Input) -> bool:
    return setting is not None and os.path.normpath(setting) == os.path.normpath(it.path)


def _copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, target)


def _edit(new: Workspace, values: dict[str, str | None]) -> None:
    assignments = [f"{key}={'null' if value is None else value}" for key, value in values.items()]
    write_text(new.params_file, edit_params(new.params_file, assignments))
