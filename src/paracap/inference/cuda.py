"""Find out whether ONNX Runtime can use this machine's NVIDIA GPU, and if not, what would put that right."""

import ctypes
import shlex
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from io import StringIO
from typing import NamedTuple

import onnxruntime

from paracap.core.errors import ParacapError


class Gpu(NamedTuple):
    driver_cuda: int  # The newest major version of CUDA that the driver runs.
    capability: tuple[int, int]


class Build(NamedTuple):
    requirement: str
    oldest_driver: int
    oldest_capability: tuple[int, int]


# By major version of CUDA, newest first. 1.26 is the last release for CUDA 12; the extras of 1.27.0 do not install.
BUILDS = {
    13: Build("onnxruntime-gpu[cuda,cudnn]>=1.32", 580, (7, 5)),
    12: Build("onnxruntime-gpu[cuda,cudnn]>=1.24,<1.27", 525, (5, 0)),
}

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE, which is also the answer when CUDA_VISIBLE_DEVICES hides every GPU.
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_*


def prepare_cuda() -> bool:
    """Load the CUDA libraries. False if there is no GPU; raises if there is one that cannot be used."""
    gpu = find_gpu()
    if gpu is None:
        return False
    build_cuda = int(onnxruntime.cuda_version.partition(".")[0]) if getattr(onnxruntime, "cuda_version", "") else None
    check_build(gpu, build_cuda)
    # It finds NVIDIA's wheels in site-packages by their paths. What it prints on failure, the error below says better.
    with redirect_stdout(StringIO()):
        onnxruntime.preload_dlls()
    # Checked now, since a missing cuDNN would otherwise show only at the first convolution.
    libraries = {"cudart": build_cuda, "cublas": build_cuda, "cudnn": 9}
    names = [f"{it}64_{n}.dll" if sys.platform == "win32" else f"lib{it}.so.{n}" for it, n in libraries.items()]
    if missing := [name for name in names if _load(name) is None]:
        requirement = f"onnxruntime-gpu[cuda,cudnn]=={onnxruntime.__version__}"
        raise ParacapError(
            f"ONNX Runtime cannot load {', '.join(missing)}.", f"Run: {pip_command(['install', requirement])}"
        )
    return True


def has_driver() -> bool:
    return _load(DRIVER) is not None


def find_gpu() -> Gpu | None:
    """Asks the driver, since the GPU build of ONNX Runtime lists CUDA as available on any machine."""
    driver = _load(DRIVER)
    if driver is None or (status := driver.cuInit(0)) == NO_DEVICE:
        return None
    if status != 0:
        raise ParacapError(
            f"The NVIDIA driver does not start (CUDA error {status}).",
            "See what `nvidia-smi` says. A driver that was just upgraded needs a reboot.",
        )
    version, device, major, minor = (ctypes.c_int() for _ in range(4))
    driver.cuDriverGetVersion(ctypes.byref(version))
    driver.cuDeviceGet(ctypes.byref(device), 0)
    driver.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
    driver.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
    return Gpu(version.value // 1000, (major.value, minor.value))


def check_build(gpu: Gpu, build_cuda: int | None) -> None:
    """Raise unless a build of ONNX Runtime for this major version of CUDA (None: for no GPU) runs on the GPU."""
    suited = [cuda for cuda, build in BUILDS.items() if gpu.capability >= build.oldest_capability]
    if build_cuda is None:
        cause = "This build of ONNX Runtime is for the CPU alone."
    elif build_cuda in BUILDS and build_cuda not in suited:
        major, minor = gpu.capability
        cause = f"ONNX Runtime is built for CUDA {build_cuda}, which has dropped compute capability {major}.{minor}."
    elif build_cuda > gpu.driver_cuda:
        cause = f"ONNX Runtime is built for CUDA {build_cuda}, and the driver runs CUDA {gpu.driver_cuda} at most."
    else:
        return
    if not suited:
        raise ParacapError(cause, 'No build supports this GPU. Hide it with CUDA_VISIBLE_DEVICES="".')
    runnable = [cuda for cuda in suited if cuda <= gpu.driver_cuda]
    if not runnable:
        needed = BUILDS[build_cuda if build_cuda in suited else suited[0]].oldest_driver
        raise ParacapError(cause, f"Upgrade the NVIDIA driver to {needed} or later.")
    # The two packages share their files, so the installed one has to go first.
    remove = ["uninstall", "--yes", "onnxruntime", "onnxruntime-gpu"]
    raise ParacapError(cause, f"Run: {pip_command(remove, ['install', BUILDS[runnable[0]].requirement])}")


def pip_command(*commands: list[str]) -> str:
    """A shell line that acts on this very environment, which has no pip if uv made it."""
    modules = ([] if find_spec("pip") else [["ensurepip"]]) + [["pip", *command] for command in commands]
    return " && ".join(shlex.join([sys.executable, "-m", *module]) for module in modules)


def _load(library: str) -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(library)
    except OSError:
        return None
