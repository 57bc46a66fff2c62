"""What an alias or a version names right now, for a process that asks again and again."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import NameSettings
from paracap.core.workspace import Workspace
from paracap.registry.local_registry import find_local_version, is_local_alias, is_redirected

if TYPE_CHECKING:
    from paracap.registry.versions import Version


class NoSuchVersionError(ParacapError, LookupError):
    """The registry answered, and has nothing by that name."""


@dataclass(frozen=True)
class Found:
    name: str | None  # None for a bare bundle, which is named by its digest.
    content: str | None  # A model that is deleted and made again counts its versions from 1.
    fetch: Callable[[Path], Path] = field(compare=False)  # Given a folder to download into, returns the bundle.


@dataclass(frozen=True)
class _Named(Workspace):
    """Stands in for a workspace where there may be no params.yaml to name the model."""

    model_name: str

    def names(self) -> NameSettings:
        return NameSettings(model=self.model_name, experiment=self.model_name, deployment=self.model_name)


def is_registry_name(home: Path, model: str, name: str) -> bool:
    """Whether it is a version's number or an alias, or may become one by paracap's own doing."""
    if name.isdecimal() or name.startswith("@") or name in ("champion", "challenger"):
        return True
    workspace = _Named(home, home, model)
    if not is_redirected():
        return is_local_alias(workspace, model, name)

    from paracap.registry.client import connect
    from paracap.registry.versions import Registry

    try:
        with connect(workspace) as client:
            return Registry(client, workspace).with_alias(name) is not None
    except ParacapError as error:
        raise type(error)(error.cause, f"If you mean the folder, write ./{name}. Otherwise: {error.hint}") from None


class Reference:
    def __init__(self, home: Path, model: str, reference: str) -> None:
        """`home` is the workspace's. With MLFLOW_TRACKING_URI set, any folder will do."""
        self._workspace = _Named(home, home, model)
        self._reference = reference
        # MLflow's own defaults would stay with a silent server for minutes, and the next poll is a retry anyway.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "30")
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")

    def resolve(self) -> Found:
        return self._look_up() or self._ask_mlflow()

    def _look_up(self) -> Found | None:
        model = self._workspace.model_name
        local = find_local_version(self._workspace, model, self._reference)
        return None if local is None else Found(f"{model}/{local.version}", str(local.bundle), lambda _: local.bundle)

    def _ask_mlflow(self) -> Found:
        workspace = self._workspace
        # Connecting would make the database, only to find it empty.
        if not os.environ.get("MLFLOW_TRACKING_URI") and not workspace.mlflow_database.exists():
            cause = f"No version of {workspace.model_name} is registered yet."
            raise NoSuchVersionError(cause, "Train one with `paracap run`.")

        from paracap.registry.client import connect
        from paracap.registry.versions import Registry

        with connect(workspace) as client:
            try:
                version = Registry(client, workspace).resolve(self._reference)
            except ParacapError as error:
                raise NoSuchVersionError(error.cause, error.hint) from None
        found = Found(f"{workspace.model_name}/{version.version}", version.bundle, partial(self._fetch, version))
        # Connecting mends a moved workspace. The next poll's answer must equal this one, or it would load again.
        return self._look_up() or found

    def _fetch(self, version: "Version", spare: Path) -> Path:
        """Not into the workspace's kept downloads, which other commands may be reading when the caller is done."""
        from paracap.registry.client import connect
        from paracap.registry.versions import Registry

        with connect(self._workspace) as client:
            return Registry(client, _Named(spare, spare, self._workspace.model_name)).fetch_bundle(version)
