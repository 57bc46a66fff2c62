"""Find out before training, and not after it, whether a shared MLflow will take the result."""

import os
from contextlib import suppress

from mlflow.exceptions import MlflowException
from packaging.version import InvalidVersion, Version

from paracap.core.errors import ParacapError
from paracap.core.workspace import Workspace
from paracap.registry.artifacts import Artifact, tracking_uri
from paracap.registry.mlflow_internals import http_get
from paracap.registry.tracking import Tracker
from paracap.registry.versions import ignoring, open_registry

OLDEST_MLFLOW = "2.12.2"  # `make check-servers` runs against it.
PROBE = "paracap-access-check"


def require_write_access(workspace: Workspace) -> None:
    """Do in small what the stages will: write a run, store a file and read it back, and change the model."""
    step = "write a run"
    try:
        with open_registry(workspace) as registry:
            client = registry.client
            for uri in {tracking_uri(workspace), os.environ.get("MLFLOW_REGISTRY_URI", "")}:
                _require_recent(uri)
            run = Tracker(client, workspace).start(PROBE, None, {})
            try:
                step = "store a file"
                _store_a_file(Artifact(workspace, client.get_run(run).info.artifact_uri, PROBE))
            finally:
                with suppress(MlflowException):  # An account may be allowed to write runs and not to delete them.
                    client.set_terminated(run)
                    client.delete_run(run)
            step = "change the registered model"
            registry.ensure_model()
            # There is no such alias, so nothing changes. But it takes the highest right that registering does.
            with ignoring("RESOURCE_DOES_NOT_EXIST"):
                client.delete_registered_model_alias(registry.name, PROBE)
    except ParacapError as error:
        cause = f"Nothing was trained, because paracap could not {step} in MLflow. {error.cause}"
        raise type(error)(cause, error.hint) from None


def _require_recent(uri: str) -> None:
    if not uri.startswith(("http://", "https://")):
        return
    answer = http_get(uri, "/version")
    with suppress(InvalidVersion):  # A hosted MLflow may not say, and the writes then show whether it works.
        if answer.ok and (found := Version(answer.text.strip())) < Version(OLDEST_MLFLOW):
            raise ParacapError(f"The server runs MLflow {found}.", f"paracap needs {OLDEST_MLFLOW} or later there.")


def _store_a_file(folder: Artifact) -> None:
    try:
        with folder.uploading() as sent:
            (sent / PROBE).write_bytes(folder.uri.encode())
        with (folder / PROBE).downloading() as stored:
            if stored.read_bytes() != folder.uri.encode():
                raise ParacapError("The file came back changed.", "Check any proxy between here and the server.")
    except OSError as error:
        if not error.filename:
            raise
        raise ParacapError(
            f"The experiment keeps its files in {folder.root}, and here that gives: {error.strerror}.",
            "Have the server keep them, with its --artifacts-destination, and use a new names.experiment.",
        ) from None
    with suppress(Exception):  # Each kind of storage refuses in its own way, and paracap needs no right to delete.
        folder.delete()
