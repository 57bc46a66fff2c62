"""Where a version's files lie: under one root, in models/, training/ and provenance/, each by the bundle's digest.

The root is outside the version's run, since `mlflow gc` deletes a deleted run's files whatever is registered from them.
Versions of format 1 have theirs in the run until `migration` has copied them.
"""

from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlparse
from urllib.request import url2pathname

from mlflow import MlflowClient
from mlflow.entities import LoggedModel, RunInfo
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository

from paracap.core.workspace import Workspace
from paracap.registry.client import is_database

PARTS = ("models", "training", "provenance")
# MLflow cannot change a version's source, so this says that its files are now in `beside_run`.
COPIED_TAG = "paracap.copied"


class Root(NamedTuple):
    uri: str
    model_id: str | None = None  # The logged model that holds it.


def part_path(part: str, digest: str) -> str:
    return f"{part}/{digest[:16]}"


def new_root(client: MlflowClient, workspace: Workspace, run_id: str) -> Root:
    """For the versions of this run. A server takes only some places for a version's source."""
    run = client.get_run(run_id).info
    if not is_database(workspace):
        if model := _logged_model(client, run):
            return Root(model.artifact_location, model.model_id)
        if local_folder(run.artifact_uri):  # MLflow 2 takes a local source only from inside the run.
            return Root(run.artifact_uri)
    return Root(beside_run(run.artifact_uri, run_id))


def beside_run(root: str, run_id: str) -> str:
    """The place in the experiment that stands for this root in a run. Any other root stays as it is."""
    experiment = root.removesuffix(f"/{run_id}/artifacts")
    return root if experiment == root else f"{experiment}/versions/{run_id}"


def has_file(store: ArtifactRepository, path: str) -> bool:
    """Or a folder."""
    return any(file.path == path for file in store.list_artifacts(path.rpartition("/")[0]))


def local_folder(uri: str) -> Path | None:
    source = urlparse(uri)
    return Path(url2pathname(source.path)) if source.scheme in ("file", "") else None


def _logged_model(client: MlflowClient, run: RunInfo) -> LoggedModel | None:
    """MLflow 3 wants a source to lie in a run or in one of these, which outlives its run. None on MLflow 2."""
    name = f"versions-{run.run_id}"
    try:
        found = client.search_logged_models([run.experiment_id], f"name = '{name}'", max_results=1)
    except MlflowException as error:
        if error.error_code == "ENDPOINT_NOT_FOUND":
            return None
        raise
    model = found[0] if found else client.create_logged_model(run.experiment_id, name, run.run_id)
    return model if model.status == "READY" else client.finalize_logged_model(model.model_id, "READY")
