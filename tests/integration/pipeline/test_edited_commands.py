"""Flows run scan and register in their own process, but never in place of a command that the user has written."""

from contextlib import nullcontext

import pytest

from paracap.core.files import write_text
from paracap.flows import steps
from paracap.pipeline import dvc_repo, retraining
from paracap.pipeline.runner import preflight
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.versions import open_registry


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "logging_notes", nullcontext)
    return create_workspace(tmp_path, "demo", None, None, [f"features.encoder=some/model@{'a' * 40}"])


def edit_command(workspace, stage):
    """Returns the file to which the new command adds a line."""
    command = f"echo {stage} >> ran && mkdir -p artifacts && touch artifacts/scan.json"
    write_text(workspace.dvc_file, workspace.dvc_file.read_text().replace(f"paracap stage {stage}", command))
    return workspace.root / "ran"


@pytest.mark.parametrize("stage", ["scan", "register"])
def test_an_edited_command_runs_every_time_though_dvc_finds_nothing_to_do(workspace, monkeypatch, stage):
    for file in (workspace.model / "file", workspace.bundle / "file", workspace.reports / "metrics.json"):
        write_text(file, "{}")
    monkeypatch.setattr(dvc_repo, "is_up_to_date", lambda _: True)
    assert preflight(workspace)
    ran = edit_command(workspace, stage)
    assert not preflight(workspace)
    assert [steps.run_stage.fn(workspace, stage) for _ in range(2)] == [False, False]
    assert ran.read_text().split() == [stage, stage]


def test_a_retraining_runs_an_edited_scan_before_it_decides_that_nothing_is_new(workspace):
    with open_registry(workspace) as registry:
        registry.ensure_model()
    ran = edit_command(workspace, "scan")
    retraining.has_new_inputs(workspace)
    assert ran.read_text() == "scan\n"
