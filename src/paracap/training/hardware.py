"""The device that trains, the precision that suits it, and what to tell a user when PyTorch cannot use their GPU."""

import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from paracap.core.errors import ParacapError
from paracap.core.progress import note
from paracap.core.settings.schema import ComputeSettings
from paracap.inference.cuda import Gpu, find_gpu, pip_command


class Build(NamedTuple):
    name: str
    cuda: int
    oldest_driver: int
    capabilities: range  # 90 for compute capability 9.0.


# PyTorch's builds for x86, newest first.
BUILDS = (Build("cu130", 13, 580, range(75, 130)), Build("cu126", 12, 525, range(50, 100)))


@cache
def gpu_count() -> int:
    """The GPUs that training can use. One that it cannot is explained, and left out."""
    with warnings.catch_warnings(action="ignore"):  # PyTorch's own words for the same trouble.
        if torch.cuda.is_available() and _has_kernels_for_the_gpu():
            return torch.cuda.device_count()
    try:
        if gpu := find_gpu():
            note(f"The GPU is not used. PyTorch {torch.__version__} cannot run on it or its driver.\n{hint_for(gpu)}")
    except ParacapError as error:
        note(f"The GPU is not used. {error}")
    return 0


def hint_for(gpu: Gpu) -> str:
    major, minor = gpu.capability
    suited = [build for build in BUILDS if 10 * major + minor in build.capabilities]
    if not suited:
        return f"No build of PyTorch that paracap knows runs on a GPU of compute capability {major}.{minor}."
    runnable = [build for build in suited if build.cuda <= gpu.driver_cuda]
    build = runnable[0] if runnable else suited[0]
    # uv knows where each build is published.
    install = [sys.executable, "-m", "uv", "pip", "install", "--torch-backend", build.name]
    for name in ("torch", "torchvision"):
        install += ["--reinstall-package", name, f"{name}=={version(name).partition('+')[0]}"]
    first = "Run" if runnable else f"Update the NVIDIA driver to {build.oldest_driver} or later, then run"
    return f"{first}: {pip_command(['install', 'uv'])} && {shlex.join(install)}"


def _has_kernels_for_the_gpu() -> bool:
    """A build lists a GPU as available even without. Code runs on its own generation's later GPUs, PTX on any."""
    if torch.version.hip:
        return True
    major, minor = torch.cuda.get_device_capability(0)
    built = [(name.startswith("compute"), int(re.sub(r"\D", "", name))) for name in torch.cuda.get_arch_list()]
    return any(code <= 10 * major + minor and (is_ptx or code // 10 == major) for is_ptx, code in built)


PRECISION_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype  # Of matrix products. Weights, Adam and the losses are always fp32.
    int8: bool = False  # Whether the products with a base model's frozen layers are in 8-bit integers instead.

    def __str__(self) -> str:
        name = torch.cuda.get_device_name(self.device) if self.on_gpu else "the CPU"
        return f"{name} in {PRECISION_NAMES[self.dtype]}{' and int8' * self.int8}"

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"


CPU = Hardware(torch.device("cpu"), torch.float32)


def find_hardware(settings: ComputeSettings, index: int = 0, tunes_a_base: bool = False) -> Hardware:
    if gpu_count():
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        fastest = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    else:
        device, fastest = torch.device("cpu"), torch.bfloat16 if cpu_has_bf16() else torch.float32
    if settings.precision == "fp32":
        return Hardware(device, torch.float32)
    return Hardware(device, fastest, int8=tunes_a_base and fastest == torch.float32 and cpu_has_int8())


def cpu_has_bf16() -> bool:
    """PyTorch runs bf16 without the instructions too, several times slower than fp32. No public call tells which."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def cpu_has_int8() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """From the host, without waiting for a GPU to finish what it is doing."""
    tensor = torch.from_numpy(values) if isinstance(values, np.ndarray) else values
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ParacapError(
            f"The GPU ran out of memory. {'. '.join(str(error).split('. ')[1:3])}.",
            "Lower train.batch_size, train.samples or train.max_tokens, share each batch among more GPUs with "
            "compute.processes, or stop what else `nvidia-smi` shows on the GPU.",
        ) from None
