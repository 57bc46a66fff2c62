"""A moved workspace takes its own MLflow files along, and leaves the user's other experiments as they are."""

import shutil

from paracap.core.workspace import Workspace
from paracap.registry.client import connect
from paracap.registry.tracking import Tracker


def move(workspace, folder):
    root = shutil.move(workspace.root, folder)
    return Workspace(root, root)


def test_other_experiments_keep_their_places_before_and_after_a_move(shop, registry, tmp_path, monkeypatch):
    client, workspace = registry.client, shop.workspace
    places = {
        "on a big disk": (tmp_path / "big disk" / "mlartifacts").as_uri(),
        "with no run yet": (tmp_path / "new disk" / "mlartifacts").as_uri(),
        "with a longer name": f"{workspace.mlflow_artifacts.as_uri()}-old",
    }
    experiments = [client.create_experiment(name, place) for name, place in places.items()]
    theirs = client.create_run(experiments[0]).info
    client.log_text(theirs.run_id, "weights", "model.txt")
    # One of paracap's own runs, which has no files to show where it is.
    Tracker(client, workspace).record_failure(None, "split", "FAILED", "It failed.")
    monkeypatch.chdir(tmp_path)

    for folder in (workspace.root, tmp_path / "moved", tmp_path / "moved again"):
        workspace = workspace if folder == workspace.root else move(workspace, folder)
        with connect(workspace) as client:
            assert {name: client.get_experiment_by_name(name).artifact_location for name in places} == places
            assert client.get_run(theirs.run_id).info.artifact_uri == theirs.artifact_uri
            ours = client.get_experiment_by_name(workspace.names().experiment)
            assert ours.artifact_location == workspace.mlflow_artifacts.as_uri()
