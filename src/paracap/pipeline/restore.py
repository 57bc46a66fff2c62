"""`paracap restore`: a new workspace with the code, settings and data that a version was made from."""

import gzip
import os
import shutil
from pathlib import Path
from zipfile import ZipFile

from paracap.core.errors import ParacapError, first_few
from paracap.core.files import (
    file_digest,
    read_json,
    remove,
    replacing_folder,
    write_json,
    write_json_lines,
    write_text,
)
from paracap.core.items import Item, own_fields
from paracap.core.settings.params import edit_params, is_pinned
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.data.reviews import ReviewLog
from paracap.inference.manifest import VOCABULARY
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.pipeline.dvc_store import copy_remotes, present_hash, stored_files
from paracap.pipeline.inputs import scan_data, scan_reviews
from paracap.pipeline.reviews import saved_copy
from paracap.pipeline.scaffold import make_project
from paracap.pipeline.stages import REVIEWS
from paracap.registry.artifacts import PROVENANCE, Artifact
from paracap.registry.lock_file import LOCK, Input, inputs, output_hashes, read_stages
from paracap.registry.provenance import ORIGIN, PHOTOS, SMALL_INPUTS
from paracap.registry.versions import Registry, Version

RECORD = "origin"  # The new workspace's folder for the version's code, and its list of photos.
REBUILT = "data/restored"


def restore_version(registry: Registry, version: Version, folder: Path) -> "Restoration":
    """Nothing that the version kept is run, and the folder appears whole or not at all."""
    here, folder = registry.workspace, folder.resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ParacapError(f"{folder} already exists, and is not an empty folder.", "Name another folder.")
    if not (version.bundle and (registry.files(version, PROVENANCE) / ORIGIN).exists()):
        raise ParacapError(
            f"Version {version.version} was registered without a record of what it was made from.",
            "If it was pulled, restore it where it was trained."
            " Else its run in MLflow has its settings, its workspace's git commit and the hash of its data.",
        )
    with registry.files(version, PROVENANCE).downloading() as record:
        for path in (here.root, *((here.root / it.path).resolve() for it in inputs(read_stages(record / LOCK)))):
            if folder.is_relative_to(path):
                raise ParacapError(f"{folder} lies inside {path}.", "Name a folder beside it.")
        with replacing_folder(folder) as temp:
            new = Workspace(temp, temp)
            restoration = Restoration(here, new, record)
            restoration.bring_inputs()
            restoration.pin_models(registry.bundle(version))
            # It may share the registry, where a model of old data must not replace today's unasked.
            restoration.edit({"gate.promote": "manual"})
            update_dvc_file(new)
            make_project(new, [LOCK, RECORD])
            copy_remotes(here, new)
    return restoration


