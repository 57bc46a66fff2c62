"""The real train stage under torchrun, against the same stage in one process."""

import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch
from mlflow import MlflowClient
from safetensors.torch import load_file

from paracap.core.files import read_json
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.pipeline.stages import run_component


def start(workspace, **variables):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    command = [sys.executable, "-m", "paracap", "stage", "train"]
    return psutil.Popen(command, cwd=workspace.root, env=environment, stderr=subprocess.PIPE, text=True)


def finish(stage, status=0):
    _, said = stage.communicate(timeout=300)
    assert stage.returncode == status, said
    return said


@pytest.fixture(scope="module")
def alone(ready_to_train, tmp_path_factory):
    workspace = copy_of(ready_to_train, tmp_path_factory.mktemp("group") / "alone")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("paracap.training.hardware.gpu_count", lambda: 0)
        run_component(workspace, "train")
    return workspace


def copy_of(workspace, root, *assignments):
    shutil.copytree(workspace.root, root, ignore=shutil.ignore_patterns("model"))
    copy = Workspace(root, root)
    copy.params_file.write_text(edit_params(copy.params_file, assignments))
    return copy


def newest_run(workspace):
    client = MlflowClient(f"sqlite:///{workspace.mlflow_database}")
    return client.search_runs([client.get_experiment_by_name("tiny").experiment_id])[0]


def assert_same_model(one, other):
    for ours, theirs in zip(*(read_json(it.model / "history.json") for it in (one, other)), strict=True):
        assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    torch.testing.assert_close(*(load_file(it.model / "weights.safetensors") for it in (one, other)), atol=1e-4, rtol=0)


def two_machines(first, second):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    meeting = {"PET_NNODES": "2", "PET_MASTER_ADDR": "127.0.0.1", "PET_MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
    return [start(workspace, PET_NODE_RANK=str(rank), **meeting) for rank, workspace in enumerate([first, second])]


def test_two_processes_train_what_one_does_and_listen_on_loopback_alone(alone, tmp_path):
    group = copy_of(alone, tmp_path / "group", "compute.processes=2")
    stage, addresses = start(group), set()
    while stage.poll() is None:
        with suppress(psutil.Error):
            for process in (stage, *stage.children(recursive=True)):
                addresses |= {it.laddr.ip for it in process.net_connections() if it.status == psutil.CONN_LISTEN}
        time.sleep(0.1)
    said = finish(stage)
    assert addresses == {"127.0.0.1"}
    # The second line counts the texts that are cut.
    assert [line.split()[0] for line in said.splitlines()] == ["Training", "12", "Epoch", "Epoch", "Kept"]
    assert_same_model(alone, group)
    run = newest_run(group)
    assert (run.info.status, run.data.tags["paracap.hardware"]) == (
        "FINISHED",
        "the CPU in fp32, with 2 processes",
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
@pytest.mark.slow
def test_two_machines_train_what_one_does(alone, tmp_path):
    first, second = copy_of(alone, tmp_path / "first"), copy_of(alone, tmp_path / "second")
    for stage in two_machines(first, second):
        finish(stage)
    assert_same_model(alone, first)
    assert not second.model.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's loopback interface")
@pytest.mark.slow
def test_machines_with_other_settings_are_refused_once_each(alone, tmp_path):
    first, second = copy_of(alone, tmp_path / "first"), copy_of(alone, tmp_path / "second", "train.seed=1")
    for stage in two_machines(first, second):
        said = finish(stage, status=2)
        assert said.count("do not have the same settings and data") == 1
        assert "Traceback" not in said
    assert newest_run(first).info.status == "FAILED"


def test_a_killed_stage_takes_its_processes_with_it(alone, tmp_path):
    stage = start(copy_of(alone, tmp_path / "group", "compute.processes=2", "train.epochs=100000"))
    assert any(line.startswith("Epoch") for line in stage.stderr)
    workers = stage.children()
    stage.kill()
    stage.communicate(timeout=60)  # Its standard error closes only when every process that shares it has gone.
    assert len(workers) == 2
