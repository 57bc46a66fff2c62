"""The checker that rewards and reranks is never the one that measures, and a stage watches each that it uses."""

import pytest

from paracap.core.errors import ParacapError
from paracap.core.files import write_text
from paracap.core.settings.params import assign, read_yaml, validate, write_params
from paracap.core.workspace import Workspace
from paracap.pipeline import pins
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.pipeline.stages import borrowed, stage_settings

BOTH = ("decode.checker=some/asker", "evaluate.checker=some/matcher")
USED = (*BOTH, "train.reward.support=1", "train.monitor=true_content")


def settings(*assignments):
    values = {"names": dict.fromkeys(["model", "experiment", "deployment"], "a"), "data": {"path": "data"}}
    assign(values, assignments, "")
    return validate(values, "")


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        ([*BOTH, "evaluate.checker=some/asker@abc"], "evaluate.checker must be another model"),
        ([*BOTH, "evaluate.judge=../models/Asker/"], "evaluate.judge must be another model"),
        ([*BOTH, "train.reward.truth=1"], "'truth' should be"),
        ([*BOTH, "train.reward.true_content=1"], "'true_content' should be"),
        ([*BOTH, "train.monitor=support"], "'support' should be"),
        ([*BOTH, "gate.metric=truth"], "'truth' should be .* true_content"),
        (["train.reward.support=1"], "needs decode.checker"),
        (["gate.metric=true_content"], "needs evaluate.checker"),
    ],
)
def test_settings_that_would_flatter_a_model_or_lack_a_checker_are_refused(assignments, message):
    with pytest.raises(ParacapError, match=message):
        settings(*assignments)


@pytest.mark.parametrize("change", ["decode.checker=other/one", "evaluate.checker=other/one"])
def test_another_checker_retrains_only_a_model_that_used_it(change):
    assert stage_settings("train", settings(*BOTH)) == stage_settings("train", settings(*BOTH, change))
    assert stage_settings("train", settings(*USED)) != stage_settings("train", settings(*USED, change))


def test_dvc_watches_a_checker_and_its_folder_while_a_stage_uses_it(tmp_path):
    workspace = Workspace(tmp_path, tmp_path)
    write_text(tmp_path / "some" / "matcher" / "config.json", "")

    def stages(*assignments):
        write_params(workspace.params_file, settings(*assignments))
        update_dvc_file(workspace)
        return read_yaml(workspace.dvc_file)["stages"]

    unused, used = stages(*BOTH), stages(*USED)
    assert sorted(used["train"]["params"]) == ["decode.checker", "evaluate.checker", "model", "train"]
    assert sorted(used["export"]["params"]) == ["decode", "evaluate.checker"]
    assert [name for name in used if "some/matcher" in used[name].get("deps", [])] == ["train", "export", "evaluate"]
    assert stages(*BOTH) == unused


def test_a_checker_is_pinned_by_the_first_stage_that_uses_it(tmp_path, monkeypatch):
    monkeypatch.setattr(pins, "find_commit", lambda model: "a" * 40)
    asked = settings(*BOTH, "train.reward.support=1")
    pinned = pins.pinned(Workspace(tmp_path, tmp_path), asked, borrowed("train", asked))
    assert (pinned.decode.checker, pinned.evaluate.checker) == (f"some/asker@{'a' * 40}", "some/matcher")
