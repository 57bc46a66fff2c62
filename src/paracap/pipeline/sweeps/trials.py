"""Where a grid's trials keep their work: apart from the workspace's own, in folders named by what went into them.

Trials that agree on a step's inputs thus share its folder, within a grid and between grids, and a finished step is
never run again.
"""

import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, read_json, scratch_folder, value_digest, write_json
from paracap.core.items import Split
from paracap.core.progress import note
from paracap.core.settings.schema import Settings, TrainSettings
from paracap.core.settings.sweep import Cell
from paracap.core.workspace import Workspace
from paracap.encoders.sources import encoder_source
from paracap.inference.manifest import ENCODER_INFO
from paracap.metrics.java import find_java

DONE = "done"
SECONDS_BETWEEN_ATTEMPTS = 2.0
SOURCES = {
    "features": ("encoders/*.py", "core/images.py", "core/colour.py"),
    "teb": ("training/teb.py", "text/words.py"),
    "train": ("policies/**/*.py", "training/**/*.py", "metrics/*.py", "text/*.py"),
    "scores": ("export/*.py", "inference/*.py", "evaluation/*.py"),
}

Item = TypeVar("Item")


@dataclass(frozen=True)
class Trial(Workspace):
    """One variant under one seed. The stages' components take it for a workspace."""

    cell: Cell
    split_folder: Path
    scored_split: Split
    writes_at_length: bool  # The baseline also writes all that it can, to be cut to the others' lengths.
    reward_source: tuple[str, ...]  # Digests, from when the user's rewards were imported.

    def __str__(self) -> str:
        return f"{self.cell.variant}, seed {self.cell.seed}"

    def settings(self) -> Settings:
        return self.cell.settings

    @property
    def split(self) -> Path:
        return self.split_folder

    @cached_property
    def features_folder(self) -> Path:
        features = self.settings().features
        on_disk = list(map(_stamps, encoder_source(features, self.root).files))
        return self._folder("features", self.split.name, features.model_dump(), on_disk, _source("features"))

    @property
    def encoder(self) -> Path:
        return self.features_folder / "encoder"

    @property
    def features(self) -> Path:
        return self.features_folder / "features"

    @property
    def bank_file(self) -> Path:
        return self._folder("teb", self.split.name, self.settings().teb.model_dump(), _source("teb")) / "teb.npy"

    def training_folder(self, train: TrainSettings) -> Path:
        upstream = self.features_folder.name, self.bank_file.parent.name
        code = _source("train"), self.reward_source if train.own_rewards else ()
        return self._folder("train", upstream, self.settings().model.model_dump(), train.model_dump(), code)

    @cached_property
    def model(self) -> Path:
        return self.training_folder(self.settings().train)

    @cached_property
    def reports(self) -> Path:
        scoring = self.settings().decode.model_dump(), self.scored_split, self.writes_at_length, _has_java()
        return self._folder("scores", self.model.name, scoring, _source("scores"))

    @property
    def bundle(self) -> Path:
        return self.reports / "bundle"

    @property
    def result_file(self) -> Path:
        return self.reports / "result.json"

    def _folder(self, step: str, *inputs: object) -> Path:
        return _trials(self) / step / value_digest(inputs)[:20]


@dataclass(frozen=True)
class _Splitting(Workspace):
    draft: Path

    @property
    def split(self) -> Path:
        return self.draft


def split_for_trials(workspace: Workspace) -> Path:
    """Read the data as it is now, since only that shows whether it has changed."""
    parent = _trials(workspace) / "split"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent / "lock"), scratch_folder(parent) as scratch:
        draft = _Splitting(workspace.root, workspace.home, scratch / "split")
        import_module("paracap.components.split").run(draft, workspace.settings())
        folder = parent / value_digest([file_digest(draft.photos_file), file_digest(draft.vocabulary_file)])[:20]
        summary, photos = read_json(draft.split_summary), draft.photo_folder()
        if photos.is_relative_to(draft.split):  # The demo draws its scenes there.
            summary["images"] = workspace.relative(folder / photos.relative_to(draft.split))
        if not folder.exists():
            shutil.move(draft.split, folder)
        write_json(folder / draft.split_summary.name, summary)
    return folder


def is_done(folder: Path) -> bool:
    return (folder / DONE).exists()


def once(folder: Path, make: Callable[[], object]) -> bool:
    """Have `folder` made, unless it has been. Returns False if another process is at it."""
    if is_done(folder):
        return True
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / "lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    try:
        if not is_done(folder):
            make()
            (folder / DONE).touch()
    finally:
        lock.release()
    return True


def is_busy(folder: Path) -> bool:
    """Whether another process is making it."""
    if is_done(folder) or not folder.exists():
        return False
    try:
        with FileLock(folder / "lock", blocking=False):
            return False
    except Timeout:
        return True


def share_out(trials: Sequence[Item], attempt: Callable[[Item], bool]) -> None:
    """Attempt each until it returns True. No process waits on a step, so several divide a grid by themselves."""
    left, waiting = list(trials), False
    while blocked := [trial for trial in left if not attempt(trial)]:
        if stuck := len(blocked) == len(left):
            if not waiting:
                note("Waiting for another process, which is at a step that the rest need.")
            time.sleep(SECONDS_BETWEEN_ATTEMPTS)
        left, waiting = blocked, stuck


def trial_encoders(workspace: Workspace) -> list[Path]:
    """The folders of those that any grid has used. A grid may be running, since it takes no lock on the workspace."""
    return [file.parent for file in _trials(workspace).glob(f"features/*/encoder/{ENCODER_INFO}")]


def _trials(workspace: Workspace) -> Path:
    return workspace.state / "trials"


@cache
def _source(step: str) -> str:
    """One table must never mix the results of two versions of the code."""
    root = Path(str(files("paracap")))
    return value_digest([file_digest(file) for pattern in SOURCES[step] for file in sorted(root.glob(pattern))])


@cache
def _has_java() -> bool:
    """A trial that was scored without METEOR is scored again once it can be had."""
    try:
        find_java()
    except ParacapError:
        return False
    return True


def _stamps(path: Path) -> list[tuple[str, int, int]]:
    """Weights or features on disk may be too large to read for each trial."""
    found = [file for file in (path, *sorted(path.rglob("*"))) if file.is_file()]
    return [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in found]
