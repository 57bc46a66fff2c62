"""What an alias or a number names now. MLflow is imported only if it must be asked."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from paracap.core.errors import ParacapError
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.registry.artifacts import BUNDLE_IN_MODEL, BUNDLE_TAG, FORMAT_TAG, REGISTRY_FORMAT
from paracap.registry.champion_file import SINCE_TAG, read_champion, readable_champion
from paracap.registry.mlflow_internals import is_redirected, read_model_tag, read_version

if TYPE_CHECKING:
    from paracap.registry.versions import Registry


class NoSuchVersionError(ParacapError, LookupError):
    """The registry answered, and has nothing by that name."""


@dataclass(frozen=True)
class Found:
    name: str | None  # None for a bare bundle, which is named by its digest.
    content: str | None  # A model that is deleted and made again counts its versions from 1.
    fetch: Callable[[Path], Path] = field(compare=False)  # Given a folder to download into, returns the bundle.


class Reference:
    def __init__(self, home: Path, model: str, reference: str) -> None:
        """`home` is the workspace's. With MLFLOW_TRACKING_URI set, any folder will do."""
        self._workspace, self._model, self._reference = Workspace(home, home), model, reference

    def resolve(self) -> Found:
        found = self._find()
        tracked = readable_champion(self._workspace, self._model) if self._is_champion() else None
        if tracked and tracked.bundle != found.content and tracked.since > self._chosen_at():
            note(tracked.advice())
        return found

    def poll(self) -> Found:
        """For a caller that will ask again anyway. MLflow's defaults would wait on a silent server for minutes."""
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        return self._find()

    def is_reserved(self) -> bool:
        """Whether it is a version's number or an alias, or may become one by paracap's own doing."""
        name = self._reference
        if name.isdecimal() or name.startswith("@") or name in ("champion", "challenger"):
            return True
        if not is_redirected():
            return read_version(self._workspace, self._model, name) is not None
        try:
            with self._open() as registry:
                return registry.with_alias(name) is not None
        except ParacapError as error:
            hint = f"If you mean the folder, write ./{name}. Otherwise: {error.hint}"
            raise type(error)(error.cause, hint) from None

    def resolve_without_mlflow(self) -> Found | None:
        """Only the plain case. For anything else, mistakes included, `Registry` has the answer and the messages."""
        name, artifacts = self._reference.removeprefix("@"), self._workspace.mlflow_artifacts
        if is_redirected() or not (stored := read_version(self._workspace, self._model, name)):
            return None
        number, source, tags = stored
        is_ours = BUNDLE_TAG in tags and tags.get(FORMAT_TAG) in ("1", str(REGISTRY_FORMAT))
        # A moved or copied workspace names its old folder, until the next connection through MLflow corrects that.
        here = f"{artifacts.as_uri()}/"
        bundle = artifacts / unquote(source.removeprefix(here)) / BUNDLE_IN_MODEL
        if is_ours and source.startswith(here) and bundle.exists():
            return Found(f"{self._model}/{number}", tags[BUNDLE_TAG], lambda _: bundle)
        return None

    def _is_champion(self) -> bool:
        return self._reference.removeprefix("@") == "champion"

    def _chosen_at(self) -> int:
        return int(read_model_tag(self._workspace, self._model, SINCE_TAG) or 0)

    def _find(self) -> Found:
        if found := self.resolve_without_mlflow():
            return found
        try:
            self._adopt_first()
        except (ParacapError, OSError):
            if self._is_champion():
                raise
        return self._ask_mlflow()

    def _adopt_first(self) -> None:
        has_had_one = self._chosen_at() or read_version(self._workspace, self._model, "champion")
        if not has_had_one and read_champion(self._workspace, self._model):
            from paracap.registry.clones import adopt_first

            with self._open() as registry:
                adopt_first(registry)

    def _ask_mlflow(self) -> Found:
        # Connecting would make the database, only to find it empty.
        if not is_redirected() and not self._workspace.mlflow_database.exists():
            raise NoSuchVersionError(f"No version of {self._model} is registered yet.", "Train one with `paracap run`.")
        with self._open() as registry:
            try:
                version = registry.resolve(self._reference)
            except ParacapError as error:
                raise NoSuchVersionError(error.cause, error.hint) from None

        def fetch(folder: Path) -> Path:
            with self._open() as registry:
                return registry.fetch_bundle(version, folder)

        return Found(f"{self._model}/{version.version}", version.bundle, fetch)

    def _open(self) -> AbstractContextManager["Registry"]:
        from paracap.registry.versions import open_registry

        return open_registry(self._workspace, self._model)
