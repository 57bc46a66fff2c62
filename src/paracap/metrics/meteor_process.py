"""One METEOR process for the whole program, which can fail but can neither hang nor answer out of turn."""

import atexit
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, cast

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.progress import progress
from paracap.metrics.java import INSTALL_JAVA, find_java, java_environment

COUNTS_PER_ANSWER = 23

# The longest wait for one answer. The first comes only after the paraphrase table has loaded.
TIMEOUT_SECONDS = 120.0

# The paraphrase table fits in 400 MB. Left to itself, Java would grow to 1.4 GB.
_MEMORY_OPTIONS = ("-Xmx768m", "-XX:+UseSerialGC")

# Named relative to the jar's folder: METEOR finds the table by a URL, which breaks on a path with a space.
_JAR_ARGUMENTS = ("-jar", "meteor-1.5.jar", "-", "-", "-stdio", "-l", "en", "-norm", "-a", "data/paraphrase-en.gz")

_LIGHTEN_THE_LOAD = "Shorten any text of many thousand words, or try again when the machine is less busy."


class MeteorProcess:
    """Starts Java on first use, and again after a failure."""

    def __init__(self, folder: Path | None = None, timeout: float = TIMEOUT_SECONDS) -> None:
        self._folder = folder
        self._timeout = timeout
        self._turn = threading.Lock()
        self._java: _Conversation | None = None

    def ask(self, requests: Sequence[str]) -> np.ndarray:
        """METEOR's counts for each one-line request [requests, COUNTS_PER_ANSWER]."""
        with self._turn:
            if self._java is None:
                self._java = _Conversation(find_java(), self._folder or jar_folder())
            try:
                self._java.send(requests)
                answers = []
                with progress("Scoring METEOR", len(requests)) as advance:
                    for _ in requests:
                        answers.append(_counts(self._java.receive(self._timeout)))
                        advance(1)
                return np.array(answers)
            except BaseException:
                # Even after Ctrl-C: answers still on their way would be taken for the next caller's.
                self.close()
                raise

    def close(self) -> None:
        java, self._java = self._java, None
        if java is not None:
            java.close()


def jar_folder() -> Path:
    package = find_spec("pycocoevalcap")
    if package is None or not package.submodule_search_locations:
        raise ParacapError("pycocoevalcap, which holds its jar, is not installed.", "Run `pip install pycocoevalcap`.")
    return Path(next(iter(package.submodule_search_locations)), "meteor")


def _counts(answer: str) -> list[float]:
    with suppress(ValueError):
        if len(counts := [float(count) for count in answer.split()]) == COUNTS_PER_ANSWER:
            return counts
    raise ParacapError(f"Java answered {answer.strip()[:200]!r} where counts were due.", INSTALL_JAVA)


class _Conversation:
    """A child process that is written to and read from by threads, so that a full pipe never blocks the caller."""

    def __init__(self, java: Path, folder: Path) -> None:
        self._complaints = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the process)
        try:
            self._process = subprocess.Popen(
                [java, *_MEMORY_OPTIONS, *_JAR_ARGUMENTS],
                cwd=folder,
                env=java_environment(java),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._complaints,
            )
        except OSError as error:
            self._complaints.close()
            raise ParacapError(f"Java did not start: {error}.", INSTALL_JAVA) from error
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()
        self._answers: SimpleQueue[bytes | None] = SimpleQueue()
        for pump in self._write, self._read:
            threading.Thread(target=pump, daemon=True).start()

    def send(self, lines: Sequence[str]) -> None:
        self._requests.put("".join(f"{line}\n" for line in lines).encode(errors="replace"))

    def receive(self, timeout: float) -> str:
        try:
            answer = self._answers.get(timeout=timeout)
        except Empty:
            raise ParacapError(f"Java gave no answer in {timeout:g} s.", _LIGHTEN_THE_LOAD) from None
        if answer is None:
            self._complaints.seek(0)
            lines = self._complaints.read().decode(errors="replace").splitlines()
            # Java first announces the options that it was given.
            complaint = next((line for line in lines if line and "JAVA_TOOL_OPTIONS" not in line), "")[:200]
            hint = _LIGHTEN_THE_LOAD if "OutOfMemoryError" in complaint else INSTALL_JAVA
            raise ParacapError(f"Java stopped: {complaint or 'it gave no reason'}.", hint)
        return answer.decode(errors="replace")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._requests.put(None)
        self._complaints.close()

    def _write(self) -> None:
        # A broken pipe means that Java has gone, which the reader reports.
        with suppress(OSError), cast(IO[bytes], self._process.stdin) as pipe:
            for lines in iter(self._requests.get, None):
                pipe.write(lines)
                pipe.flush()

    def _read(self) -> None:
        with cast(IO[bytes], self._process.stdout) as pipe:
            for line in pipe:
                # Java's own warnings come on standard output too, and open with the time in brackets.
                if not line.startswith(b"["):
                    self._answers.put(line)
        self._answers.put(None)


shared_process = MeteorProcess()
atexit.register(shared_process.close)
