"""Whatever stops the real train stage, it ends with the model and the one MLflow run that it would have had."""

import resource
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from paracap.components import run_component
from paracap.components import train as component
from paracap.core.errors import ParacapError
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.pipeline import inputs
from paracap.registry.client import connect
from paracap.registry.tracking import open_tracker

EPOCHS = 8


def copy_of(workspace, root, *assignments):
    shutil.copytree(workspace.root, root, ignore=shutil.ignore_patterns("model"))
    copy = Workspace(root, root)
    edit(copy, *assignments)
    return copy


def edit(workspace, *assignments):
    workspace.params_file.write_text(edit_params(workspace.params_file, assignments))


@pytest.fixture(scope="module")
def untrained(ready_to_train, tmp_path_factory):
    root = tmp_path_factory.mktemp("faults") / "untrained"
    workspace = copy_of(ready_to_train, root, f"train.epochs={EPOCHS}", "train.batch_size=27", "model.dropout=0.3")
    with connect(workspace):
        return workspace


@pytest.fixture(scope="module")
def left_alone(untrained):
    workspace = copy_of(untrained, untrained.root.with_name("alone"))
    run_component(workspace, "train")
    return model_files(workspace)


@pytest.fixture
def workspace(untrained, tmp_path):
    return copy_of(untrained, tmp_path / "my café")


def model_files(workspace):
    return {file.name: file.read_bytes() for file in workspace.model.iterdir()}


def runs(workspace):
    with connect(workspace) as client:
        return client.search_runs([client.get_experiment_by_name("tiny").experiment_id])


def checkpoints(workspace):
    return list(workspace.state.glob("checkpoints/*"))


def assert_one_whole_run(workspace):
    (run,) = runs(workspace)
    assert (run.info.status, run.data.tags.get("paracap.error")) == ("FINISHED", None)
    with connect(workspace) as client:
        steps = sorted(point.step for point in client.get_metric_history(run.info.run_id, "loss"))
    assert steps == list(range(1, EPOCHS + 1))
    return run


@contextmanager
def on_note(start, action):
    """Act as the stage prints this line. An epoch's line comes just before its checkpoint."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(component, "note", lambda line: action() if line.startswith(start) else None)
        yield


@contextmanager
def held_at(workspace, start):
    """The stage in a process of its own, which waits for its standard input where it would print this line."""
    script = f"""
from paracap.cli.app import main
from paracap.components import train
train.note = lambda line: line.startswith({start!r}) and input("held\\n")
main()
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", script, "stage", "train"], cwd=workspace.root, text=True, **pipes
    ) as it:
        assert it.stdout.readline() == "held\n", it.stderr.read()
        yield it


def interrupt(workspace, start):
    def ctrl_c():
        raise KeyboardInterrupt

    with on_note(start, ctrl_c), pytest.raises(KeyboardInterrupt):
        run_component(workspace, "train")


@pytest.mark.slow
def test_killed_twice_it_ends_with_the_same_weights_in_the_same_run(workspace, left_alone, capsys):
    for epoch in (2, 6):
        with held_at(workspace, f"Epoch {epoch}") as stage:
            stage.kill()
        assert [run.info.status for run in runs(workspace)] == ["RUNNING"]
    run_component(workspace, "train")
    assert "Resuming after epoch 5." in capsys.readouterr().err
    assert model_files(workspace) == left_alone
    assert assert_one_whole_run(workspace).data.tags["paracap.resumes"] == "2"
    assert checkpoints(workspace) == []


def test_it_resumes_after_ctrl_c_and_a_move(workspace, left_alone, capsys):
    interrupt(workspace, "Epoch 4")
    assert [run.info.status for run in runs(workspace)] == ["KILLED"]
    root = workspace.root.rename(workspace.root.with_name("déjà vu, 100%25?"))
    moved = Workspace(root, root)
    run_component(moved, "train")
    assert "Resuming after epoch 3." in capsys.readouterr().err
    assert model_files(moved) == left_alone
    assert_one_whole_run(moved)
    assert list(root.parent.iterdir()) == [root]


