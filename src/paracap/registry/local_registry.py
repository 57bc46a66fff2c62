"""Find a version's bundle in the workspace's own MLflow database without MLflow, which takes seconds to import.

It only reads, remembers nothing, and answers only the plain case. For anything else, mistakes included, the caller
asks `Registry`, which has the last word and the messages.
"""

import json
import os
import sqlite3
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from paracap.core.workspace import Workspace

REGISTRY_FORMAT = 2  # In 1, a version's files lay in its run.
FORMAT_TAG, BUNDLE_TAG = "paracap.format", "paracap.bundle"
BUNDLE_IN_MODEL = "artifacts/bundle"

# With any of these set, MLflow looks somewhere else.
REDIRECTIONS = ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_WORKSPACE")

QUERY = """
SELECT version, source, run_id, (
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
ALIAS_QUERY = "SELECT 1 FROM registered_model_aliases WHERE name = ? AND alias = ?"


class LocalVersion(NamedTuple):
    version: int
    bundle: Path


def find_local_version(workspace: Workspace, model: str, reference: str) -> LocalVersion | None:
    """The version with this number or alias, or None to say that MLflow must be asked."""
    if is_redirected():
        return None
    try:
        with _reading(workspace) as database:
            found = database.execute(QUERY, {"name": model, "reference": reference.removeprefix("@")}).fetchall()
        ((version, source, run_id, tags),) = found
    except (sqlite3.Error, ValueError):
        return None
    tags = json.loads(tags)
    ours = run_id and tags.get(BUNDLE_TAG) and tags.get(FORMAT_TAG) in ("1", str(REGISTRY_FORMAT))
    # A moved or copied workspace names its old folder, until the next connection through MLflow corrects that.
    here = f"{workspace.mlflow_artifacts.as_uri()}/"
    if not (ours and source and source.startswith(here)):
        return None
    bundle = workspace.mlflow_artifacts / unquote(source.removeprefix(here)) / BUNDLE_IN_MODEL
    return LocalVersion(version, bundle) if bundle.exists() else None


def is_local_alias(workspace: Workspace, model: str, alias: str) -> bool:
    try:
        with _reading(workspace) as database:
            return database.execute(ALIAS_QUERY, (model, alias)).fetchone() is not None
    except sqlite3.Error:  # Nothing has been registered here.
        return False


def is_redirected() -> bool:
    return any(os.environ.get(name) for name in REDIRECTIONS)


def _reading(workspace: Workspace) -> AbstractContextManager[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{workspace.mlflow_database.as_uri()}?mode=ro", uri=True))
