"""`paracap gpu-check`. Without a GPU, its jobs are run on the CPU."""

import os
import subprocess
import sys

import pytest
import torch

from paracap.pipeline import gpu_check
from paracap.training.hardware import CPU


def command(**variables):
    arguments = [sys.executable, "-m", "paracap", "gpu-check"]
    return subprocess.run(arguments, env=os.environ | variables, capture_output=True, text=True)


def test_with_no_gpu_it_says_so():
    done = command(CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: There is no GPU")


def test_its_jobs_agree_on_the_cpu(monkeypatch):
    monkeypatch.setattr(gpu_check, "FROM_SCRATCH", ["fc"])
    findings = [*gpu_check.check_training(CPU), *gpu_check.check_captioning("cpu")]
    assert [finding.agrees for finding in findings] == [True] * 4
    assert findings[-1].detail.endswith("on CPUExecutionProvider")


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_a_gpu_that_onnx_runtime_cannot_use_is_one_failure_with_its_hint():
    (finding,) = gpu_check.check_captioning("cuda")
    assert not finding.agrees
    assert "nvidia-smi" in finding.detail


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_this_machines_gpu():
    done = command()
    assert done.returncode == 0, done.stdout + done.stderr