class Restoration:
    """Fills the workspace `new` from a version's provenance, and from what `here` still has."""

    def __init__(self, here: Workspace, new: Workspace, record: Path) -> None:
        self.here, self.new, self.record = here, new, Path(shutil.move(record, new.root / RECORD))
        self.origin, self.stages = read_json(self.record / ORIGIN), read_stages(self.record / LOCK)
        self.found: list[str] = []  # A sentence for each input.
        self.is_complete = True
        with ZipFile(self.record / SMALL_INPUTS) as packed:
            packed.extractall(new.root)
        (self.record / SMALL_INPUTS).unlink()
        for name in (new.params_file.name, new.dvc_file.name, LOCK):
            shutil.copyfile(self.record / name, new.root / name)
        if (photos := self.record / PHOTOS).exists():
            photos.with_suffix("").write_bytes(gzip.decompress(photos.read_bytes()))
            photos.unlink()

    def edit(self, values: dict[str, str]) -> None:
        assignments = [f"{key}={value}" for key, value in values.items()]
        write_text(self.new.params_file, edit_params(self.new.params_file, assignments))

    def pin_models(self, bundle: Artifact) -> None:
        """To the commits of its Hugging Face models, which paracap 0.1.0 did not write into params.yaml."""
        settings = self.new.settings()
        used = [("features.encoder", settings.features.encoder, self.origin["encoder"])]
        if settings.model.base_model and (bundle / VOCABULARY).exists():
            with (bundle / VOCABULARY).downloading() as file:
                used.append(("model.base", settings.model.base, read_json(file).get("base")))
        for key, name, pin in used:
            if pin and is_pinned(pin) and pin.partition("@")[0] == name.partition("@")[0]:
                self.edit({key: pin})

    def bring_inputs(self) -> None:
        needed = [it for it in inputs(self.stages) if it.path not in REVIEWS]
        if packed := [
            it for it in needed if it.is_inside and present_hash(self.here, self.new.root / it.path) == it.md5
        ]:
            self.found.append(f"Kept with the version: {first_few(it.path for it in packed)}.")
        sources = {it: self._find(it) for it in needed if it not in packed}
        data_is_exact = any(it.is_data for it in needed) and all(sources[it] for it in sources if it.is_data)
        data_is_exact = data_is_exact and self._bring_reviews() and self._bring_scanned()
        for it, source in sources.items():
            if source and (data_is_exact or not it.is_data):
                self.found.append(self._place(it, source))
            elif not it.is_data:
                self._lost(f"{it.path} has changed or gone since, and DVC holds no copy of it.")
        if data_is_exact and self.new.reviews_file.exists():
            self.found.append(f"{self.new.reviews_file.name} has the reviews of that day.")
        if not data_is_exact:
            for path in (self.new.reviews_file, self.new.reviewed_photos):  # The rebuilt data has their texts.
                remove(path)
            self.found.append("The data on hand differs from this version's, and DVC holds no copy of that.")
            if photo_list := self._photo_list():
                self._rebuild_data(load_items(photo_list))
            else:
                self._lost(
                    "MLflow was not given its texts (mlflow.upload_data), and DVC holds no copy of its split."
                    " Run this command in the workspace that trained it, or `dvc push --run-cache` there."
                )

    def _bring_reviews(self) -> bool:
        """False if the log of that day, or a photo that it names, is not to be had."""
        recorded = {it.path: it for it in inputs(self.stages)}
        if not (log := recorded.get(self.new.reviews_file.name)):
            return True
        if (content := saved_copy(self.here, log.md5, log.size)) is None:
            return False
        self.new.reviews_file.write_bytes(content)
        names = {name for entries in ReviewLog(self.new).entries().values() for it in entries for name in it.photos}
        files = {file.name: file for file in self.here.reviewed_photos.glob("*")}
        if not names <= files.keys() and (folder := recorded.get(self.new.reviewed_photos.name)):
            files |= stored_files(self.here, folder.md5) or {}
        for name in names & files.keys():
            _copy(files[name], self.new.reviewed_photos / name)
        return names <= files.keys()

    def _bring_scanned(self) -> bool:
        """Linked folders, split lists and outside photos. dvc.lock has one hash for all, so False if any differs."""
        recorded = output_hashes([self.stages.get("scan", {})])
        now = scan_data(self.here, self.new.settings().data)
        now.pop("reviews", None)
        now |= scan_reviews(self.new)
        for digests in (dict[str, str](), now["digests"]):  # The version may have had none.
            write_json(self.new.scan_file, now | {"digests": digests})
            if not recorded or present_hash(self.here, self.new.scan_file) in recorded:
                for name in digests:
                    if not (Path(name).is_absolute() or ".." in Path(name).parts):
                        _copy(self.here.root / name, self.new.root / name)
                return True
        return False

    def _find(self, it: Input) -> Path | dict[str, Path] | None:
        if present_hash(self.here, self.here.root / it.path) == it.md5:
            return self.here.root / it.path
        return stored_files(self.here, it.md5) if it.is_inside else None

    def _place(self, it: Input, source: Path | dict[str, Path]) -> str:
        target = self.new.root / it.path
        if isinstance(source, dict):
            for name, file in source.items():
                _copy(file, target / name)
            return f"{it.path} is not on hand as it was, so DVC's copy from then is used."
        if it.is_inside:
            _copy(source, target)
            return f"{it.path} is unchanged, and was copied."
        for key, setting in self.new.settings().data.model_dump(include={"path", "images"}).items():
            if setting and it.path.startswith("..") and os.path.normpath(setting) == os.path.normpath(it.path):
                self.edit({f"data.{key}": source.resolve().as_posix()})
        return f"{it.path} is unchanged, and is read where it lies."

    def _photo_list(self) -> Path | None:
        """The version's own copy, or else the split stage's output of that day."""
        for file in ((self.record / PHOTOS).with_suffix(""), self.here.photos_file):
            if file.exists() and file_digest(file) == self.origin["photos.digest"]:
                return file
        md5 = min(output_hashes([self.stages.get("split", {})]), default=None)
        return files.get(self.here.photos_file.name) if md5 and (files := stored_files(self.here, md5)) else None

    def _rebuild_data(self, items: list[Item]) -> None:
        """The version knows each photo's checksum, split and texts, so only the photos themselves need be on hand."""
        here, folder, rows, lost = self.here, self.new.root / REBUILT, [], []
        today = load_items(here.photos_file) if here.photos_file.exists() else []
        on_hand = {photo.digest: here.photo_folder() / photo.image for item in today for photo in item.photos}
        names = {}
        for photo in (photos := dict.fromkeys(photo for item in items for photo in item.photos)):
            path = Path(photo.image)
            places = (here.root / self.origin["photos.folder"] / path, on_hand.get(photo.digest))
            if file := next((it for it in places if it and it.is_file() and file_digest(it) == photo.digest), None):
                # Under its own name, unless that would lead out of the folder.
                names[photo] = photo.digest + path.suffix if path.is_absolute() or ".." in path.parts else photo.image
                _copy(file, folder / "images" / names[photo])
            else:
                lost.append(photo.image)
        for item in items:
            if own := [names[photo] for photo in item.photos if photo in names]:
                # Its groups' names are not on record, and without them the split would reserve other photos of val.
                split = "test" if item.reserved else item.split
                rows += [
                    {**own_fields(item.fields), "image": own, "text": text, "split": split} for text in item.references
                ]
        write_json_lines(folder / "texts.jsonl", rows)
        self.edit({"data.path": f"{REBUILT}/texts.jsonl", "data.images": f"{REBUILT}/images", "data.group": "null"})
        self.edit({f"data.{column}_column": column for column in ("image", "text", "split")})
        rebuilt, count = f"{REBUILT} has its texts and splits, and", len(photos)
        if lost:
            gone = f"These have changed or gone: {first_few(lost)}."
            self._lost(f"{rebuilt} only {count - len(lost):,} of its {count:,} photos. {gone}")
        else:
            self.found.append(f"{rebuilt} all its {count:,} photos, each found by its checksum.")
        if any(item.reserved for item in items):
            self.found.append("The val photos that were kept for the gate are in test there.")

    def _lost(self, sentence: str) -> None:
        self.found.append(sentence)
        self.is_complete = False


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
