"""What a killed `init` or `run` leaves behind does not stop the next."""

import errno
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir

import psutil
import pytest

from paracap.core.errors import ParacapError
from paracap.core.files import replacing_folder
from paracap.core.processes import is_alive
from paracap.core.workspace import Workspace
from paracap.pipeline import dvc_repo, scaffold
from paracap.pipeline.scaffold import create_workspace
from paracap.pipeline.stages import reproduce_stage

PARACAP = [sys.executable, "-m", "paracap"]


def small_demo(root, scenes):
    workspace = create_workspace(root, "demo", None, None)
    (root / "data" / "demo.json").write_text(json.dumps({"scenes": scenes}))
    return workspace


@pytest.mark.parametrize("step", ["write_text", "write_json", "_add_lines", "_first_commit"])
def test_an_init_that_was_cut_off_can_be_given_again(tmp_path, monkeypatch, step):
    with monkeypatch.context() as patch:
        patch.setattr(scaffold, step, lambda *arguments: sys.exit())
        with pytest.raises(SystemExit):
            create_workspace(tmp_path, "demo", None, None)
    with pytest.raises(ParacapError, match="`paracap init` did not finish"):
        Workspace.find(tmp_path)
    assert create_workspace(tmp_path, "demo", None, None) == Workspace.find(tmp_path)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""


def test_a_killed_run_takes_its_stage_and_its_server_with_it(tmp_path):
    workspace = small_demo(tmp_path / "100%25 café?", scenes=10**7)
    with psutil.Popen([*PARACAP, "run"], cwd=workspace.root) as run:
        try:
            while not workspace.demo_scenes.exists():
                assert run.poll() is None
                time.sleep(0.1)
            second = subprocess.run([*PARACAP, "run"], cwd=workspace.root, capture_output=True, text=True)
            children = {child: " ".join(child.cmdline()) for child in run.children(recursive=True)}
        finally:
            run.kill()
    assert (second.returncode, second.stderr.count("Another run is using")) == (2, 1)
    assert all(any(part in line for line in children.values()) for part in ("flows.server", "stage split"))
    for _ in range(300):
        if not (living := [child for child in children if is_alive(child.pid)]):
            break
        time.sleep(0.1)
    for child in living:
        child.kill()
    assert living == []
    assert list(tmp_path.iterdir()) == [workspace.root]


def test_only_the_drafts_of_the_dead_are_swept(tmp_path):
    workspace = small_demo(tmp_path, scenes=1)
    script = """
import os, pathlib, sys
from paracap.core.files import replacing_folder
with replacing_folder(pathlib.Path(sys.argv[1])), replacing_folder(pathlib.Path(sys.argv[2])):
    os._exit(1)
"""
    subprocess.run([sys.executable, "-c", script, workspace.features, workspace.feature_cache / "ab" / "cd"])
    half_copied = tmp_path / ".dvc" / "cache" / "files" / "md5" / "ab" / ".cd.tmp"
    half_copied.parent.mkdir(parents=True)
    half_copied.touch()
    with replacing_folder(workspace.model) as living:
        assert len(list(tmp_path.rglob("*.draft"))) == 3
        dvc_repo.recover(workspace)
        assert list(tmp_path.rglob("*.draft")) == [living]
    assert not half_copied.exists()


@pytest.fixture(scope="module")
def split_once(tmp_path_factory):
    workspace = small_demo(tmp_path_factory.mktemp("dvc"), scenes=60)
    with chdir(workspace.root), workspace.lock():
        assert [reproduce_stage(workspace, "split") for _ in range(2)] == [True, False]
    return workspace


@pytest.fixture
def after_split(split_once, monkeypatch):
    monkeypatch.chdir(split_once.root)
    return split_once


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("dvc.lock", ""),
        ("dvc.lock", "schema: '2.0'\nstages:\n  split:\n    cm"),
        (".dvc/tmp/rwlock", ""),
        (".dvc/tmp/rwlock", '{"write": {"/a'),
    ],
)
def test_a_file_that_dvc_was_stopped_in_the_middle_of_is_mended(after_split, file, text):
    (after_split.root / file).write_text(text)
    dvc_repo.recover(after_split)
    assert not dvc_repo.reproduce(after_split, "split")


def test_a_damaged_output_is_restored(after_split):
    before = after_split.photos_file.read_bytes()
    after_split.photos_file.write_text("damaged")
    assert dvc_repo.reproduce(after_split, "split")
    assert after_split.photos_file.read_bytes() == before


def test_a_claim_is_dropped_once_its_number_belongs_to_another_process(after_split):
    claims = after_split.root / ".dvc" / "tmp" / "rwlock"
    claims.write_text(json.dumps({"write": {str(after_split.split): {"pid": os.getpid(), "cmd": "dvc repro"}}}))
    dvc_repo.recover(after_split)
    with pytest.raises(ParacapError, match="Another DVC command is using the workspace"):
        dvc_repo.reproduce(after_split, "split")
    os.utime(claims, (0, 0))
    dvc_repo.recover(after_split)
    assert not dvc_repo.reproduce(after_split, "split")


def test_outputs_that_dvc_had_no_room_to_keep_stop_the_run(tmp_path, monkeypatch):
    def no_room(source, target, **options):
        if "artifacts" in str(source):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        shutil.copyfile(source, target)

    workspace = small_demo(tmp_path, scenes=60)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dvc_objects.fs.local.copyfile", no_room)
    with pytest.raises(ParacapError, match="could not copy the outputs of split"):
        dvc_repo.reproduce(workspace, "split")


def test_a_half_merged_lock_file_is_left_to_the_user(tmp_path):
    workspace, text = small_demo(tmp_path, scenes=1), "<<<<<<< ours\na: 1\n=======\na: 2\n>>>>>>> theirs\n"
    (tmp_path / "dvc.lock").write_text(text)
    dvc_repo.recover(workspace)
    assert (tmp_path / "dvc.lock").read_text() == text
