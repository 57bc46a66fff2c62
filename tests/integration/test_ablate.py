"""`paracap ablate` with real Prefect, MLflow and bundles. The tests share one workspace and run in order."""

import csv
import subprocess
import sys

import pytest
from mlflow import MlflowClient
from PIL import Image

from paracap.pipeline.scaffold import create_workspace
from paracap.pipeline.sweeps import trials
from paracap.pipeline.sweeps.trials import is_busy, once, share_out

GRID = """
seeds: [0]
same_length: true
settings: {model.policy: fc, model.width: 16, train.epochs: 2, teb.epochs: 2}
variants:
  xe: {train.objective: xe}
  broken: {train: {objective: xe, learning_rate: 1.0e+30}}
  own reward: {train: {objective: scst, warm_up_epochs: 2, epochs: 4, reward: {"mine:brevity": 1}}}
"""
# It stops the first run, as a user might, in the second epoch after the warm-up.
REWARD = """
import pathlib
stop = pathlib.Path(__file__).with_name("stop")
def brevity(paragraphs, references, images):
    if stop.exists() and len({file.read_bytes() for file in stop.parent.glob(".paracap/**/checkpoint")}) == 2:
        stop.unlink()
        raise KeyboardInterrupt
    return [-len(text) / 100 for text in paragraphs]
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory, tiny_encoder):
    folder = tmp_path_factory.mktemp("ablate") / "w"
    create_workspace(folder, "demo", None, None, [f"features.encoder={tiny_encoder}", "features.size=32"])
    (folder / "data" / "demo.json").write_text('{"scenes": 80}')
    for name, text in {"mine.py": REWARD, "grid.yaml": GRID, "stop": ""}.items():
        (folder / name).write_text(text)
    return folder


def ablate(root, *arguments):
    command = [sys.executable, "-m", "paracap", "ablate", "grid.yaml", *arguments]
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def states(root, *arguments):
    return [line.split("   ")[-1].strip() for line in ablate(root, "--list", *arguments).stdout.splitlines()[1:]]


def test_a_stopped_grid_resumes_and_shares_its_work(root):
    first = ablate(root)
    assert first.returncode == 130, first.stderr
    assert states(root) == ["done", "to train", "to train"]
    assert "1 of 3 trials" in (root / "ablations/grid/table.md").read_text()
    second = ablate(root)
    assert second.returncode == 2, second.stderr
    assert "Trials failed: broken, seed 0" in second.stderr
    assert "Carrying on after epoch 3" in second.stderr
    both = first.stderr + second.stderr
    assert [both.count(step) for step in ("Encoded ", "Fitted vectors", "Epoch 2 of", "Epoch 3 of")] == [1] * 4
    assert second.stdout == (root / "ablations/grid/table.md").read_text()
    assert "xe at this length" in second.stdout


def test_the_curves_include_the_shared_warm_up(root):
    rows = list(csv.DictReader((root / "ablations/grid/curves.csv").read_text("utf-8-sig").splitlines()))
    assert [row["epoch"] for row in rows] == list("121234")
    assert rows[1]["seconds_so_far"] == rows[3]["seconds_so_far"]
    assert float(rows[4]["reward"]) <= 0
    assert Image.open(root / "ablations/grid/curves.png").width > 1000


def test_trials_are_nested_in_mlflow_and_the_workspace_is_left_alone(root):
    client = MlflowClient(f"sqlite:///{root / 'mlflow.db'}")
    runs = client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
    by_name = {run.info.run_name: run for run in runs}
    assert sorted(run.info.status for run in runs) == ["FAILED"] * 2 + ["FINISHED"] * 3
    parent, child = by_name["ablate grid"].info.run_id, by_name["own reward, seed 0"]
    assert child.data.tags["mlflow.parentRunId"] == parent
    assert (child.data.params["train.objective"], "val.cider" in child.data.metrics) == ("scst", True)
    assert "table.md" in {file.path for file in client.list_artifacts(parent)}
    assert not client.search_registered_models()
    assert not any((root / name).exists() for name in ("artifacts", "reports", "dvc.lock"))


def test_only_what_a_change_reaches_is_run_again(root):
    (root / "mine.py").write_text(REWARD + "\n# Changed.")
    assert states(root, "--set", "decode.beam=1") == ["to score", "to train", "to train"]
    assert states(root, "--variant", "xe", "--seed", "0") == ["done"]
    assert "no variant 'ex'" in ablate(root, "--variant", "ex").stderr


def test_a_step_gives_way_to_another_process_and_is_not_done_until_it_ends(tmp_path):
    def fail():
        assert not once(tmp_path, pytest.fail)
        assert is_busy(tmp_path)
        raise TimeoutError

    made = []
    with pytest.raises(TimeoutError):
        once(tmp_path, fail)
    for _ in range(2):
        assert once(tmp_path, lambda: made.append(1))
    assert made == [1]


def test_a_process_that_was_held_up_takes_whichever_trial_comes_free_first(monkeypatch):
    clock, order = [], []
    monkeypatch.setattr(trials.time, "sleep", clock.append)
    free_after = {"a": 3, "b": 1, "c": 1}
    share_out("abc", lambda trial: len(clock) >= free_after[trial] and not order.append(trial))
    assert order == ["b", "c", "a"]
