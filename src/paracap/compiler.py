"""Let PyTorch train on a GPU where there is no C compiler."""

import os
import shutil
import sysconfig
from pathlib import Path


def avoid_triton_without_compiler() -> None:
    """It must run before PyTorch is imported, and child processes inherit it.

    PyTorch runs some GPU operations, one in attention's backward pass among them, as Triton kernels. Triton builds
    their launchers against Python's headers on first use, and raises if it cannot. The stock kernels need neither.
    """
    has_compiler = "CC" in os.environ or shutil.which("gcc") or shutil.which("clang")
    if not (has_compiler and Path(sysconfig.get_path("include"), "Python.h").is_file()):
        os.environ.setdefault("TORCH_DISABLE_NATIVE_JIT", "1")
