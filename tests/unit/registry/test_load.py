"""What a name stands for. The lookup that skips MLflow either gives MLflow's answer or gives none."""

import shutil
import sqlite3
from contextlib import closing

from paracap.core.workspace import Workspace
from paracap.registry.artifacts import BUNDLE_TAG, FORMAT_TAG
from paracap.registry.load import names_a_folder
from paracap.registry.mlflow_internals import REDIRECTIONS
from paracap.registry.reference import Reference


def quick_answer(home, reference):
    found = Reference(home, "shop", reference).resolve_without_mlflow()
    return found and (found.name, found.fetch(None))


def mlflows_answer(registry, reference):
    version = registry.resolve(reference)
    return f"shop/{version.version}", registry.fetch_bundle(version)


def test_numbers_and_aliases_resolve_as_in_mlflow_and_a_moved_alias_is_followed_at_once(shop):
    home = shop.workspace.home
    shop.train()
    shop.client.copy_model_version("models:/shop/2", "another")
    shop.client.set_registered_model_alias("another", "champion", "1")
    for reference in ("champion", "@champion", "challenger", "1", "2"):
        assert quick_answer(home, reference) == mlflows_answer(shop.registry, reference)
    for reference in ("Champion", "spring", "3", "01", "", "%", "' OR '1"):
        assert quick_answer(home, reference) is None
    shop.move_in_mlflow(2)
    assert quick_answer(home, "champion") == mlflows_answer(shop.registry, "2")
    shop.client.delete_registered_model_alias("shop", "champion")
    assert quick_answer(home, "champion") is None


def test_deleted_foreign_and_newer_versions_are_left_to_mlflow(shop):
    shop.registry.set_tags(shop.train(), {BUNDLE_TAG: None})
    shop.registry.set_tags(shop.train(), {FORMAT_TAG: "3"})
    shop.client.delete_model_version("shop", "1")
    assert [quick_answer(shop.workspace.home, number) for number in "123"] == [None] * 3


def test_another_registry_is_left_to_mlflow(shop, monkeypatch):
    for variable in REDIRECTIONS:
        with monkeypatch.context() as patch:
            patch.setenv(variable, "elsewhere")
            assert quick_answer(shop.workspace.home, "champion") is None


def test_a_copied_workspace_never_loads_from_the_old_folder_and_is_one_model_to_a_poll(shop, tmp_path):
    copy = shutil.copytree(shop.workspace.root, tmp_path / "copy")
    assert quick_answer(copy, "champion") is None
    first, second = (Reference(copy, "shop", "champion").resolve() for _ in range(2))
    assert first == second
    assert first.fetch(tmp_path) == quick_answer(copy, "champion")[1]
    assert first.fetch(tmp_path).is_relative_to(copy)


def test_an_absent_damaged_or_unfamiliar_database_is_left_to_mlflow_untouched(tmp_path):
    file = Workspace(tmp_path, tmp_path).mlflow_database
    assert (quick_answer(tmp_path, "1"), file.exists()) == (None, False)
    with closing(sqlite3.connect(file)) as database:
        database.execute("CREATE TABLE model_versions (version)")
    assert quick_answer(tmp_path, "1") is None
    file.write_text("not a database")
    assert quick_answer(tmp_path, "1") is None


def test_a_folder_never_takes_the_place_of_an_alias_or_a_number(shop, tmp_path, monkeypatch):
    shop.client.set_registered_model_alias("shop", "spring", "1")
    taken, folders = ["champion", "challenger", "@champion", "2", "spring"], ["mine", "./champion", "2/"]
    for name in [*taken, "mine"]:
        shutil.copytree(shop.workspace.bundle, name)
    for uri in ("", shop.client.tracking_uri):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        assert list(filter(names_a_folder, taken + folders)) == folders

    shutil.copytree(shop.workspace.bundle, tmp_path / "champion")
    monkeypatch.chdir(tmp_path)
    assert (names_a_folder("champion"), names_a_folder("champion", "shop")) == (True, False)
