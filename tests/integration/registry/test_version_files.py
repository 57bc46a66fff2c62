"""A version's files outlive its run, and a shared MLflow gets none of the data."""

import gzip
import io
import os
import shutil
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

import mlflow
import pytest
from mlflow.artifacts import download_artifacts
from mlflow.cli import gc

import paracap
from paracap.components import run_component
from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.evaluation.gate import Verdict
from paracap.flows.run import run_pipeline
from paracap.inference.manifest import bundle_digest
from paracap.pipeline import dvc_repo, recovery
from paracap.registry.promotion import HISTORY_TAG
from paracap.registry.tracking import open_tracker
from paracap.registry.training_record import read_seen
from paracap.registry.versions import EXPERIMENT_TAG, open_registry


def collect_every_run(registry, database):
    client = registry.client
    for run in client.search_runs([it.experiment_id for it in client.search_experiments()]):
        client.delete_run(run.info.run_id)
    arguments = ["--backend-store-uri", f"sqlite:///{database}", "--tracking-uri", client.tracking_uri]
    with mock.patch.dict(os.environ):
        try:
            gc(arguments, standalone_mode=False)
        finally:
            mlflow.set_tracking_uri(None)  # The command sets it for the whole process.
    assert [registry.run_of(version) for version in registry.versions()] == [None] * len(registry.versions())


def mlflows_own_bundle(registry, folder):
    uri = registry.client.tracking_uri
    model = download_artifacts(f"models:/{registry.name}@champion", dst_path=folder, tracking_uri=uri, registry_uri=uri)
    return Path(model, "artifacts", "bundle")


def contents(folder):
    found = []
    for file in filter(Path.is_file, folder.rglob("*")):
        found.append(gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes())
        if file.suffix == ".zip":
            with ZipFile(io.BytesIO(found[-1])) as archive:
                found += map(archive.read, archive.namelist())
    return b"\n".join(found)


def test_the_versions_of_an_earlier_release_outlive_their_runs(sample, command):
    workspace, then = Workspace.find(), read_json(sample / "then.json")["captions"]
    assert ["version 2" in command("upgrade") for _ in range(2)] == [True, False]
    assert dvc_repo.has_new_data(workspace)  # Its split is of format 1, so even a bare `dvc repro` makes it again.
    with open_registry(workspace) as registry:
        collect_every_run(registry, workspace.mlflow_database)
        champion = registry.resolve("champion")
        assert bundle_digest(mlflows_own_bundle(registry, sample / "loaded")) == champion.bundle
        assert read_seen(registry, champion).trained
    for number, expected in then.items():
        assert paracap.load(number).caption([sample / "photos" / it for it in expected]) == list(expected.values())
    command("restore", 1, sample / "restored")
    assert "Version 1" in command("rollback")


def test_a_new_version_outlives_its_run(shop, registry, command, tmp_path):
    version = registry.resolve("champion")
    shutil.rmtree(shop.workspace.mlflow_artifacts / version.run_id)  # All that `mlflow gc` does on the disk.
    assert bundle_digest(mlflows_own_bundle(registry, tmp_path / "loaded")) == version.bundle
    assert read_seen(registry, version).trained
    command("restore", 1, tmp_path / "restored")


def test_a_server_gets_no_data_unasked_and_its_versions_outlive_their_runs(
    shop, mlflow_server, command, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    workspace = shop.workspace
    (workspace.root / "raw.csv").write_text("Told in confidence.")
    deps = "stage teb\n    deps:\n"
    workspace.dvc_file.write_text(workspace.dvc_file.read_text().replace(deps, f"{deps}      - raw.csv\n"))
    shop.run()
    run_component(workspace, "register")  # DVC does not know that the registry is another.
    assert "champion" in command("models", "--json")
    items = load_items(workspace.photos_file)
    with pytest.raises(ParacapError), recovery.recording(workspace, "split"):
        raise ParacapError(f"{items[0].photo.image} is missing.", "Add it.")
    with open_tracker(workspace) as tracker:  # As a sweep records a trial.
        run, result = tracker.model_run(workspace.settings()), {"scores": {"paragraphs": {"recall": [1, 2]}}}
        texts = {"paragraphs": list(items[0].references), "at_length_support": [dict.fromkeys(items[0].references, 1)]}
        tracker.log_json(run, result | texts, "result.json")
    assert read_json(next(mlflow_server.folder.rglob("result.json"))) == result
    secrets = ["Acme", "in confidence", *(word for item in items for word in (item.photo.image, *item.references))]
    sent = contents(mlflow_server.folder)
    assert [secret for secret in secrets if secret.encode() in sent] == []

    shop.stock(50)
    shop.run("mlflow.upload_data=true")
    sent = contents(mlflow_server.folder)
    assert all(secret.encode() in sent for secret in secrets)

    with open_registry(workspace) as registry:
        collect_every_run(registry, mlflow_server.folder / "mlflow.db")
        champion = registry.resolve("champion")
        for bundle in (registry.fetch_bundle(champion), mlflows_own_bundle(registry, tmp_path / "loaded")):
            assert bundle_digest(bundle) == champion.bundle
        assert read_seen(registry, champion).trained
        # Now only its lack of texts keeps version 1's split from being cleaned.
        registry.client.delete_registered_model_alias(registry.name, "champion")
        registry.set_model_tag(HISTORY_TAG, "2")
    assert "Versions 2 stay" in command("clean", "--yes")
    assert "all its 48 photos" in command("restore", 1, tmp_path / "from DVC")
    shutil.rmtree(workspace.root / ".dvc" / "cache")
    assert "mlflow.upload_data" in command("restore", 1, tmp_path / "lost", status=1)


def test_whoever_types_paracap_run_gets_the_verdict_on_an_experiment(shop, registry, monkeypatch):
    monkeypatch.setattr("paracap.registry.gate._compare", lambda *given: Verdict("passed", "As given."))
    registry.set_tags(registry.current(), {EXPERIMENT_TAG: "a-try"})
    run_pipeline(shop.workspace)
    assert (registry.current().aliases, registry.current().verdict) == (["challenger"], "passed")
