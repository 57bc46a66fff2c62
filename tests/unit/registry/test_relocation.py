"""A moved workspace takes its own MLflow files along, and leaves the user's other experiments as they are."""

import shutil

from paracap.core.workspace import Workspace
from paracap.registry.client import connect
from paracap.registry.tracking import open_tracker


def test_other_experiments_keep_their_places_before_and_after_a_move(empty, tmp_path):
    root = shutil.copytree(empty.workspace.root, tmp_path / "shop", ignore=shutil.ignore_patterns("mlflow.db"))
    workspace = Workspace(root, root)
    places = {
        "on a big disk": (tmp_path / "big disk" / "mlartifacts").as_uri(),
        "with no run yet": (tmp_path / "new disk" / "mlartifacts").as_uri(),
        "with a longer name": f"{workspace.mlflow_artifacts.as_uri()}-old",
    }
    with open_tracker(workspace) as tracker:
        experiments = [tracker.client.create_experiment(name, place) for name, place in places.items()]
        theirs = tracker.client.create_run(experiments[0]).info
        tracker.client.log_text(theirs.run_id, "weights", "model.txt")
        # One of paracap's own runs, which has no files to show where it is.
        tracker.record_failure("split", "FAILED", "It failed.")

    for folder in (root, tmp_path / "moved", tmp_path / "moved again"):
        workspace = Workspace(workspace.root.rename(folder), folder)
        with connect(workspace) as client:
            assert {name: client.get_experiment_by_name(name).artifact_location for name in places} == places
            assert client.get_run(theirs.run_id).info.artifact_uri == theirs.artifact_uri
            assert client.get_experiment_by_name("shop").artifact_location == workspace.mlflow_artifacts.as_uri()
