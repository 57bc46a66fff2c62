"""From a version back to its code, settings and data."""

import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

from paracap.components import run_component
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.files import read_json
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.pipeline import dvc_repo

ROOT = Path(__file__).parents[3]


def restore(version, folder, status=0):
    done = CliRunner().invoke(app, ["restore", str(version), str(folder)])
    assert done.exit_code == status, (done.output, done.exception)
    return done.stdout, Workspace(folder, folder)


def listed(workspace):
    return [(it.photo.image, it.photo.digest, it.split, it.references) for it in load_items(workspace.photos_file)]


def test_versions_of_one_run_each_get_their_own_settings_rewards_and_code(shop, registry, tmp_path):
    reward = shop.workspace.root / "shop_rewards.py"
    reward.write_text(first := "def short(paragraph, references):\n    return 1.0\n")
    shop.run("decode.beam=1", "gate.promote=auto", "train.reward.shop_rewards:short=1.0")
    lock = (shop.workspace.root / "dvc.lock").read_text()
    shop.run("decode.beam=3")
    reward.write_text(first.replace("1.0", "2.0"))
    assert len({version.run_id for version in registry.versions()}) == 1

    said, one = restore("champion", tmp_path / "one")
    assert [one.settings().decode.beam, restore(2, tmp_path / "two")[1].settings().decode.beam] == [1, 3]
    assert one.settings().gate.promote == "manual"
    assert lock.startswith((one.root / "dvc.lock").read_text())
    assert (one.root / reward.name).read_text() == first
    for part in ("data is unchanged, and was copied", "That is the code now running", "resnet18.a1_in1k@abc"):
        assert part in said
    with dvc_repo.repository(one) as repo:
        assert not any(dep.changed_checksum() for dep in repo.stage.load_one(str(one.dvc_file), "split").deps[:1])

    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert read_json(one.root / "origin" / "origin.json")["workspace.commit"] == head
    assert "mlflow==" in (one.root / "origin" / "requirements.txt").read_text()
    with ZipFile(next(one.root.glob("origin/paracap-*.whl"))) as wheel:
        assert wheel.read("paracap/components/train.py") == (ROOT / "components" / "train.py").read_bytes()
        wheel.extractall(tmp_path / "code")
    script = "import paracap.registry.own_code as it; print(it.__file__, it.code_tags()['paracap.code'])"
    file, code = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "code", text=True).split()
    assert Path(file).is_relative_to(tmp_path / "code")
    assert code == read_json(one.root / "origin" / "origin.json")["paracap.code"]


def test_data_that_has_changed_is_rebuilt_from_the_photos_on_hand_or_said_to_be_lost(shop, tmp_path):
    shop.run()
    then = listed(shop.workspace)
    shop.stock(50)
    texts = shop.data / "captions.csv"
    texts.write_text(texts.read_text().replace("red", "crimson").replace("scene-0003", "renamed"))
    (shop.data / "scene-0003.png").rename(shop.data / "renamed.png")
    shop.run()
    said, restored = restore(1, tmp_path / "whole")
    assert "The data on hand differs" in said
    assert "all its 40 photos" in said
    run_component(restored, "split")
    assert listed(restored) == then

    shutil.copy(shop.data / "scene-0045.png", shop.data / "scene-0007.png")
    said, _ = restore(1, tmp_path / "part", status=1)
    assert "only 39 of its 40 photos. These have changed or gone: scene-0007.png." in said


def test_data_that_dvc_tracks_comes_back_from_its_remote(shop, tmp_path):
    with shop.dvc() as repo, repo.config.edit() as config:
        config["remote"]["store"], config["core"]["remote"] = {"url": str(tmp_path / "store")}, "store"
    with shop.dvc() as repo:
        repo.add("data")
    shop.run()
    then = {file.name: file.read_bytes() for file in shop.data.iterdir()}
    with shop.dvc() as repo:
        repo.push()
    shop.stock(5)
    shutil.rmtree(shop.workspace.root / ".dvc" / "cache")

    said, restored = restore(1, tmp_path / "deeper" / "down")
    assert "DVC's copy from then is used" in said
    assert {file.name: file.read_bytes() for file in (restored.root / "data").iterdir()} == then
    with dvc_repo.repository(restored) as repo:
        repo.pull(allow_missing=True)
    assert read_json(restored.bundle / "manifest.json") == read_json(shop.workspace.bundle / "manifest.json")


def test_a_setting_that_was_edited_during_the_run_is_kept_as_it_was_used(shop, tmp_path):
    workspace, evaluate = shop.workspace, shop.stand_ins["evaluate"]

    def edit_late(workspace, settings):
        workspace.params_file.write_text(edit_params(workspace.params_file, ["train.seed=99"]))
        evaluate(workspace, settings)

    shop.stand_ins["evaluate"] = edit_late
    shop.run("train.seed=7")
    assert (workspace.settings().train.seed, restore(1, tmp_path / "one")[1].settings().train.seed) == (99, 7)


def test_what_cannot_be_restored_is_refused_and_leaves_nothing(shop, registry, tmp_path):
    def refusal(folder):
        return str(CliRunner().invoke(app, ["restore", "1", str(folder)]).exception)

    shop.run()
    assert "not an empty folder" in refusal(tmp_path)
    assert "lies inside" in refusal(shop.data / "here")
    shutil.rmtree(next(shop.workspace.mlflow_artifacts.glob("versions/*/provenance")))
    assert "registered without a record" in refusal(tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["shop"]
    # The workspace still holds that bundle, so a version from an earlier paracap gains its record.
    run_component(shop.workspace, "register")
    restore(1, tmp_path / "new")
