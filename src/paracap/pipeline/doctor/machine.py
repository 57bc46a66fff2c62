"""The machine. Each check imports its own libraries, since one of them may be what is broken."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.processes import last_error
from paracap.core.workspace import Workspace
from paracap.metrics.java import INSTALL_JAVA, find_java, java_environment
from paracap.pipeline.doctor.finding import Finding

# The default encoder's download alone is 1.5 GB.
LEAST_FREE_BYTES = 2 * 10**9
JAVA_SECONDS = 60
ASK_PYTORCH = "from paracap.training.hardware import card_count; print(card_count())"


def gpu() -> Finding:
    from paracap.inference.cuda import find_card

    if (card := find_card()) is None:
        hidden = "CUDA_VISIBLE_DEVICES" in os.environ
        hint = "CUDA_VISIBLE_DEVICES may be hiding one." if hidden else "If there is one, see what `nvidia-smi` says."
        return Finding("absent", "No NVIDIA card was found, so the processor does the work.", hint)
    done = subprocess.run([sys.executable, "-P", "-c", ASK_PYTORCH], capture_output=True, text=True, check=False)
    if done.returncode:
        raise ParacapError(f"PyTorch does not load: {last_error(done.stderr)}", "Install paracap again.")
    if done.stdout.strip() == "0":
        cause, _, hint = done.stderr.strip().rpartition("\n")
        raise ParacapError(cause or "PyTorch cannot use the card.", hint)
    about = f"compute capability {card.capability[0]}.{card.capability[1]}, a driver for CUDA {card.driver_cuda}"
    return Finding("ok", f"Cards that PyTorch can use: {done.stdout.strip()} ({about}). `paracap gpu-check` tests one.")


def onnx_runtime() -> Finding:
    """A graph is run, because the list of providers names CUDA on any machine."""
    import numpy as np
    import onnxruntime
    from onnxruntime.datasets import get_example

    from paracap.inference.cuda import pip_command, prepare_cuda
    from paracap.inference.sessions import Session

    if all(any(distributions(name=name)) for name in ("onnxruntime", "onnxruntime-gpu")):
        remove = ["uninstall", "--yes", "onnxruntime", "onnxruntime-gpu"]
        raise ParacapError(
            "onnxruntime and onnxruntime-gpu are both installed, and overwrite each other's files.",
            f"Run: {pip_command(remove, ['install', 'onnxruntime-gpu'])}",
        )
    session = Session(Path(get_example("sigmoid.onnx")), "cuda" if prepare_cuda() else "cpu")
    session.run({"x": np.zeros((3, 4, 5), np.float32)}, fetch=session.outputs)
    return Finding("ok", f"{onnxruntime.__version__}, running on {session.provider}.")


def java() -> Finding:
    try:
        program = find_java()
    except ParacapError as error:
        return Finding("absent", "Without it, METEOR is left out of the scores.", error.hint)
    try:
        done = subprocess.run(
            [program, "-version"], env=java_environment(program), capture_output=True, timeout=JAVA_SECONDS, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ParacapError(f"{program} does not run: {error}.", INSTALL_JAVA) from None
    lines = done.stderr.decode(errors="replace").splitlines()
    said = next((line for line in lines if line and "JAVA_TOOL_OPTIONS" not in line), "It gives no version")
    if done.returncode:
        raise ParacapError(f"{program} does not run: {said}", INSTALL_JAVA)
    return Finding("ok", said)


def disk(workspace: Workspace | None) -> Finding:
    from huggingface_hub.constants import HF_HUB_CACHE

    places = {
        "the workspace" if workspace else "this folder": workspace.home if workspace else Path.cwd(),
        "downloads (HF_HOME)": Path(HF_HUB_CACHE).absolute(),
        "temporary files (TMPDIR)": Path(tempfile.gettempdir()),
    }
    free = {
        use: shutil.disk_usage(next(it for it in (folder, *folder.parents) if it.exists())).free
        for use, folder in places.items()
    }
    if short := [f"{size / 10**9:.1f} GB for {use}" for use, size in free.items() if size < LEAST_FREE_BYTES]:
        raise ParacapError(f"There is only {', '.join(short)}.", "Free some space, or move them to a larger disk.")
    return Finding("ok", f"At least {min(free.values()) / 10**9:,.0f} GB is free wherever paracap writes.")
