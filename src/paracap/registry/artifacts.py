"""Files in MLflow's storage, and where a version keeps its own.

They lie under one root, in models/, training/ and provenance/, each by the bundle's digest. The root is outside the
version's run, since `mlflow gc` deletes a deleted run's files whatever is registered from them.
"""

import os
import posixpath
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlparse

from paracap.core.files import replacing, scratch_folder
from paracap.core.progress import working
from paracap.core.workspace import Workspace
from paracap.registry.mlflow_internals import artifact_repository

REGISTRY_FORMAT = 2  # In 1, a version's files lay in its run.
FORMAT_TAG, BUNDLE_TAG = "paracap.format", "paracap.bundle"
PARTS = MODELS, TRAINING, PROVENANCE = "models", "training", "provenance"
BUNDLE_IN_MODEL = "artifacts/bundle"


@dataclass(frozen=True)
class Artifact:
    """A file or folder in any kind of storage. It is used much as a `Path` is."""

    workspace: Workspace
    root: str  # A URI.
    path: str = ""

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=posixpath.join(self.path, name))

    def part(self, name: str, digest: str | None) -> Self:
        return self / name / str(digest)[:16]

    @property
    def uri(self) -> str:
        return f"{self.root}/{self.path}"

    @property
    def local(self) -> Path | None:
        """Where it is or would be, if that is on this machine's disks."""
        root = urlparse(self.root)
        return Path(unquote(root.path), self.path) if root.scheme in ("file", "") else None

    def exists(self) -> bool:
        return any(file.path == self.path for file in self._repository().list_artifacts(posixpath.dirname(self.path)))

    @contextmanager
    def downloading(self, near: Path | None = None) -> Iterator[Path]:
        """A temporary copy, which may be renamed into the folder `near`."""
        with scratch_folder(near or self.workspace.state) as scratch:
            yield Path(self._repository().download_artifacts(self.path, str(scratch)))

    @contextmanager
    def uploading(self) -> Iterator[Path]:
        """An empty folder, whose files are added to this one when the block ends."""
        with scratch_folder(self.workspace.state) as scratch:
            yield scratch
            self._repository().log_artifacts(str(scratch), self.path)

    def copy_to(self, target: Self) -> None:
        """Copy a folder: on one disk, by hard links."""
        if self.local and target.local:
            with replacing(target.local) as temp:
                shutil.copytree(self.local, temp, copy_function=_link)
        else:
            with working(f"Copying {self.path}"), self.downloading() as folder:
                target._repository().log_artifacts(str(folder), target.path)

    def delete(self) -> None:
        self._repository().delete_artifacts(self.path)

    def _repository(self) -> Any:
        return artifact_repository(self.root, tracking_uri(self.workspace))


def tracking_uri(workspace: Workspace) -> str:
    from paracap.registry.databases import sqlite_url  # Captioning reads this module, and needs nothing of that one.

    return os.environ.get("MLFLOW_TRACKING_URI") or sqlite_url(workspace.mlflow_database)


def beside_run(root: str, run_id: str | None) -> str:
    """The place in the experiment that stands for this root in a run. Any other root stays as it is."""
    experiment = root.removesuffix(f"/{run_id}/artifacts")
    return root if experiment == root else f"{experiment}/versions/{run_id}"


def _link(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # The disk has no hard links.
        shutil.copyfile(source, target)
