"""`paracap clean` removes what it says, and nothing that is needed."""

import os
import shutil

import pytest
from rich.filesize import decimal

from paracap.core.errors import ParacapError
from paracap.core.files import write_json, write_text
from paracap.core.settings.params import edit_params
from paracap.core.workspace import LOCK_HELD
from paracap.inference.checker import CHECKER_INFO, Checker
from paracap.inference.manifest import ENCODER_GRAPH, ENCODER_INFO, read_encoder_info, read_manifest, verify_files
from paracap.pipeline import dvc_repo
from paracap.registry.promotion import rollback
from paracap.registry.versions import Registry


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


def test_it_says_first_and_keeps_aliases_the_rollback_and_all_that_is_in_use(shop, registry, command, tmp_path):
    workspace = shop.workspace
    encoders = [(registry.fetch_bundle(it) / ENCODER_GRAPH).stat().st_ino for it in registry.versions()]
    assert [encoders.index(inode) for inode in encoders] == [0, 0, 2, 2]
    for number in ("3", "4"):
        command("promote", number)

    before, said = stored(workspace), command("clean")
    assert "The bundles of versions 1, 2 " in said
    assert "Nothing was removed" in said
    assert "The bundles of versions 1 " in command("clean", "--keep", 3)
    assert stored(workspace).keys() == before.keys()

    said = command("clean", "--yes")
    assert f"Freed {decimal(room(before) - room(stored(workspace)))}." in said
    assert room(before) - room(stored(workspace)) > 2_500_000  # The old encoder, in MLflow and in DVC.
    assert whole_versions(registry) == [3, 4]
    assert len(list(workspace.feature_cache.rglob("*.safetensors"))) == 48
    assert dvc_repo.is_up_to_date(workspace)
    assert "There is nothing to remove" in command("clean", "--yes")
    assert rollback(registry).version == 3
    assert "all its 40 photos" in command("restore", 1, tmp_path / "one")


def test_earlier_data_and_a_version_that_another_model_uses_are_kept(shop, registry, command):
    for count in (44, 48):  # As versions 3 and 4 had it.
        shop.stock(count)
        with shop.dvc() as repo:
            repo.add("data")
    data = {file for file in stored(shop.workspace) if b"scene-0001.png" in file.read_bytes()[:2000]}
    data = {file for file in data if not file.read_bytes().startswith(b"{")}  # Each state's texts and list of files.
    registry.client.copy_model_version(f"models:/{registry.name}/2", "production")
    assert "Earlier outputs in DVC's cache" in command("clean", "--yes")
    assert len(data) == 4
    assert data <= stored(shop.workspace).keys()
    assert whole_versions(registry) == [1, 2, 4]
    copy = Registry(registry.client, shop.workspace, "production")
    assert copy.fetch_bundle(copy.resolve("1")) == registry.fetch_bundle(registry.resolve("2"))


def test_a_shared_cache_and_an_alias_that_was_set_meanwhile_stay(shop, registry, command, tmp_path, monkeypatch):
    with shop.dvc() as repo, repo.config.edit() as config:
        config["cache"]["dir"] = str(tmp_path / "shared")
    shared = set((shop.workspace.root / ".dvc" / "cache").rename(tmp_path / "shared").rglob("*"))

    def confirm():
        registry.client.set_registered_model_alias(registry.name, "late", "2")
        return True

    monkeypatch.setattr("paracap.cli.maintenance._agrees", confirm)
    said = command("clean")
    assert "versions 2, 3 " in said
    assert "may be shared" in said
    assert set((tmp_path / "shared").rglob("*")) == shared
    assert whole_versions(registry) == [1, 2, 4]


def test_only_the_stopped_jobs_checkpoint_and_needed_downloads_stay(shop, registry, command, monkeypatch):
    state, champion = shop.workspace.state, registry.resolve("champion")
    for name in ("checkpoints/given-up", "checkpoints/stopped.start/weights", "checkpoints/stopped", "bundles/old/a"):
        write_text(state / name, "-")
    os.utime(state / "checkpoints" / "given-up", (0, 0))
    shutil.copytree(shop.workspace.bundle, state / "bundles" / champion.bundle[:16])
    with shop.workspace.lock(), monkeypatch.context() as another_process:
        another_process.delenv(LOCK_HELD)
        with pytest.raises(ParacapError, match="Another run"):
            command("clean", "--yes")
    command("clean", "--yes")
    assert sorted(path.name for path in state.glob("checkpoints/*")) == ["stopped", "stopped.start"]
    assert [path.name for path in state.glob("bundles/*")] == [champion.bundle[:16]]


def test_what_the_measuring_checker_saw_stays_until_it_is_replaced(shop, command, tmp_path, monkeypatch):
    monkeypatch.setattr("paracap.export.user_cache.user_cache_path", lambda _: tmp_path)
    workspace, cache, seen = shop.workspace, shop.workspace.feature_cache, []
    encoder = read_encoder_info(workspace.encoder)
    info = {"revision": "abc", "kind": "similarity", "calibration": {"slope": 1, "intercept": 0}, "files_digest": "0"}
    info["preprocessing"] = encoder.preprocessing.model_dump()
    for name in ("present", "former"):
        write_json((export := tmp_path / "checkers" / name) / CHECKER_INFO, info | {"model": f"some/{name}"})
        seen.append(shutil.copytree(cache / encoder.digest[:16], cache / Checker(export).digest[:16]))
    write_text(workspace.params_file, edit_params(workspace.params_file, ["evaluate.checker=some/present@abc"]))
    command("clean", "--yes")
    assert [len(list(folder.glob("*/*"))) for folder in seen] == [48, 0]


def test_the_features_of_an_encoder_that_a_sweep_uses_stay(shop, command):
    cache, info = shop.workspace.feature_cache, read_encoder_info(shop.workspace.encoder)
    tried, dropped = (cache / info.model_copy(update={"graph_digest": it}).digest[:16] for it in ("tried", "dropped"))
    for folder in (tried, dropped):
        shutil.copytree(cache / info.digest[:16], folder)
    trial = shop.workspace.state / "trials" / "features" / "0"
    write_json(trial / "artifacts" / "encoder" / ENCODER_INFO, info.model_dump() | {"graph_digest": "tried"})
    command("clean", "--yes")
    assert (len(list(tried.glob("*/*"))), dropped.exists()) == (48, False)
