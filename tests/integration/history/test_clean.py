"""`paracap clean` removes what it says, and nothing that is needed."""

import os
import shutil

import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.core.files import write_json, write_text
from paracap.core.workspace import LOCK_HELD
from paracap.inference.manifest import ENCODER_GRAPH, ENCODER_INFO, read_encoder_info, read_manifest, verify_files
from paracap.pipeline import clean, dvc_repo
from paracap.registry.promotion import promote, rollback


def paracap(*arguments):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def whole_versions(registry):
    found = []
    for version in registry.versions():
        try:
            verify_files(bundle := registry.fetch_bundle(version), read_manifest(bundle))
            found.append(version.version)
        except ParacapError as error:
            assert "`paracap clean`" in error.cause  # noqa: PT017
    return found


def stored(workspace):
    tops = workspace.mlflow_artifacts, workspace.root / ".dvc" / "cache", workspace.feature_cache
    return {file: file.stat() for top in tops for file in top.rglob("*") if file.is_file()}


def room(stats):
    return sum({stat.st_ino: stat.st_size for stat in stats.values()}.values())


def test_it_says_first_and_keeps_aliases_the_rollback_and_all_that_is_in_use(shop, registry, tmp_path):
    workspace = shop.workspace
    shop.run("features.encoder=old/encoder")
    for count in (42, 44, 46, 50, 48):
        shop.stock(count)
        shop.run("features.encoder=new/encoder")
    for number in ("3", "5"):
        promote(registry, registry.resolve(number), "by a test.")
    registry.client.set_registered_model_alias(registry.name, "demo-day", "2")
    encoders = [(registry.fetch_bundle(it) / ENCODER_GRAPH).stat().st_ino for it in registry.versions()]
    assert [encoders.count(inode) for inode in encoders] == [1, 5, 5, 5, 5, 5]

    before, said = stored(workspace), paracap("clean")
    assert "The bundles of versions 1, 4 " in said
    assert "Nothing was removed" in said
    assert "The bundles of versions 1 " in paracap("clean", "--keep", 3)
    assert stored(workspace).keys() == before.keys()

    said = paracap("clean", "--yes")
    assert f"Freed {clean.in_units(room(before) - room(stored(workspace)))}." in said
    assert room(before) - room(stored(workspace)) > 2_500_000  # The old encoder, in MLflow and in DVC.
    assert whole_versions(registry) == [2, 3, 5, 6]
    assert len(list(workspace.feature_cache.rglob("*.safetensors"))) == 48
    assert dvc_repo.is_up_to_date(workspace)
    assert "There is nothing to remove" in paracap("clean", "--yes")
    assert rollback(registry).version == 3

    assert "all its 40 photos" in paracap("restore", 1, tmp_path / "one")
    shop.stock(46)
    shop.run()
    assert whole_versions(registry) == [2, 3, 4, 5, 6]


def test_earlier_data_and_a_version_that_another_model_uses_are_kept(shop, registry):
    for count in (40, 42, 44, 46):
        shop.stock(count)
        with shop.dvc() as repo:
            repo.add("data")
        shop.run()
    data = {file for file in stored(shop.workspace) if b"scene-0001.png" in file.read_bytes()[:2000]}
    data = {file for file in data if not file.read_bytes().startswith(b"{")}  # Each state's texts and list of files.
    registry.client.copy_model_version(f"models:/{registry.name}/2", "production")
    assert "Earlier outputs in DVC's cache" in paracap("clean", "--yes")
    assert len(data) == 8
    assert data <= stored(shop.workspace).keys()
    assert whole_versions(registry) == [1, 2, 4]


def test_a_shared_cache_and_an_alias_that_was_set_meanwhile_are_left_alone(shop, registry, tmp_path, monkeypatch):
    with shop.dvc() as repo, repo.config.edit() as config:
        config["cache"]["dir"] = str(tmp_path / "shared")
    for seed in range(4):
        shop.run(f"train.seed={seed}")
    shared = set((tmp_path / "shared").rglob("*"))

    def confirm(*arguments, **options):
        registry.client.set_registered_model_alias(registry.name, "late", "2")
        return True

    monkeypatch.setattr("paracap.cli.clean._agrees", confirm)
    said = paracap("clean")
    assert "versions 2, 3 " in said
    assert "may be shared" in said
    assert set((tmp_path / "shared").rglob("*")) == shared
    assert whole_versions(registry) == [1, 2, 4]


def test_only_the_stopped_jobs_checkpoint_and_needed_downloads_stay(shop, registry, monkeypatch):
    shop.run()
    state, champion = shop.workspace.state, registry.resolve("champion")
    for name in ("checkpoints/given-up", "checkpoints/stopped.start/weights", "checkpoints/stopped", "bundles/old/a"):
        write_text(state / name, "-")
    os.utime(state / "checkpoints" / "given-up", (0, 0))
    shutil.copytree(shop.workspace.bundle, state / "bundles" / champion.bundle[:16])
    with shop.workspace.lock(), monkeypatch.context() as another_process:
        another_process.delenv(LOCK_HELD)
        with pytest.raises(ParacapError, match="Another run"):
            paracap("clean", "--yes")
    paracap("clean", "--yes")
    assert sorted(path.name for path in state.glob("checkpoints/*")) == ["stopped", "stopped.start"]
    assert [path.name for path in state.glob("bundles/*")] == [champion.bundle[:16]]


def test_the_features_of_an_encoder_that_a_grid_uses_stay(shop):
    shop.run()
    cache, info = shop.workspace.feature_cache, read_encoder_info(shop.workspace.encoder)
    (own,) = cache.iterdir()
    tried, dropped = (info.model_copy(update={"graph_digest": name}) for name in ("tried", "dropped"))
    for other in (tried, dropped):
        shutil.copytree(own, cache / other.digest[:16])
    write_json(shop.workspace.state / "trials" / "features" / "0" / "encoder" / ENCODER_INFO, tried.model_dump())
    paracap("clean", "--yes")
    kept = {folder.name: len(list(folder.glob("*/*"))) for folder in cache.iterdir()}
    assert kept == {own.name: 40, tried.digest[:16]: 40}
