import pytest
import torch

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import ComputeSettings
from paracap.inference.cuda import Gpu
from paracap.training import hardware
from paracap.training.hardware import hint_for


@pytest.mark.parametrize(
    ("has_bf16", "precision", "expected"),
    [(True, "auto", torch.bfloat16), (False, "auto", torch.float32), (True, "fp32", torch.float32)],
)
def test_bf16_only_where_the_cpu_has_it(monkeypatch, has_bf16, precision, expected):
    monkeypatch.setattr(hardware, "gpu_count", lambda: 0)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True)
    assert hardware.find_hardware(ComputeSettings(precision=precision)).dtype == expected


@pytest.mark.parametrize(
    ("card", "start", "build"),
    [
        (Gpu(driver_cuda=13, capability=(8, 6)), "Run: ", "cu130"),
        (Gpu(driver_cuda=12, capability=(8, 6)), "Run: ", "cu126"),
        (Gpu(driver_cuda=13, capability=(6, 1)), "Run: ", "cu126"),
        (Gpu(driver_cuda=11, capability=(6, 1)), "Update the NVIDIA driver to 525", "cu126"),
        (Gpu(driver_cuda=12, capability=(12, 0)), "Update the NVIDIA driver to 580", "cu130"),
    ],
)
def test_the_install_command_suits_the_gpu_and_the_driver(card, start, build):
    assert hint_for(card).startswith(start)
    assert f"--torch-backend {build} " in hint_for(card)


def test_a_gpu_too_old_for_any_build_gets_no_command():
    assert "compute capability 3.5" in hint_for(Gpu(driver_cuda=11, capability=(3, 5)))


@pytest.mark.parametrize(("capability", "usable"), [((6, 1), False), ((8, 9), True), ((13, 0), True), ((11, 0), False)])
def test_a_gpu_that_the_build_has_no_code_for_is_explained_and_left_out(monkeypatch, capsys, capability, usable):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_86", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda card: capability)
    monkeypatch.setattr(hardware, "find_gpu", lambda: Gpu(13, capability))
    assert hardware.gpu_count.__wrapped__() == (2 if usable else 0)
    assert ("--torch-backend" in capsys.readouterr().err) != usable


def test_running_out_of_memory_gives_advice():
    message = "CUDA out of memory. Tried to allocate 2.00 GiB. GPU 0 has 7.6 GiB of which 1 GiB is free. Of the rest"
    with (
        pytest.raises(ParacapError, match=r"1 GiB is free\.\nLower train.batch_size"),
        hardware.explaining_out_of_memory(),
    ):
        raise torch.OutOfMemoryError(message)
