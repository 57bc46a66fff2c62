"""The log of reviews under DVC."""

import shutil
import subprocess
from contextlib import chdir

import pytest
from dvc.repo import Repo

from paracap.components import split
from paracap.core.errors import ParacapError
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.data.reviews import Decision, ReviewLog
from paracap.pipeline import dvc_repo, remote
from paracap.pipeline.inputs import outside_inputs
from paracap.pipeline.retraining import inputs_digest
from paracap.pipeline.reviews import erase_item
from paracap.pipeline.runner import refresh_inputs
from paracap.pipeline.scaffold import create_workspace

pytestmark = pytest.mark.external


@pytest.fixture
def workspace(tmp_path, monkeypatch, fill, stages_run):
    data = tmp_path / "shop" / "data"
    fill(data, range(20))
    monkeypatch.chdir(data.parent)
    settings = ["data.val_share=0.3", "data.min_word_count=1", f"features.encoder=some/model@{'a' * 40}"]
    workspace = create_workspace(data.parent, str(data), None, "demo", settings)
    git("config user.name test", "config user.email test@localhost")
    with Repo() as repo, repo.config.edit() as config:
        config["remote"]["store"], config["core"]["remote"] = {"url": str(tmp_path / "remote")}, "store"
    return workspace


@pytest.fixture
def review(drawn_scenes):
    def review(workspace, number, action="edit"):
        log = ReviewLog(workspace)
        photos = (log.keep_photo(drawn_scenes / "images" / f"scene-{number:04}.png"),)
        texts = {"model": "shop/1", "draft": "A draft.", "text": f"Reviewed {number}." * (action == "edit")}
        log.append(entry := Decision(reviewer="first reviewer", action=action, item="item", photos=photos, **texts))
        return entry

    return review


def git(*commands):
    return [subprocess.check_output(["git", *command.split()], text=True) for command in commands][-1]


def commit():
    git("add --all", "commit --quiet --message Work")


def learned(workspace):
    """The numbers of the reviewed scenes that a bare `dvc repro split` takes in."""
    with Repo(str(workspace.root)) as repo:
        repo.reproduce("split")
    texts = (text.body for item in load_items(workspace.photos_file) for text in item.texts if text.author)
    return sorted(int(text.split()[1][:-1]) for text in texts)


def files_with(folder, content):
    return [file for file in folder.rglob("*") if file.is_file() and content in file.read_bytes()]


def test_a_bare_run_tracks_the_reviews_and_git_never_sees_them(workspace, review, stages_run):
    ignored = workspace.root / ".gitignore"
    ignored.write_text(ignored.read_text().replace("/reviews.jsonl\n/reviewed\n", ""))  # As an older release wrote it.
    assert learned(workspace) == []
    assert not list(workspace.root.glob("review*"))
    review(workspace, 3)
    review(workspace, 30)
    commit()
    assert learned(workspace) == [3, 30]
    commit()
    assert git("ls-files review*").split() == ["reviewed.dvc", "reviews.jsonl.dvc"]
    assert "first reviewer" not in git("log --patch")
    with Repo() as repo:
        assert {"reviews.jsonl", "reviewed"} <= {dep.def_path for dep in repo.stage.get_target("split").deps}
    learned(workspace)
    stages_run.clear()
    learned(workspace)
    assert stages_run == ["scan"]


def test_a_decision_during_a_run_is_new_data_for_the_next_and_a_rejection_is_none(workspace, review, monkeypatch):
    review(workspace, 30)
    refresh_inputs(workspace)
    with monkeypatch.context() as patch:
        patch.setattr(split, "run", lambda *given, run=split.run: (run(*given), review(workspace, 31)))
        assert learned(workspace) == [30]
    recorded = inputs_digest(workspace)
    refresh_inputs(workspace)
    assert dvc_repo.has_new_data(workspace)
    assert inputs_digest(workspace) != recorded
    assert learned(workspace) == [30, 31]

    recorded = inputs_digest(workspace)
    review(workspace, 32, "reject")
    refresh_inputs(workspace)
    assert not dvc_repo.has_new_data(workspace)
    assert inputs_digest(workspace) == recorded
    # These are what a retraining waits on.
    assert outside_inputs(workspace, workspace.settings(), "split") == [workspace.root / "data"]


@pytest.mark.parametrize("kind", ["copy", "hardlink", "symlink"])
def test_a_forced_checkout_loses_no_decision(workspace, review, kind):
    with Repo() as repo, repo.config.edit() as config:
        config["cache"]["type"] = kind
    review(workspace, 30)
    with Repo() as repo:
        repo.add(["reviews.jsonl", "reviewed"])
        review(workspace, 31)
        assert not any(out.changed_cache() for out in repo.index.outs if out.hash_info)
        repo.checkout(["reviews.jsonl", "reviewed"], force=True)
    assert b"Reviewed 31" not in workspace.reviews_file.read_bytes()
    assert learned(workspace) == [30, 31]


def test_clones_that_both_review_lose_nothing(workspace, review, tmp_path, monkeypatch):
    review(workspace, 30)
    learned(workspace)
    commit()
    git(f"clone --quiet . {tmp_path / 'clone'}")
    clone = Workspace(tmp_path / "clone", tmp_path / "clone")
    with pytest.raises(ParacapError, match="dvc push"):
        refresh_inputs(clone)
    remote.push(workspace)
    with chdir(clone.root), Repo() as repo:
        repo.pull(allow_missing=True)  # The later stages have not run.
    assert clone.reviews_file.read_bytes() == workspace.reviews_file.read_bytes()

    review(workspace, 31)
    review(clone, 32)
    refresh_inputs(workspace)
    remote.push(workspace)
    commit()
    monkeypatch.chdir(clone.root)
    git("checkout .", "pull --quiet")
    remote.pull_data(clone)
    refresh_inputs(clone)
    assert learned(clone) == [30, 31, 32]


@pytest.mark.parametrize("is_tracked", [False, True])
def test_an_experiment_in_a_temporary_copy_learns_the_reviews(workspace, review, monkeypatch, is_tracked):
    review(workspace, 30)
    if is_tracked:
        refresh_inputs(workspace)
    commit()
    review(workspace, 31)
    saved = []
    monkeypatch.setattr(split, "save_items", lambda _, items, unpaired: saved.extend(items))
    with Repo() as repo:
        assert repo.experiments.run(["split"], tmp_dir=True)
    assert [item.references for item in saved[-2:]] == [("Reviewed 30.",), ("Reviewed 31.",)]


def test_an_erased_item_leaves_the_cache_and_the_users_own_data_stays(workspace, review, drawn_scenes):
    with Repo() as repo:
        repo.add("data")
    erased = [review(workspace, 3), review(workspace, 30)]
    learned(workspace)
    review(workspace, 31)
    learned(workspace)
    for entry in erased:
        erase_item(workspace, ReviewLog(workspace), entry.key)
    assert files_with(workspace.root, b"Reviewed 3.") == [workspace.photos_file]
    assert learned(workspace) == [31]
    for gone in (b"Reviewed 3.", b"Reviewed 30.", (drawn_scenes / "images" / "scene-0030.png").read_bytes()):
        assert not files_with(workspace.root, gone)
    remote.push(workspace)
    shutil.rmtree(workspace.root / "data")
    with Repo() as repo:
        repo.checkout("data.dvc")
    assert learned(workspace) == [31]
