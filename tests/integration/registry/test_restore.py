"""From a version back to its code, settings and data."""

import shutil
import subprocess
from base64 import urlsafe_b64decode
from importlib.metadata import distributions
from zipfile import ZipFile

import pytest

from paracap.components import run_component
from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, read_json, value_digest, write_text
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.data.reviews import Decision, ReviewLog
from paracap.pipeline import dvc_repo
from paracap.registry.artifacts import PROVENANCE, Artifact
from paracap.registry.provenance import SMALL_INPUTS, save_provenance


@pytest.fixture
def restore(command):
    def restore(version, folder, status=0):
        return command("restore", version, folder, status=status), Workspace(folder, folder)

    return restore


def listed(file):
    """Photos of val that are reserved for the gate come back in test."""
    items = load_items(file)
    return [(it.photo.image, it.photo.digest, "test" if it.reserved else it.split, it.references) for it in items]


def test_each_version_gets_the_settings_rewards_and_data_that_it_was_made_with(shop, registry, restore, tmp_path):
    shop.stock(40)
    assert registry.resolve("1").run_id == registry.resolve("2").run_id
    said, one = restore("champion", tmp_path / "one")
    assert [one.settings().decode.beam, restore(2, tmp_path / "two")[1].settings().decode.beam] == [1, 3]
    assert one.settings().gate.promote == "manual"
    assert "1.0" in (one.root / "shop_rewards.py").read_text()
    for part in ("data is unchanged, and was copied", "That is the code now running", "old/encoder@abc"):
        assert part in said
    assert not dvc_repo.has_new_data(one)
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert read_json(one.root / "origin" / "origin.json")["workspace.commit"] == head


def test_a_version_keeps_a_wheel_of_the_code_that_made_it(registry, tmp_path):
    record = registry.files(registry.resolve("1"), PROVENANCE).local
    assert "mlflow==" in (record / "requirements.txt").read_text()
    with ZipFile(next(record.glob("paracap-*.whl"))) as wheel:
        wheel.extractall(tmp_path / "code")
    (installed,) = distributions(path=[str(tmp_path / "code")])
    assert "paracap" in installed.entry_points.names
    assert {"paracap/components/train.py", "paracap/flows/train.py"} <= set(map(str, installed.files))
    for file in (it for it in installed.files if it.name != "RECORD"):
        assert urlsafe_b64decode(file.hash.value + "=").hex() == file_digest(file.locate())
    code = {str(file): file_digest(file.locate()) for file in installed.files if file.parts[0] == "paracap"}
    assert value_digest(code) == read_json(record / "origin.json")["paracap.code"]


def test_data_that_has_changed_is_rebuilt_from_the_photos_on_hand_or_said_to_be_lost(shop, restore, tmp_path):
    texts = shop.data / "captions.csv"
    texts.write_text(texts.read_text().replace("red", "crimson").replace("scene-0003", "renamed"))
    (shop.data / "scene-0003.png").rename(shop.data / "renamed.png")
    run_component(shop.workspace, "split")
    said, restored = restore(1, tmp_path / "whole")
    assert "all its 40 photos" in said
    run_component(restored, "split")
    assert listed(restored.photos_file) == listed(restored.root / "origin" / "photos.jsonl")

    shutil.copy(shop.data / "scene-0045.png", shop.data / "scene-0007.png")
    said, _ = restore(1, tmp_path / "part", status=1)
    assert "only 39 of its 40 photos. These have changed or gone: scene-0007.png." in said


def test_data_that_dvc_tracks_comes_back_from_its_remote(shop, restore, tmp_path):
    with shop.dvc() as repo, repo.config.edit() as config:
        config["remote"]["store"], config["core"]["remote"] = {"url": str(tmp_path / "store")}, "store"
    with shop.dvc() as repo:
        repo.add("data")
        repo.push()
    then = {file.name: file.read_bytes() for file in shop.data.iterdir()}
    shop.stock(5)
    shutil.rmtree(shop.workspace.root / ".dvc" / "cache")

    said, restored = restore(4, tmp_path / "deeper" / "down")
    assert "DVC's copy from then is used" in said
    assert {file.name: file.read_bytes() for file in (restored.root / "data").iterdir()} == then
    with dvc_repo.repository(restored) as repo:
        repo.pull(allow_missing=True)
    assert read_json(restored.bundle / "manifest.json") == read_json(shop.workspace.bundle / "manifest.json")


