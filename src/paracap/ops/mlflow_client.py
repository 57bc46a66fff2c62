"""Connect to the workspace's own MLflow database, or to the server that MLFLOW_TRACKING_URI names."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from paracap.errors import ParacapError
from paracap.ops.relocation import follow_move
from paracap.ops.workspace import Workspace


@contextmanager
def connect(workspace: Workspace) -> Iterator[MlflowClient]:
    for name in ("mlflow", "alembic"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # MLflow's own default retries an absent server for minutes, in silence.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # It would print a run's address to standard output, which is for results.
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    uri = tracking_uri(workspace)
    try:
        client = MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
        if is_embedded():
            follow_move(workspace.mlflow_database, workspace.mlflow_artifacts)
        yield client
    except MlflowException as error:
        mend = "Check mlflow.db in the workspace." if is_embedded() else "Check MLFLOW_TRACKING_URI and that server."
        raise ParacapError(f"MLflow failed: {error.message}", mend) from error


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def tracking_uri(workspace: Workspace) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{workspace.mlflow_database.as_posix()}"
