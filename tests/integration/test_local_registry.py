"""The lookup that skips MLflow either gives MLflow's answer or gives none."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from paracap.core.workspace import Workspace
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.client import connect
from paracap.registry.local_registry import (
    BUNDLE_IN_MODEL,
    BUNDLE_TAG,
    FORMAT_TAG,
    REDIRECTIONS,
    find_local_version,
)
from paracap.registry.versions import Registry


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Three versions, with the second as champion, beside another model with the same alias."""
    workspace = create_workspace(tmp_path_factory.mktemp("registry") / "shop", "demo", None, None)
    with connect(workspace) as client:
        run = client.create_run(client.create_experiment("test", workspace.mlflow_artifacts.as_uri())).info
        for name, champion in (("another", "3"), (workspace.names().model, "2")):
            client.create_registered_model(name)
            for number in "123":
                digest = f"{name[:7]}{number}"
                (workspace.mlflow_artifacts / run.run_id / "artifacts/models" / digest / BUNDLE_IN_MODEL).mkdir(
                    parents=True
                )
                tags = {FORMAT_TAG: "1", BUNDLE_TAG: digest}
                client.create_model_version(name, f"{run.artifact_uri}/models/{digest}", run.run_id, tags)
            client.set_registered_model_alias(name, "champion", champion)
    return workspace


@pytest.fixture
def registry(original, tmp_path):
    root = shutil.copytree(original.root, tmp_path / "my café #1")
    workspace = Workspace(root, root)
    with connect(workspace) as client:
        yield Registry(client, workspace)


def quick_answer(registry, reference):
    return find_local_version(registry.workspace, registry.name, reference)


def mlflows_answer(registry, reference):
    version = registry.resolve(reference)
    return version.version, registry.fetch_bundle(version)


def test_numbers_and_aliases_resolve_as_in_mlflow(registry):
    for reference in ("champion", "@champion", "1", "3"):
        assert quick_answer(registry, reference) == mlflows_answer(registry, reference)
    for reference in ("Champion", "challenger", "4", "01", "", "%", "' OR '1"):
        assert quick_answer(registry, reference) is None


def test_a_moved_alias_is_followed_at_once(registry):
    assert quick_answer(registry, "champion").version == 2
    registry.client.set_registered_model_alias(registry.name, "champion", "1")
    assert quick_answer(registry, "champion") == mlflows_answer(registry, "1")
    registry.client.delete_registered_model_alias(registry.name, "champion")
    assert quick_answer(registry, "champion") is None


def test_deleted_foreign_and_newer_versions_are_left_to_mlflow(registry):
    registry.client.delete_model_version(registry.name, "1")
    registry.client.delete_model_version_tag(registry.name, "2", BUNDLE_TAG)
    registry.client.set_model_version_tag(registry.name, "3", FORMAT_TAG, "3")
    assert [quick_answer(registry, number) for number in "123"] == [None] * 3


@pytest.mark.parametrize("variable", REDIRECTIONS)
def test_another_registry_is_left_to_mlflow(registry, monkeypatch, variable):
    monkeypatch.setenv(variable, "elsewhere")
    assert quick_answer(registry, "champion") is None


def test_a_copied_workspace_never_loads_from_the_old_folder(original, tmp_path):
    root = shutil.copytree(original.root, tmp_path / "copy")
    copy, name = Workspace(root, root), original.names().model
    assert find_local_version(copy, name, "champion") is None
    with connect(copy):
        assert find_local_version(copy, name, "champion").bundle.is_relative_to(root)


def test_an_absent_damaged_or_unfamiliar_database_is_left_to_mlflow_untouched(tmp_path):
    workspace = Workspace(tmp_path, tmp_path)
    assert find_local_version(workspace, "model", "1") is None
    assert not workspace.mlflow_database.exists()
    with closing(sqlite3.connect(workspace.mlflow_database)) as database:
        database.execute("CREATE TABLE model_versions (version)")
    assert find_local_version(workspace, "model", "1") is None
    workspace.mlflow_database.write_text("not a database")
    assert find_local_version(workspace, "model", "1") is None