@pytest.mark.parametrize("change", ["setting", "data", "code"])
def test_another_jobs_checkpoint_is_neither_used_nor_lost(workspace, capsys, monkeypatch, tmp_path, change):
    interrupt(workspace, "Epoch 3")
    if change == "setting":
        edit(workspace, "train.seed=1")
    elif change == "code":
        monkeypatch.setattr(inputs, "LIBRARY", shutil.copytree(inputs.LIBRARY, tmp_path / "paracap"))
        (inputs.LIBRARY / "training" / "loop.py").write_text("# Changed.")
    else:
        np.save(workspace.bank_file, -np.load(workspace.bank_file))
    interrupt(workspace, "Epoch 2")
    assert "Resuming" not in capsys.readouterr().err
    assert len(runs(workspace)) == len(checkpoints(workspace)) == 2


def test_a_model_that_dvc_deleted_before_recording_it_is_not_trained_again(workspace, left_alone, monkeypatch, capsys):
    monkeypatch.setenv("DVC_STAGE", "train")
    run_component(workspace, "train")
    shutil.rmtree(workspace.model)
    run_component(workspace, "train")
    assert f"Resuming after epoch {EPOCHS}." in capsys.readouterr().err
    assert model_files(workspace) == left_alone
    assert_one_whole_run(workspace)
    monkeypatch.setattr("paracap.components.evaluate.run", lambda workspace, settings: None)
    run_component(workspace, "evaluate")
    assert checkpoints(workspace) == []


def test_a_full_disk_is_named_and_costs_one_epoch(workspace, left_alone, capsys):
    """A limit on the size of files stands in for the disk. It stops MLflow's database too."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        with (
            on_note("Epoch 3", lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, before[1]))),
            pytest.raises(ParacapError, match="no room to write"),
        ):
            run_component(workspace, "train")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    run_component(workspace, "train")
    said = capsys.readouterr().err
    assert "Resuming after epoch 2." in said
    assert "Traceback" not in said
    assert model_files(workspace) == left_alone
    assert_one_whole_run(workspace)


def test_a_loss_that_is_not_finite_fails_its_run_and_writes_no_model(workspace):
    edit(workspace, "train.learning_rate=1e30")
    for _ in range(2):
        with pytest.raises(ParacapError, match="stopped being finite"):
            run_component(workspace, "train")
    assert [run.info.status for run in runs(workspace)] == ["FAILED"]
    assert not workspace.model.exists()


@pytest.mark.slow
def test_training_outlives_its_server_and_the_runs_are_put_right_later(
    workspace, left_alone, mlflow_server, monkeypatch, capsys
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    with held_at(workspace, "Epoch 2") as stage:
        mlflow_server.stop()
        _, said = stage.communicate("\n")
    assert stage.returncode == 0
    assert "MLFLOW_TRACKING_URI names does not answer" in said
    assert model_files(workspace) == left_alone
    with pytest.raises(ParacapError, match="does not answer"):
        run_component(workspace, "register")
    assert capsys.readouterr().err == ""

    mlflow_server.start()
    assert [run.info.status for run in runs(workspace)] == ["RUNNING"]
    with open_tracker(workspace) as tracker:
        tracker.close_abandoned()
        assert [run.info.status for run in runs(workspace)] == ["KILLED"]
        tracker.model_run(workspace.settings())
    assert_one_whole_run(workspace)


def test_a_run_that_is_open_under_another_lock_is_neither_closed_nor_taken(workspace):
    opened = set()
    for lock in ("another", "workspace"):
        with open_tracker(workspace, lock) as tracker:
            opened.add(tracker.training_run(workspace.settings(), "job", even_finished=False))
    assert len(opened) == 2
    assert [run.info.status for run in runs(workspace)] == ["RUNNING"] * 2
