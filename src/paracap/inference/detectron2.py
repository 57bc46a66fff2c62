"""detectron2's Faster R-CNN as an encoder. It needs its own Python and PyTorch, so it runs as a second process."""

import io
import os
import subprocess
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.images import ImageSource, read_unsquashed
from paracap.inference.encoder import Arrays, Encoder, Pixels, Regions, fits_half_precision
from paracap.inference.manifest import DETECTOR_FILES, Detectron2Info
from paracap.inference.sessions import Device

ENVIRONMENT = "PARACAP_DETECTRON2"
NEEDS = "detectron2 0.6 and safetensors"
SET_UP = f"Run `paracap setup-detectron2`, or set {ENVIRONMENT} to an environment that has {NEEDS}."


def environment_folder() -> Path:
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share")
    return Path(os.environ.get(ENVIRONMENT) or data / "paracap" / "detectron2").expanduser().absolute()


def python_command(encoder: str) -> list[str]:
    """How to start the environment's Python for the encoder of this name."""
    python = environment_folder() / "bin" / "python"
    if not python.is_file():
        raise ParacapError(f"The encoder {encoder} needs detectron2, and there is none in {python.parents[1]}.", SET_UP)
    # Isolated, or a script's neighbours and PYTHONPATH would stand in for the environment's own packages.
    return [str(python), "-I"]


def failure(encoder: str, status: int, log: str, hint: str) -> ParacapError:
    """Why a script in the environment ended, from the last line that it wrote."""
    said = log.strip().rpartition("\n")[2] if status > 0 else "it was killed, perhaps for lack of memory"
    if said.startswith(("ModuleNotFoundError", "ImportError")):
        return ParacapError(f"The encoder {encoder} needs {NEEDS}, but in {environment_folder()}: {said}", SET_UP)
    return ParacapError(f"detectron2 stopped on the encoder {encoder}: {said or 'it gave no reason'}", hint)


class Detectron2Encoder(Encoder):
    """The process starts with the first photo, so a bundle can be scored on cached features without detectron2."""

    info: Detectron2Info
    _lock = threading.Lock()
    _worker: "_Worker | None" = None

    def read(self, source: ImageSource) -> Pixels:
        return read_unsquashed(source, self.info.shorter_side, self.info.longest_side, self.info.srgb)

    def encode(self, photos: Sequence[Pixels]) -> Regions:
        return Regions.join([self._regions(pixels) for pixels in photos])

    def _regions(self, pixels: Pixels) -> Regions:
        with self._lock:
            # Put back only once it has answered: after Ctrl-C or a crash, its next answer could be another photo's.
            worker, self._worker = self._worker or _Worker(self.folder, self.info, self.device), None
            found = worker.ask(pixels)
            self._worker = worker
        if not fits_half_precision(found["vectors"]):
            raise ParacapError(
                f"The encoder {self.info.name} gave NaN, or a number beyond 65,504.",
                "Check that its weights were trained, and with this config.",
            )
        return Regions.of_one_photo(found["vectors"], found["boxes"], self.info.regions)


class _Worker:
    """The other end of detectron2_worker.py, which describes the messages."""

    def __init__(self, folder: Path, info: Detectron2Info, device: Device) -> None:
        self._name = info.name
        command = [*python_command(info.name), str(Path(__file__).with_name("detectron2_worker.py"))]
        command += [*(str(folder / name) for name in DETECTOR_FILES), str(info.regions), device]
        # A file, since a pipe that nobody reads would fill with warnings and block the process.
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        weakref.finalize(self, _stop, self._process, self._log)

    def ask(self, pixels: Pixels) -> Arrays:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        with suppress(BrokenPipeError):
            requests.write(np.array(pixels.shape[:2], "<u4").tobytes() + pixels.tobytes())
            requests.flush()
        length = int.from_bytes(answers.read(8), "little")
        if length and len(answer := answers.read(length)) == length:
            return dict(np.load(io.BytesIO(answer), allow_pickle=False))
        status = self._process.wait()
        self._log.seek(0)
        hint = 'If memory ran out, a smaller features.size needs less, and CUDA_VISIBLE_DEVICES="" spares the GPU.'
        raise failure(self._name, status, self._log.read().decode(errors="replace"), hint)


def _stop(process: "subprocess.Popen[bytes]", log: IO[bytes]) -> None:
    with suppress(BrokenPipeError), log, process:
        process.kill()