def test_a_setting_that_was_edited_during_the_run_is_kept_as_it_was_used(shop, restore, tmp_path):
    assert (shop.workspace.settings().train.seed, restore(3, tmp_path / "three")[1].settings().train.seed) == (99, 7)


def test_what_cannot_be_restored_is_refused_and_leaves_nothing(shop, registry, restore, tmp_path):
    record = registry.files(registry.resolve("4"), PROVENANCE)
    for folder, cause in ((tmp_path, "not an empty folder"), (shop.data / "here", "lies inside")):
        with pytest.raises(ParacapError, match=cause):
            restore(4, folder)
    shutil.rmtree(record.local)
    with pytest.raises(ParacapError, match="registered without a record"):
        restore(4, tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["shop"]
    run_component(shop.workspace, "register")  # The workspace still holds that bundle.
    assert (record / "origin.json").exists()


def test_photos_in_a_linked_folder_are_checked_too(shop, restore, tmp_path):
    (shop.data / "more").symlink_to(more := tmp_path / "more")
    more.mkdir()
    (shop.data / "scene-0001.png").rename(more / "scene-0001.png")
    texts = shop.data / "captions.csv"
    texts.write_text(texts.read_text().replace("scene-0001.png", "more/scene-0001.png"))
    shop.run()
    said, restored = restore(5, tmp_path / "whole")
    assert ("data is unchanged" in said, (restored.root / "data/more/scene-0001.png").exists()) == (True, True)
    shutil.copy(shop.data / "scene-0002.png", more / "scene-0001.png")
    assert "only 47 of its 48 photos" in restore(5, tmp_path / "part", status=1)[0]


def test_a_split_list_comes_back_with_the_data_unless_it_has_changed(shop, restore, tmp_path):
    texts, names = shop.workspace.root / "texts", sorted(file.name for file in shop.data.glob("*.png"))
    texts.mkdir()
    (shop.data / "captions.csv").rename(texts / "captions.csv")
    lists = {"train.txt": names[:20], "val.txt": names[20:40], "test.txt": names[40:]}
    for name, part in lists.items():
        (texts / name).write_text("\n".join(part))
    shop.run("data.path=texts/captions.csv", "data.images=data")
    _, same = restore(5, tmp_path / "same")
    assert {name: (same.root / "texts" / name).read_text().split() for name in lists} == lists

    (texts / "test.txt").unlink()
    _, rebuilt = restore(5, tmp_path / "rebuilt")
    assert not (rebuilt.root / "texts").exists()
    run_component(rebuilt, "split")
    assert listed(rebuilt.photos_file) == listed(shop.workspace.photos_file)


def test_the_gates_own_metric_is_kept_though_no_stage_reads_it(shop, tmp_path):
    workspace = shop.workspace
    write_text(workspace.root / "house.py", "")
    write_text(workspace.params_file, edit_params(workspace.params_file, ["gate.metric=house:score"]))
    save_provenance(Artifact(workspace, (tmp_path / "kept").as_uri(), PROVENANCE))
    assert "house.py" in ZipFile(tmp_path / "kept" / PROVENANCE / SMALL_INPUTS).namelist()


@pytest.mark.external
def test_a_version_gets_the_reviews_of_its_day_and_mlflow_gets_no_copy_of_them(shop, registry, restore, tmp_path):
    log = ReviewLog(shop.workspace)

    def review(name):
        photos = (log.keep_photo(shop.scenes / "images" / name),)
        log.append(Decision(reviewer="first reviewer", action="edit", item=name, photos=photos, text=f"It is {name}."))

    review("scene-0048.png")
    shop.run()
    then, version = log.file.read_bytes(), registry.current()
    review("scene-0049.png")
    with ZipFile(registry.files(version, PROVENANCE).local / SMALL_INPUTS) as packed:
        assert not any(name.startswith("review") for name in packed.namelist())
    _, restored = restore(version.version, tmp_path / "then")
    assert restored.reviews_file.read_bytes() == then
    run_component(restored, "split")
    assert restored.photos_file.read_bytes() == shop.workspace.photos_file.read_bytes()
    assert not list(restore(1, tmp_path / "before")[1].root.glob("review*"))
