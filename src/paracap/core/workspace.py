"""A workspace: a DVC project with paracap's stages, and where each thing lives in it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import regex
from filelock import FileLock, Timeout

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.items import in_split
from paracap.core.settings.params import read_names, read_params
from paracap.core.settings.schema import NameSettings, Settings
from paracap.data.dataset import load_items

WORKSPACE_FORMAT = 1
CHECK_PHOTOS = 8
# Names the workspace whose lock a parent process holds, so that the stages it starts do not wait for it.
LOCK_HELD = "PARACAP_LOCK_HELD"
LOCK_HOLDER = "PARACAP_LOCK_HOLDER"  # That process's number.
STATE = ".paracap"


class NoWorkspaceError(ParacapError):
    """No folder above this one is a workspace."""


class BusyError(ParacapError):
    """Another run holds the workspace's lock."""


@dataclass(frozen=True)
class Workspace:
    root: Path  # Where params.yaml is, and where the stages write.
    home: Path  # Where MLflow and the caches are. Not the root under `dvc exp run --temp`, whose root is a copy.

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        start = (start or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if cls(folder, folder).unfinished_mark.exists():
                raise ParacapError(f"`paracap init` did not finish making {folder}.", "Give the same command again.")
            if _is_workspace(folder):
                outer = Path(os.environ.get("DVC_ROOT", folder)).resolve()
                return cls(folder, outer if folder.is_relative_to(outer / ".dvc" / "tmp") else folder)
        raise NoWorkspaceError(
            f"{start} is not inside a paracap workspace.", "Change into one, or make one with `paracap init DIR`."
        )

    def settings(self) -> Settings:
        return read_params(self.params_file)

    def names(self) -> NameSettings:
        return read_names(self.params_file)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """DVC locks a path at a time, which would let two runs take turns at the stages."""
        if os.environ.get(LOCK_HELD) == str(self.home):
            yield
            return
        self.state.mkdir(exist_ok=True)
        lock = FileLock(self.state / "lock")
        try:
            # Queued experiments each have their own copy, so they can wait their turn.
            lock.acquire(blocking=self.root != self.home)
        except Timeout:
            raise BusyError(f"Another run is using {self.home}.", "Wait for it to end, or stop it.") from None
        os.environ.update({LOCK_HELD: str(self.home), LOCK_HOLDER: str(os.getpid())})
        try:
            yield
        finally:
            del os.environ[LOCK_HELD], os.environ[LOCK_HOLDER]
            lock.release()

    def photo_folder(self) -> Path:
        """Where the split stage found the photos."""
        return self.root / read_json(self.split_summary)["images"]

    def check_photos(self) -> list[Path]:
        """The validation photos that exported graphs are checked on."""
        folder = self.photo_folder()
        return [folder / item.photo.image for item in in_split(load_items(self.photos_file), "val")[:CHECK_PHOTOS]]

    def relative(self, path: Path) -> str:
        """A path as it is stored: relative if it is inside the workspace, so that it moves with it."""
        path = Path(os.path.normpath(path.absolute()))
        for candidate in (path, path.resolve()):
            if candidate.is_relative_to(self.root):
                return candidate.relative_to(self.root).as_posix()
        return path.resolve().as_posix()

    @property
    def params_file(self) -> Path:
        return self.root / "params.yaml"

    @property
    def dvc_file(self) -> Path:
        return self.root / "dvc.yaml"

    # The stages' outputs, as dvc.yaml declares them.

    @property
    def split(self) -> Path:
        return self.root / "artifacts" / "split"

    @property
    def photos_file(self) -> Path:
        return self.split / "photos.jsonl"

    @property
    def vocabulary_file(self) -> Path:
        return self.split / "vocabulary.json"

    @property
    def split_summary(self) -> Path:
        return self.split / "summary.json"

    @property
    def demo_scenes(self) -> Path:
        return self.split / "demo"

    @property
    def encoder(self) -> Path:
        return self.root / "artifacts" / "encoder"

    @property
    def features(self) -> Path:
        return self.root / "artifacts" / "features"

    @property
    def bank_file(self) -> Path:
        return self.root / "artifacts" / "teb.npy"

    @property
    def model(self) -> Path:
        return self.root / "artifacts" / "model"

    @property
    def bundle(self) -> Path:
        return self.root / "artifacts" / "bundle"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    # What must outlive a stage. DVC deletes a stage's outputs before it runs.

    @property
    def state(self) -> Path:
        return self.home / STATE

    @property
    def unfinished_mark(self) -> Path:
        """It stands while `paracap init` writes."""
        return self.state / "unfinished"

    @property
    def prefect_database(self) -> Path:
        return self.state / "prefect" / "prefect.db"

    @property
    def mlflow_database(self) -> Path:
        # MLflow's own default, so `mlflow ui` and `load_model` need no setting inside a workspace.
        return self.home / "mlflow.db"

    @property
    def mlflow_artifacts(self) -> Path:
        return self.home / "mlartifacts"

    @property
    def fetched_photos(self) -> Path:
        # Not under `state`, which may be deleted: the later stages read these, and a link may have died since.
        return self.home / "fetched"

    @property
    def feature_cache(self) -> Path:
        return self.state / "features"


def _is_workspace(folder: Path) -> bool:
    dvc_file = folder / "dvc.yaml"
    marker = regex.search(rb"paracap_workspace: *(\d+)", dvc_file.read_bytes()) if dvc_file.is_file() else None
    if marker and int(marker[1]) > WORKSPACE_FORMAT:
        raise ParacapError(
            f"The workspace {folder} has format {int(marker[1])}, and this paracap reads up to {WORKSPACE_FORMAT}.",
            "Upgrade paracap.",
        )
    return marker is not None
