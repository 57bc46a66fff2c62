"""All that paracap does to MLflow past its public API, each with its reason. Importing this loads no MLflow."""

import json
import os
import sqlite3
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from paracap.core.workspace import Workspace

# With any of these set, MLflow does not read the workspace's own database.
REDIRECTIONS = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_WORKSPACE")

_VERSION = """
SELECT version, source, (
    SELECT json_group_object(key, value) FROM model_version_tags AS tag
    WHERE (tag.workspace, tag.name, tag.version) = (it.workspace, it.name, it.version)
)
FROM model_versions AS it
WHERE workspace = 'default' AND name = :name AND current_stage != 'Deleted_Internal' AND (
    CAST(version AS TEXT) = :reference OR version IN (
        SELECT version FROM registered_model_aliases WHERE workspace = 'default' AND name = :name AND alias = :reference
    )
)
"""
_MODEL_TAG = "SELECT value FROM registered_model_tags WHERE workspace = 'default' AND name = :name AND key = :key"
_LOCATIONS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_ELSEWHERE = """
SELECT uri FROM (
    SELECT artifact_location AS uri FROM experiments
    UNION SELECT artifact_uri FROM runs
    UNION SELECT source FROM model_versions
) WHERE uri LIKE 'file:%' AND instr(uri || '/', :here) != 1
"""
# Each of paracap's runs names the workspace that it was started in.
_HOMES = """
SELECT DISTINCT value FROM tags
WHERE key = 'mlflow.source.name' AND run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'paracap.code')
"""


def is_redirected() -> bool:
    return any(os.environ.get(name) for name in REDIRECTIONS)


def read_version(workspace: Workspace, model: str, reference: str) -> tuple[int, str, dict[str, str]] | None:
    """A version's number, source and tags from the workspace's database, or None if they cannot be read there.

    Importing MLflow takes longer than all the rest of `paracap caption`.
    """
    row = _read_row(workspace, _VERSION, name=model, reference=reference)
    return (row[0], row[1] or "", json.loads(row[2])) if row else None


def read_model_tag(workspace: Workspace, model: str, key: str) -> str | None:
    """As `read_version` reads, and for its reason."""
    return row[0] if (row := _read_row(workspace, _MODEL_TAG, name=model, key=key)) else None


def _read_row(workspace: Workspace, query: str, **values: str) -> Any:
    uri = f"{workspace.mlflow_database.as_uri()}?mode=ro"
    with suppress(sqlite3.Error, ValueError), closing(sqlite3.connect(uri, uri=True)) as database:
        (row,) = database.execute(query, values)
        return row
    return None


def follow_move(workspace: Workspace) -> None:
    """Correct the paths of a workspace that was moved or copied. The user's other experiments keep theirs.

    MLflow stores each artifact's location as an absolute path, and has no call that changes one.
    """
    artifacts = workspace.mlflow_artifacts
    inside: dict[str, list[str]] = defaultdict(list)  # For each folder of that name, what the database has in it.
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=30)) as database:
        for (uri,) in database.execute(_ELSEWHERE, {"here": f"{artifacts.as_uri()}/"}).fetchall():
            parent, found, rest = f"{uri}/".rpartition(f"/{artifacts.name}/")
            if found:
                inside[f"{parent}/{artifacts.name}"] += [unquote(rest)] if rest else []
        homes = {Path(home) for (home,) in database.execute(_HOMES)} if inside else set()
    for old, paths in inside.items():
        home = Path(unquote(urlparse(old).path)).parent
        if any((artifacts / path).exists() for path in paths) or home in homes or _is_workspace(home):
            if paths:  # A run may have no files yet, and the next move would then leave no sign.
                (artifacts / min(paths, key=len)).mkdir(parents=True, exist_ok=True)
            replace_location(workspace, old, artifacts.as_uri())


def replace_location(workspace: Workspace, old: str, new: str) -> None:
    """Change every location that is `old`, or lies in it."""
    with closing(sqlite3.connect(workspace.mlflow_database, timeout=30)) as database, database:
        for table, column in _LOCATIONS:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1)"
                f" WHERE instr({column} || '/', :old || '/') = 1",
                {"old": old, "new": new},
            )


def _is_workspace(folder: Path) -> bool:
    """As the original of a copy still is."""
    with suppress(OSError):
        return b"paracap_workspace" in (folder / "dvc.yaml").read_bytes()
    return False


def artifact_repository(uri: str, tracking_uri: str) -> Any:
    """The public calls upload only into a run, and list files by a route that MLflow 2 servers lack."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(uri, tracking_uri)


def http_get(server: str, route: str) -> Any:
    """A `requests.Response`, under MLflow's own login and TLS settings. No public call gives a server's release."""
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.rest_utils import http_request

    return http_request(get_default_host_creds(server), route, "GET")
