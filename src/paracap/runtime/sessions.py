"""Open ONNX graphs on the GPU where there is one, and on the processor otherwise."""

import ctypes
import os
import sys
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path

import onnxruntime

from paracap.progress import note

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def open_session(graph: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    # A bundle's graphs take turns, and one's spinning threads would hold the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # ONNX Runtime ignores the variable that limits PyTorch and NumPy.
    if os.environ.get("OMP_NUM_THREADS", "").isdigit():
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
    if not _has_cuda():
        return onnxruntime.InferenceSession(graph, options, providers=[CPU])
    # TF32 would round to about three digits, and the paragraphs would differ from those that were scored.
    providers = [(CUDA, {"use_tf32": "0"}), CPU]
    with redirect_stdout(sys.stderr):  # ONNX Runtime prints its troubles with CUDA, and standard output is for results.
        session = onnxruntime.InferenceSession(graph, options, providers=providers)
    if CUDA not in session.get_providers():
        note(f"There is a GPU, but ONNX Runtime could not use it, so {graph.name} runs on the processor.")
    return session


@cache
def _has_cuda() -> bool:
    """Ask the driver, since the GPU build lists CUDA as available on any machine."""
    if CUDA not in onnxruntime.get_available_providers():
        return False
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    if driver.cuInit(0) != 0:
        return False
    with redirect_stdout(sys.stderr):
        onnxruntime.preload_dlls()
    return True
