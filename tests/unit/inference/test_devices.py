"""What is said about a GPU that cannot be used, and about a lack of memory. No GPU is needed."""

import shlex
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

from paracap.core.errors import ParacapError
from paracap.inference import cuda, sessions
from paracap.inference.cuda import Gpu, check_build
from paracap.inference.sessions import CPU, Session

HOPPER, PASCAL, KEPLER = (9, 0), (6, 1), (3, 5)


@pytest.fixture
def graph(tmp_path):
    sessions._say_once.cache_clear()
    text = """<ir_version: 8, opset_import: ["": 18]>
    fill (float[N] value, int64[1] shape) => (float[M] filled) { filled = Expand(value, shape) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "fill.onnx")
    return tmp_path / "fill.onnx"


def fill(size):
    return {"value": np.ones(1, np.float32), "shape": np.array([size])}


@pytest.mark.parametrize(("gpu", "build"), [(Gpu(13, HOPPER), 13), (Gpu(13, PASCAL), 12), (Gpu(14, HOPPER), 14)])
def test_a_build_that_suits_the_gpu_and_the_driver_passes(gpu, build):
    assert check_build(gpu, build) is None


@pytest.mark.parametrize(
    ("gpu", "build", "cause", "hint"),
    [
        (Gpu(12, HOPPER), 13, "the driver runs CUDA 12", "install 'onnxruntime-gpu[cuda,cudnn]>=1.24,<1.27'"),
        (Gpu(13, PASCAL), 13, "compute capability 6.1", "install 'onnxruntime-gpu[cuda,cudnn]>=1.24,<1.27'"),
        (Gpu(13, HOPPER), None, "the CPU alone", "install 'onnxruntime-gpu[cuda,cudnn]>=1.32'"),
        (Gpu(12, HOPPER), None, "the CPU alone", "uninstall --yes onnxruntime onnxruntime-gpu &&"),
        (Gpu(11, HOPPER), 13, "the driver runs CUDA 11", "driver to 580"),
        (Gpu(11, PASCAL), 13, "compute capability 6.1", "driver to 525"),
        (Gpu(11, KEPLER), 12, "compute capability 3.5", "No build supports"),
    ],
)
def test_a_build_that_cannot_use_the_gpu_names_one_that_can(gpu, build, cause, hint):
    with pytest.raises(ParacapError, match=cause) as raised:
        check_build(gpu, build)
    assert hint in raised.value.hint


def test_missing_libraries_are_named_with_the_command_for_this_environment(monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu", lambda: Gpu(13, HOPPER))
    monkeypatch.setattr(cuda, "_load", lambda name: None if "cudnn" in name else object())
    monkeypatch.setattr(cuda, "find_spec", lambda name: None)
    monkeypatch.setattr(onnxruntime, "cuda_version", "13.0", raising=False)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    with pytest.raises(ParacapError, match=r"cannot load \w*cudnn") as raised:
        cuda.prepare_cuda()
    python, package = shlex.quote(sys.executable), f"onnxruntime-gpu[cuda,cudnn]=={onnxruntime.__version__}"
    assert raised.value.hint == f"Run: {python} -m ensurepip && {python} -m pip install '{package}'"


@pytest.mark.skipif(cuda._load("libcuda.so.1") is not None, reason="this machine has a real NVIDIA driver")
@pytest.mark.parametrize("gpu", [Gpu(11, HOPPER), Gpu(13, HOPPER)], ids=["old driver", "provider fails to start"])
def test_an_unusable_gpu_is_explained_once_and_the_cpu_takes_over(graph, monkeypatch, capsys, gpu):
    monkeypatch.setattr(cuda, "find_gpu", lambda: gpu)
    assert [Session(graph).provider, Session(graph).provider] == [CPU, CPU]
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("The GPU is not used.")) == ("", 1)
    with pytest.raises(ParacapError):
        Session(graph, "cuda")


def test_no_gpu_is_an_error_only_when_one_is_demanded(graph, monkeypatch, capsys):
    monkeypatch.setattr(cuda, "find_gpu", lambda: None)
    assert (Session(graph).provider, capsys.readouterr().err) == (CPU, "")
    with pytest.raises(ParacapError, match="No NVIDIA GPU"):
        Session(graph, "cuda")


def test_forcing_the_cpu_does_not_wake_the_driver(graph, monkeypatch):
    monkeypatch.setattr(cuda, "find_gpu", lambda: pytest.fail("the driver was asked"))
    assert Session(graph, "cpu").provider == CPU


def test_a_kept_output_feeds_a_later_run(graph):
    session = Session(graph)
    _, kept = session.run(fill(3), keep=["filled"])
    (filled,), _ = session.run(fill(1) | {"value": kept["filled"]}, fetch=["filled"])
    assert filled.tolist() == [1, 1, 1]


@pytest.mark.parametrize(("device", "advice"), [("cpu", "Close other programs"), ("cuda", "CUDA_VISIBLE_DEVICES")])
def test_running_out_of_memory_gives_advice(graph, device, advice):
    session = Session(graph, "cpu")
    session.device = device  # The allocator is the same on both, and so are its words.
    with pytest.raises(ParacapError, match=r"ran out of memory in fill\.onnx") as raised:
        session.run(fill(2**55), fetch=["filled"])
    assert advice in raised.value.hint


def test_another_failure_is_not_blamed_on_memory(graph):
    with pytest.raises(Exception, match="Expand") as raised:
        Session(graph, "cpu").run(fill(3) | {"value": np.ones(2, np.float32)}, fetch=["filled"])
    assert not isinstance(raised.value, ParacapError)
