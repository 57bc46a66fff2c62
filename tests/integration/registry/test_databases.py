"""The embedded databases when they are old, new, half made or damaged. The libraries make the old ones."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import replace

import pytest
from alembic import command
from mlflow.store.db.utils import _get_alembic_config
from mlflow.store.tracking.dbmodels.initial_models import Base
from sqlalchemy import create_engine

from paracap.cli.maintenance import upgrade
from paracap.core.errors import ParacapError
from paracap.flows.connection import start_server
from paracap.flows.run import run_pipeline
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.client import connect
from paracap.registry.databases import MLFLOW, Database, embedded_databases, sqlite_url

# The schemas of February 2025 and September 2024.
OLD_MLFLOW, OLD_PREFECT = "6953534de441", "4ad4658cbefe"


def sql(file, statement):
    with closing(sqlite3.connect(file)) as connection, connection:
        return connection.execute(statement).fetchall()


@pytest.fixture(scope="module")
def empty_old_mlflow(tmp_path_factory):
    file = tmp_path_factory.mktemp("old") / "mlflow.db"
    Base.metadata.create_all(create_engine(sqlite_url(file)))
    command.upgrade(_get_alembic_config(sqlite_url(file)), OLD_MLFLOW)
    return file


@pytest.fixture
def workspace(tmp_path, empty_old_mlflow, monkeypatch):
    workspace = create_workspace(tmp_path / "my café", "demo", None, None)
    shutil.copyfile(empty_old_mlflow, workspace.mlflow_database)
    mine = "INSERT INTO experiments (name, lifecycle_stage, artifact_location) VALUES ('mine', 'active', 'unused')"
    sql(workspace.mlflow_database, mine)
    monkeypatch.chdir(workspace.root)
    return workspace


def test_old_databases_are_refused_untouched_then_backed_up_and_migrated(workspace, capsys):
    prefect = os.environ | {"PREFECT_HOME": str(workspace.prefect_database.parent)}
    make = [sys.executable, "-m", "prefect", "server", "database", "upgrade", "--yes", "-r", OLD_PREFECT]
    subprocess.run(make, env=prefect, check=True)
    sql(workspace.prefect_database, "INSERT INTO flow (name) VALUES ('mine')")

    before = workspace.mlflow_database.read_bytes()
    with pytest.raises(ParacapError, match=r"(?s)older.*.*`paracap upgrade`"):
        run_pipeline(workspace)
    with pytest.raises(ParacapError, match="`paracap upgrade`"), connect(workspace):
        pass
    assert workspace.mlflow_database.read_bytes() == before
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PREFECT_HOME", prefect["PREFECT_HOME"])
        with pytest.raises(ParacapError, match="Run `paracap upgrade`"):
            start_server(workspace, 0, "secret")

    upgrade()
    assert capsys.readouterr().out.count("Migrated") == 2
    for database, old in zip(embedded_databases(workspace), (OLD_MLFLOW, OLD_PREFECT), strict=True):
        assert database.require_usable()
        assert sql(f"{database.file}.{old}.backup", "SELECT * FROM alembic_version") == [(old,)]
    with connect(workspace) as client:
        assert client.create_run(client.get_experiment_by_name("mine").experiment_id).info.status == "RUNNING"
    assert sql(workspace.prefect_database, "SELECT name FROM flow") == [("mine",)]
    upgrade()
    assert capsys.readouterr().out.count("needs no upgrade") == 2


def test_a_new_database_is_a_copy_of_one_that_is_migrated_once(tmp_path, monkeypatch):
    migrated = []

    def migrate(file):
        migrated.append(file)
        sql(file, "CREATE TABLE alembic_version AS SELECT 'head' AS version_num")

    def migrations_after_making(name):
        database = Database(replace(MLFLOW, migrate=migrate), tmp_path / name)
        database.ensure()
        assert database.require_usable()
        return len(migrated)

    monkeypatch.setattr("paracap.registry.databases.user_cache_path", lambda name: tmp_path / "cache" / name)
    assert [migrations_after_making("a.db"), migrations_after_making("b.db")] == [1, 1]
    next(tmp_path.glob("cache/paracap/*.db")).write_text("not a database")
    assert [migrations_after_making("c.db"), migrations_after_making("d.db")] == [2, 2]
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()  # No cache folder can be made, so the workspace keeps the template.
    assert [migrations_after_making("e.db"), migrations_after_making("f.db")] == [3, 3]


def test_a_migration_that_fails_changes_nothing(workspace):
    sql(workspace.mlflow_database, "DROP TABLE trace_info")
    before = workspace.mlflow_database.read_bytes()
    with pytest.raises(ParacapError, match=r"could not migrate.*trace_info"):
        upgrade()
    assert workspace.mlflow_database.read_bytes() == before


def test_a_database_whose_making_was_cut_off_is_made_again(workspace):
    sql(workspace.mlflow_database, "DELETE FROM experiments")
    sql(workspace.mlflow_database, "ALTER TABLE runs RENAME TO _alembic_tmp_runs")
    with connect(workspace) as client:
        assert [experiment.name for experiment in client.search_experiments()] == ["Default"]


def test_a_newer_or_damaged_database_is_named_and_kept(workspace):
    sql(workspace.mlflow_database, "UPDATE alembic_version SET version_num = 'tomorrow'")
    with pytest.raises(ParacapError, match="newer MLflow"):
        upgrade()
    workspace.mlflow_database.write_text("not a database")
    with pytest.raises(ParacapError, match=r"mlflow\.db is damaged"):
        run_pipeline(workspace)
    assert workspace.mlflow_database.read_text() == "not a database"
