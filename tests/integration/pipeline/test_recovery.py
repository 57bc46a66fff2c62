"""What a stopped `init` or `run` leaves behind does not stop the next."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

from paracap.components import run_component
from paracap.core.errors import ParacapError
from paracap.core.files import replacing_folder
from paracap.core.processes import is_alive
from paracap.core.settings.params import edit_params
from paracap.core.workspace import BusyError, Workspace
from paracap.flows.run import run_pipeline
from paracap.pipeline import dvc_repo, scaffold
from paracap.pipeline.runner import recover, reproduce_stage
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.client import connect


def small_demo(root, scenes):
    workspace = create_workspace(root, "demo", None, None)
    (root / "data" / "demo.json").write_text(json.dumps({"scenes": scenes}))
    run_component(workspace, "scan")
    return workspace


def failures(workspace):
    with connect(workspace) as client:
        runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    return [(run.info.status, run.data.tags["paracap.failed_stage"]) for run in runs]


@pytest.mark.parametrize("step", ["update_dvc_file", "write_json", "add_lines", "_first_commit"])
def test_an_init_that_was_cut_off_can_be_run_again(tmp_path, monkeypatch, step):
    with monkeypatch.context() as patch:
        patch.setattr(scaffold, step, lambda *arguments: sys.exit())
        with pytest.raises(SystemExit):
            create_workspace(tmp_path, "demo", None, None)
    with pytest.raises(ParacapError, match="`paracap init` did not finish"):
        Workspace.find(tmp_path)
    assert create_workspace(tmp_path, "demo", None, None) == Workspace.find(tmp_path)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=tmp_path) == b""


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_a_stopped_run_takes_its_stage_and_its_server_with_it_and_is_recorded(tmp_path, monkeypatch, stop):
    workspace = small_demo(tmp_path / "100%25 café?", scenes=10**7)
    monkeypatch.chdir(workspace.root)
    with psutil.Popen(
        [sys.executable, "-m", "paracap", "run"],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        # A test runner started in the background ignores Ctrl-C, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        try:
            while not workspace.demo_scenes.exists():
                assert run.poll() is None
                time.sleep(0.1)
            with pytest.raises(BusyError):
                run_pipeline(workspace)
            children = {child: " ".join(child.cmdline()) for child in run.children(recursive=True)}
        finally:
            # A terminal sends Ctrl-C to the whole process group.
            (os.killpg if stop == signal.SIGINT else os.kill)(run.pid, stop)
        assert run.wait() == (130 if stop == signal.SIGINT else -stop)
        for _ in range(300):
            if not (living := [child for child in children if is_alive(child.pid)]):
                break
            time.sleep(0.1)
        for child in living:
            child.kill()
        assert "Traceback" not in run.stderr.read()
    assert all(any(part in line for line in children.values()) for part in ("flows.server", "stage split"))
    assert living == []
    assert list(tmp_path.iterdir()) == [workspace.root]
    run_component(workspace, "scan")
    assert failures(workspace) == [("KILLED", "split")]


def test_under_a_flow_a_stage_prints_no_error_and_its_notes_reach_the_log(tmp_path, monkeypatch, capfd):
    from paracap.flows import steps

    workspace, logged = small_demo(tmp_path, scenes=60), []
    (long := tmp_path / ("too long for a socket " * 5)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(long))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        steps, "get_run_logger", lambda: type("Log", (), {"info": lambda _, __, it: logged.append(it)})()
    )
    with workspace.lock():
        assert [steps.run_stage.fn(workspace, "split") for _ in range(2)] == [True, False]
        assert [line.split()[0] for line in logged] == ["Photos:", "Done", "Up"]
        workspace.params_file.write_text(edit_params(workspace.params_file, ["data.min_word_count=99999"]))
        with pytest.raises(ParacapError, match="No word occurs"):
            reproduce_stage(workspace, "split")
    assert "No word occurs" not in capfd.readouterr().err
    assert failures(workspace) == [("FAILED", "split")]


def test_only_the_drafts_of_dead_processes_are_removed(tmp_path):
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
        recover(workspace)
        assert list(tmp_path.rglob("*.draft")) == [living]
    assert not half_copied.exists()


@pytest.fixture
def after_split(tmp_path, monkeypatch, stages_run):
    workspace = small_demo(tmp_path, scenes=40)
    monkeypatch.chdir(tmp_path)
    assert [dvc_repo.reproduce(workspace, "split") for _ in range(2)] == [True, False]
    return workspace


def test_a_file_that_dvc_was_stopped_in_the_middle_of_is_repaired(after_split):
    for file, text in [
        ("dvc.lock", ""),
        ("dvc.lock", "schema: '2.0'\nstages:\n  split:\n    cm"),
        (".dvc/tmp/rwlock", ""),
        (".dvc/tmp/rwlock", '{"write": {"/a'),
    ]:
        (after_split.root / file).write_text(text)
        recover(after_split)
        assert not dvc_repo.reproduce(after_split, "split")


def test_a_damaged_output_is_restored(after_split):
    before = after_split.photos_file.read_bytes()
    after_split.photos_file.write_text("damaged")
    assert dvc_repo.reproduce(after_split, "split")
    assert after_split.photos_file.read_bytes() == before


def test_a_lock_is_dropped_once_its_process_id_belongs_to_another_process(after_split):
    locks = after_split.root / ".dvc" / "tmp" / "rwlock"
    locks.write_text(json.dumps({"write": {str(after_split.split): {"pid": os.getpid(), "cmd": "dvc repro"}}}))
    recover(after_split)
    with pytest.raises(ParacapError, match="Another DVC command is using the workspace"):
        dvc_repo.reproduce(after_split, "split")
    os.utime(locks, (0, 0))
    recover(after_split)
    assert not dvc_repo.reproduce(after_split, "split")


def test_outputs_that_dvc_had_no_room_to_keep_stop_the_run(tmp_path, monkeypatch, stages_run):
    def no_room(source, target, **options):
        if "artifacts" in str(source):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        shutil.copyfile(source, target)

    workspace = small_demo(tmp_path, scenes=40)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("dvc_objects.fs.local.copyfile", no_room)
    with pytest.raises(ParacapError, match="could not copy the outputs of split"):
        dvc_repo.reproduce(workspace, "split")


def test_a_half_merged_lock_file_is_left_to_the_user(tmp_path):
    workspace, text = small_demo(tmp_path, scenes=1), "<<<<<<< ours\na: 1\n=======\na: 2\n>>>>>>> theirs\n"
    workspace.dvc_lock.write_text(text)
    recover(workspace)
    assert workspace.dvc_lock.read_text() == text
