"""What a retraining remembers from one run to the next."""

import pytest

from paracap.core.files import write_text
from paracap.core.settings.params import edit_params
from paracap.pipeline import retraining
from paracap.pipeline.runner import refresh_inputs
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.versions import open_registry


@pytest.fixture
def workspace(tmp_path):
    return create_workspace(tmp_path, "demo", None, None, [f"features.encoder=some/model@{'a' * 40}"])


def test_a_clone_whose_stages_lack_a_rewards_file_has_no_new_inputs_for_that(workspace):
    with open_registry(workspace) as registry:
        registry.ensure_model()
    committed = workspace.dvc_file.read_text()
    write_text(workspace.root / "house.py", "")
    write_text(workspace.params_file, edit_params(workspace.params_file, ["train.reward.house:score=1"]))
    refresh_inputs(workspace)
    retraining.record_inputs(workspace, retraining.inputs_digest(workspace))
    write_text(workspace.dvc_file, committed)
    assert not retraining.has_new_inputs(workspace)


def test_a_lasting_failure_is_reported_once_until_a_run_succeeds(workspace):
    reported = [retraining.is_new_failure(workspace, message) for message in "aabb"]
    retraining.finish(workspace)
    assert [*reported, retraining.is_new_failure(workspace, "b")] == [True, False, True, False, True]


def test_an_edit_to_the_gates_metric_is_a_reason_to_run(workspace):
    write_text(workspace.root / "house.py", "")
    write_text(workspace.params_file, edit_params(workspace.params_file, ["gate.metric=house:score"]))
    before = retraining.inputs_digest(workspace)
    write_text(workspace.root / "house.py", "# Corrected.")
    assert retraining.inputs_digest(workspace) != before
