"""No run stays open, or is left behind."""

import shutil
from pathlib import Path

import pytest

from paracap.core.files import write_json
from paracap.core.workspace import Workspace
from paracap.registry.preflight import require_write_access
from paracap.registry.tracking import Tracker


@pytest.fixture
def tracker(empty):
    empty.export()
    return Tracker(empty.client, empty.workspace)


def ends(tracker):
    runs = tracker.client.search_runs([tracker.experiment])
    return {run.info.run_name: (run.info.status, run.data.tags.get("paracap.failed_stage")) for run in runs}


def test_a_failure_closes_its_stages_run_and_whatever_else_was_left_open_under_the_same_lock(tracker):
    Tracker(tracker.client, tracker.workspace, "sweeps").start("sweep", None, {})
    tracker.client.create_run(tracker.experiment, tags={"paracap.stage": "train"}, run_name="a colleague's")
    tracker.start("training", None, {"paracap.stage": "train"})
    tracker.start("left open", None, {})
    tracker.record_failure("train", "FAILED", "It failed.")
    tracker.record_failure("export", "KILLED", "It was killed.")
    assert ends(tracker) == {
        "sweep": ("RUNNING", None),
        "a colleague's": ("RUNNING", None),
        "training": ("FAILED", "train"),
        "left open": ("KILLED", "unknown"),
        "export-killed": ("KILLED", "export"),
    }


def test_a_run_that_lost_its_server_is_resumed_and_then_completed_from_the_models_folder(tracker):
    settings, model = tracker.workspace.settings(), tracker.workspace.model
    history = [{"epoch": 1, "val_bleu_4": 1.0}, {"epoch": 2, "val_bleu_4": 2.0}]
    run = tracker.training_run(settings, "job", even_finished=False)
    tracker.log_epochs(run, history[:1])
    assert tracker.training_run(settings, "job", even_finished=False) == run
    write_json(model / "history.json", history)
    write_json(model / "training.json", {"fingerprint": "job"})
    assert tracker.model_run(settings) == run
    assert list(ends(tracker).values()) == [("FINISHED", None)]
    assert sorted(point.step for point in tracker.client.get_metric_history(run, "val_bleu_4")) == [1, 2]
    assert tracker.training_run(settings, "job", even_finished=False) != run


def test_the_check_for_write_access_leaves_no_run_or_file(empty, tracker):
    for _ in range(2):  # With no registered model yet, and with one.
        require_write_access(empty.workspace)
    assert (ends(tracker), list(filter(Path.is_file, empty.workspace.mlflow_artifacts.rglob("*")))) == ({}, [])
    assert empty.registry.model()


def test_a_copy_of_the_workspace_leaves_the_originals_run_open(tracker, tmp_path_factory):
    tracker.start("training", None, {})
    copy = shutil.copytree(tracker.workspace.root, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    Tracker(tracker.client, Workspace(copy, copy)).close_abandoned()
    assert ends(tracker) == {"training": ("RUNNING", None)}
