"""Connect to the workspace's own MLflow database, or to the server that MLFLOW_TRACKING_URI names."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from requests import RequestException
from sqlalchemy.exc import SQLAlchemyError

from paracap.core.addresses import log_in_to_up
from paracap.core.errors import ParacapError, TransientError, causes, full_disk
from paracap.core.escape import separate_logins, without_logins
from paracap.core.workspace import Workspace
from paracap.registry.artifacts import tracking_uri
from paracap.registry.databases import MLFLOW, Database, silence_mlflow
from paracap.registry.mlflow_internals import follow_move
from paracap.registry.remote_errors import refused_by_mlflow, storage_error


@contextmanager
def connect(workspace: Workspace) -> Iterator[MlflowClient]:
    """MLflow's errors in the block become ones that give the cause and the fix."""
    silence_mlflow()
    # MLflow's own default retries an unreachable server for minutes, in silence.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "3")
    os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
    # It would print a run's address to standard output, which is for results.
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    separate_logins()
    log_in_to_up(workspace)
    uri = tracking_uri(workspace)
    try:
        if is_embedded():
            Database(MLFLOW, workspace.mlflow_database).ensure()
            follow_move(workspace)
        yield MlflowClient(uri, os.environ.get("MLFLOW_REGISTRY_URI") or uri)
    except (MlflowException, RequestException, SQLAlchemyError, sqlite3.Error) as error:
        # Not from the error, whose words may hold a password. Prefect would log them.
        raise storage_error(error) or refused_by_mlflow(error) or _explain(error) from None
    except Exception as error:
        if isinstance(error, ParacapError) or not (explained := storage_error(error)):
            raise
        raise explained from None


def _explain(error: Exception) -> ParacapError:
    message = without_logins(str(error)).partition("\n")[0]
    if is_embedded():
        hint = MLFLOW.if_damaged if "malformed" in message else "Check that file's permissions and the free space."
        return full_disk(error) or ParacapError(f"MLflow failed on the workspace's mlflow.db: {message}", hint)
    if any(isinstance(it, RequestException) for it in causes(error)):
        return TransientError(
            "The MLflow server that MLFLOW_TRACKING_URI names does not answer, or answers with errors.",
            f"Check the variable and the server, and run again. What was finished is kept. MLflow said: {message}",
        )
    return ParacapError(f"MLflow failed: {message}", "Check MLFLOW_TRACKING_URI and that server.")


def is_embedded() -> bool:
    return not os.environ.get("MLFLOW_TRACKING_URI")


def is_database(workspace: Workspace) -> bool:
    """Whether MLflow's database is used directly, with no server."""
    return tracking_uri(workspace).startswith(("sqlite", "postgresql", "mysql", "mssql"))


def may_upload_data(workspace: Workspace) -> bool:
    """Whether MLflow may be given the user's photos, texts and file names, and the model's paragraphs about them."""
    if tracking_uri(workspace).startswith("sqlite"):  # A file on this machine.
        return True
    with suppress(ParacapError):
        return workspace.settings().mlflow.upload_data
    return False
