"""Whatever a stage reads is watched, also by a bare `dvc repro`."""

import hashlib
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from dvc.repo import Repo
from ruamel.yaml import YAML

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_text
from paracap.core.items import in_split
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.data.dataset import SPLIT_FORMAT, load_items
from paracap.pipeline import dvc_repo
from paracap.pipeline.inputs import outside_inputs
from paracap.pipeline.retraining import inputs_digest
from paracap.pipeline.runner import preflight, refresh_inputs
from paracap.pipeline.scaffold import create_workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch, fill, stages_run):
    data = tmp_path / "shop" / "data"
    fill(data, range(40))
    monkeypatch.chdir(data.parent)
    settings = ["data.val_share=0.3", "data.min_word_count=1", f"features.encoder=some/model@{'a' * 40}"]
    return create_workspace(data.parent, str(data), None, "demo", settings)


def repro(workspace, stage="split"):
    """`dvc repro STAGE`, with none of paracap's checks before it."""
    with Repo(str(workspace.root)) as repo:
        repo.reproduce(stage)
    return load_items(workspace.photos_file)


def edit(workspace, *assignments):
    write_text(workspace.params_file, edit_params(workspace.params_file, assignments))


def has_new_data(workspace):
    refresh_inputs(workspace)
    return dvc_repo.has_new_data(workspace)


def test_linked_folders_are_watched_as_they_come_change_and_go(workspace, fill, tmp_path, stages_run):
    assert len(repro(workspace)) == 40
    link = workspace.root / "data" / "more ${here} #1"
    fill(tmp_path / "nas", range(40, 42))
    link.symlink_to(tmp_path / "nas")
    assert len(repro(workspace)) == 42
    assert link in outside_inputs(workspace, workspace.settings(), "split")

    before = inputs_digest(workspace)
    fill(tmp_path / "nas", range(40, 45))
    assert has_new_data(workspace)
    assert inputs_digest(workspace) != before
    assert len(repro(workspace)) == 45

    stages_run.clear()
    (tmp_path / "nas" / "captions.csv").touch()
    repro(workspace)
    assert stages_run == ["scan"]

    fill(tmp_path / "deeper", range(45, 47))
    (tmp_path / "nas" / "deeper").symlink_to(tmp_path / "deeper")
    (tmp_path / "deeper" / "back").symlink_to(workspace.root / "data")
    assert len(repro(workspace)) == 47
    link.unlink()
    assert len(repro(workspace)) == 40


def test_a_linked_file_is_new_data_when_it_changes_and_a_setting_is_not(workspace, tmp_path, drawn_scenes):
    photo = workspace.root / "data" / "scene-0001.png"
    photo.symlink_to(photo.rename(tmp_path / "elsewhere.png"))
    repro(workspace)
    edit(workspace, "data.val_share=0.4")
    assert not has_new_data(workspace)
    shutil.copy(drawn_scenes / "images" / "scene-0045.png", tmp_path / "elsewhere.png")
    assert has_new_data(workspace)


def test_split_lists_beside_a_table_are_watched_as_they_come_change_and_go(workspace):
    texts, names = workspace.root / "texts", sorted(file.name for file in workspace.root.glob("data/*.png"))
    texts.mkdir()
    (workspace.root / "data" / "captions.csv").rename(texts / "captions.csv")
    preflight(workspace, ["data.path=texts/captions.csv", "data.images=data"])
    unlisted = repro(workspace)

    for name, part in (("train.txt", names[:20]), ("test.txt", names[20:25]), ("val.txt", names[25:])):
        (texts / name).write_text("\n".join(part))
    assert len(in_split(repro(workspace), "val")) == 15
    (texts / "train.txt").write_text("\n".join(names[:20] + names[35:]))
    (texts / "val.txt").write_text("\n".join(names[25:35]))
    assert len(in_split(repro(workspace), "val")) == 10

    for file in texts.glob("*.txt"):
        file.unlink()
    assert repro(workspace) == unlisted


def test_photos_outside_the_data_are_watched(workspace, tmp_path, drawn_scenes):
    table = workspace.root / "data" / "captions.csv"
    outside = table.with_name("scene-0001.png").rename(tmp_path / "outside.png")
    table.write_text(table.read_text().replace("scene-0001.png", str(outside)))
    edit(workspace, "data.allow_outside=true")
    before = repro(workspace)
    assert not has_new_data(workspace)
    shutil.copy(drawn_scenes / "images" / "scene-0045.png", outside)
    assert repro(workspace) != before


def test_a_bare_run_stops_at_once_for_a_file_that_dvc_had_not_been_told_of(workspace, stages_run):
    (workspace.root / "house.py").write_text("def score(paragraphs, references, images): ...")
    edit(workspace, "train.reward.house:score=1")
    with (
        pytest.raises(dvc_repo.StageCommandError, match=r"did not list house\.py"),
        dvc_repo.repository(workspace) as repo,
    ):
        repo.reproduce("split")
    assert stages_run == ["scan"]
    assert len(repro(workspace)) == 40
    assert set(dvc_repo.input_hashes(workspace)) == {"data", "artifacts/scan.json", "house.py"}


def test_an_experiment_in_a_temporary_copy_may_name_a_new_file(workspace, stages_run):
    (workspace.root / "house.py").write_text("def score(paragraphs, references, images): ...")
    for git in ("config user.name test", "config user.email test@localhost", "add --all", "commit --message Data"):
        subprocess.run(["git", *git.split()], check=True)
    before = workspace.dvc_file.read_text()
    with Repo() as repo:
        assert repo.experiments.run(["split"], params=["train.monitor='house:score'"], tmp_dir=True)
    assert (stages_run, workspace.dvc_file.read_text()) == (["scan", "split"], before)


def test_a_broken_link_in_the_data_is_named(workspace):
    (workspace.root / "data" / "gone.jpg").symlink_to("nowhere.jpg")
    with pytest.raises(ParacapError, match=r"DVC cannot open .*gone\.jpg"):
        dvc_repo.reproduce(workspace, "split")


def test_the_first_stage_to_run_upgrades_a_workspace_of_0_1_0(tmp_path, monkeypatch, stages_run):
    with tarfile.open(Path(__file__).parents[2] / "samples" / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "workspace")
    workspace = Workspace.find()
    then = {dep["path"]: dep["md5"] for dep in YAML().load(workspace.dvc_lock)["stages"]["export"]["deps"]}
    edit(workspace, "teb.epochs=1")
    repro(workspace, "teb")
    assert stages_run == ["teb"]
    assert "format" not in read_json(workspace.split_summary)
    repro(workspace)
    assert stages_run == ["teb", "scan", "split"]
    assert read_json(workspace.split_summary)["format"] == SPLIT_FORMAT
    # So its bundle, which may hold training texts, is made again even if the data gives its own splits.
    assert hashlib.md5(workspace.photos_file.read_bytes()).hexdigest() != then["artifacts/split/photos.jsonl"]
