"""Find out before training, and not after it, whether a team's MLflow will take the result."""

import os
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from packaging.version import InvalidVersion, Version

from paracap.core.errors import ParacapError
from paracap.core.files import scratch_folder, write_text
from paracap.core.workspace import Workspace
from paracap.registry.client import connect, tracking_uri
from paracap.registry.open_runs import owner_tag
from paracap.registry.tracking import Tracker

OLDEST_MLFLOW = "2.12.2"  # `make check-servers` runs against it.
PROBE = "paracap-access-check"


def require_write_access(workspace: Workspace) -> None:
    """Do in small what the stages will: write a run, store a file and read it back, and change the model."""
    step = "write a run"
    try:
        with connect(workspace) as client:
            for uri in {tracking_uri(workspace), os.environ.get("MLFLOW_REGISTRY_URI", "")}:
                _require_recent(uri)
            experiment = Tracker(client, workspace).experiment
            run = client.create_run(experiment, tags=owner_tag(workspace, experiment), run_name=PROBE).info
            try:
                step = "store a file"
                _store_a_file(client, workspace, run.run_id, run.artifact_uri)
            finally:
                with suppress(MlflowException):  # An account may be allowed to write runs and not to delete them.
                    client.set_terminated(run.run_id)
                    client.delete_run(run.run_id)
            step = "change the registered model"
            _change_the_model(client, workspace.names().model)
    except ParacapError as error:
        cause = f"Nothing was trained, because paracap could not {step} in MLflow. {error.cause}"
        raise type(error)(cause, error.hint) from None


def _require_recent(uri: str) -> None:
    if not uri.startswith(("http://", "https://")):
        return
    answer = http_request(get_default_host_creds(uri), "/version", "GET")
    with suppress(InvalidVersion):  # A hosted MLflow may not say, and the writes then show whether it works.
        if answer.ok and (found := Version(answer.text.strip())) < Version(OLDEST_MLFLOW):
            raise ParacapError(f"The server runs MLflow {found}.", f"paracap needs {OLDEST_MLFLOW} or later there.")


def _store_a_file(client: MlflowClient, workspace: Workspace, run: str, location: str) -> None:
    with scratch_folder(workspace.state) as scratch:
        write_text(scratch / "sent" / PROBE, run)
        try:
            client.log_artifact(run, str(scratch / "sent" / PROBE))
            stored = Path(client.download_artifacts(run, PROBE, str(scratch))).read_text(encoding="utf-8")
        except OSError as error:
            if not error.filename:
                raise
            raise ParacapError(
                f"The experiment keeps its files in {location}, and here that gives: {error.strerror}.",
                "Have the server keep them, with its --artifacts-destination, and use a new names.experiment.",
            ) from None
    if stored != run:
        raise ParacapError("The file came back changed.", "Check what stands between this machine and the server.")
    with suppress(Exception):  # Each kind of storage refuses in its own way, and paracap needs no right to delete.
        get_artifact_repository(location, tracking_uri(workspace)).delete_artifacts(PROBE)


def _change_the_model(client: MlflowClient, name: str) -> None:
    try:
        # There is no such alias, so nothing changes. But it takes the highest right that registering does.
        client.get_registered_model(name)
        client.delete_registered_model_alias(name, PROBE)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        client.create_registered_model(name, description="Writes a paragraph about a photo.")
