"""A workspace: a DVC project with paracap's stages, and where each thing lives in it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.settings.params import read_names, read_params
from paracap.core.settings.schema import DataSettings, NameSettings, Settings

FORMAT_KEY, WORKSPACE_FORMAT = "paracap_workspace", 2
# Names the workspace whose lock a parent process holds, so that the stages it starts do not wait for it.
LOCK_HELD = "PARACAP_LOCK_HELD"
LOCK_HOLDER = "PARACAP_LOCK_HOLDER"  # That process's id.
STATE = ".paracap"


class NoWorkspaceError(ParacapError):
    """No folder above this one is a workspace."""


class BusyError(ParacapError):
    """Another run holds the workspace's lock."""


@dataclass(frozen=True)
class _Path:
    """An attribute that reads as `workspace.base_folder(owner) / name`."""

    owner: str
    name: str

    def __get__(self, workspace: "Workspace", _: type) -> Path:
        return workspace.base_folder(self.owner) / self.name


@dataclass(frozen=True)
class Workspace:
    root: Path  # Where params.yaml is, and where the stages write.
    home: Path  # Where MLflow and the caches are. Not the root under `dvc exp run --temp`, whose root is a copy.

    params_file = _Path("root", "params.yaml")
    dvc_file = _Path("root", "dvc.yaml")
    dvc_lock = _Path("root", "dvc.lock")

    # Each stage's outputs.
    scan_file = _Path("scan", "artifacts/scan.json")
    split = _Path("split", "artifacts/split")
    photos_file = _Path("split", "artifacts/split/photos.jsonl")
    vocabulary_file = _Path("split", "artifacts/split/vocabulary.json")
    split_summary = _Path("split", "artifacts/split/summary.json")
    demo_scenes = _Path("split", "artifacts/split/demo")
    encoder = _Path("features", "artifacts/encoder")
    features = _Path("features", "artifacts/features")
    bank_file = _Path("teb", "artifacts/teb.npy")
    model = _Path("train", "artifacts/model")
    bundle = _Path("export", "artifacts/bundle")
    reports = _Path("evaluate", "reports")

    # What must outlive a stage. DVC deletes a stage's outputs before it runs.
    state = _Path("home", STATE)
    unfinished_mark = _Path("home", f"{STATE}/unfinished")  # It exists while `paracap init` writes.
    stage_error = _Path("home", f"{STATE}/failure.json")  # A stage leaves its error there for the flow.
    feature_cache = _Path("home", f"{STATE}/features")
    checkpoints = _Path("home", f"{STATE}/checkpoints")
    reviews_backup = _Path("home", f"{STATE}/reviews")
    prefect_database = _Path("home", f"{STATE}/prefect/prefect.db")
    # MLflow's own default, so `mlflow ui` and `load_model` need no setting inside a workspace.
    mlflow_database = _Path("home", "mlflow.db")
    mlflow_artifacts = _Path("home", "mlartifacts")
    # Not under `state`, which may be deleted: the later stages read these, and a link may have died since.
    fetched_photos = _Path("home", "fetched")
    review_cache = _Path("home", f"{STATE}/review")  # Scored drafts and fetched photos.
    review_photos = _Path("home", f"{STATE}/review/photos")
    reviews_file = _Path("home", "reviews.jsonl")
    reviewed_photos = _Path("home", "reviewed")

    @classmethod
    def find(cls, start: Path | None = None) -> Self:
        start = (start or Path.cwd()).resolve()
        for folder in (start, *start.parents):
            if cls(folder, folder).unfinished_mark.exists():
                raise ParacapError(f"`paracap init` did not finish making {folder}.", "Run the same command again.")
            if stored_format(folder / "dvc.yaml"):
                outer = Path(os.environ.get("DVC_ROOT", folder)).resolve()
                return cls(folder, outer if folder.is_relative_to(outer / ".dvc" / "tmp") else folder)
        raise NoWorkspaceError(
            f"{start} is not inside a paracap workspace.", "Change into one, or make one with `paracap init DIR`."
        )

    def base_folder(self, owner: str) -> Path:
        """The owner is "home", "root" or a stage. A sweep's trial gives each stage a folder of its own."""
        return self.home if owner == "home" else self.root

    def settings(self) -> Settings:
        return read_params(self.params_file)

    def names(self) -> NameSettings:
        return read_names(self.params_file)

    @contextmanager
    def lock(self) -> Iterator[None]:
        """DVC locks a path at a time, which would let two runs take turns at the stages."""
        from filelock import FileLock, Timeout  # Captioning takes no lock, and should not wait for this import.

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

    def data_paths(self, data: DataSettings) -> tuple[Path, Path | None]:
        """Where data.path and data.images are."""
        return self.root / data.path, self.root / data.images if data.images else None

    def photo_folder(self) -> Path:
        """Where the split stage found the photos."""
        return self.root / read_json(self.split_summary)["images"]

    def relative(self, path: Path) -> str:
        """A path as it is stored: relative if it is inside the workspace, so that it moves with it."""
        path = Path(os.path.normpath(path.absolute()))
        for candidate in (path, path.resolve()):
            if candidate.is_relative_to(self.root):
                return candidate.relative_to(self.root).as_posix()
        return path.resolve().as_posix()


def stored_format(dvc_file: Path) -> int | None:
    """None if it is not paracap's. It is not parsed, so that a mistake elsewhere in it stops no captioning."""
    found = re.search(rf"{FORMAT_KEY}: *(\d+)".encode(), dvc_file.read_bytes()) if dvc_file.is_file() else None
    if found and int(found[1]) > WORKSPACE_FORMAT:
        raise ParacapError(
            f"{dvc_file} has workspace format {int(found[1])}, and this paracap reads up to {WORKSPACE_FORMAT}.",
            "Upgrade paracap.",
        )
    return int(found[1]) if found else None
