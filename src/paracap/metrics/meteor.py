"""METEOR 1.5 for English. Its jar aligns the words; the score is formed here, so that a bootstrap needs no Java."""

import atexit
import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from importlib.resources import files
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.progress import progress
from paracap.metrics.base import MetricUnavailableError
from paracap.text.english import is_english

NEEDS_ENGLISH = "METEOR is left out: its stems and synonyms are English, and the references are not."
INSTALL_JAVA = "Install Java (`apt install default-jre-headless`, `brew install openjdk`) and put it on PATH."

# The jar's parameters for English (Denkowski and Lavie, 2014).
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase

# Columns of the jar's counts. Each pair is the text's count and then the reference's.
_LENGTHS, _FUNCTION_WORDS, _CHUNKS, _MATCHED, _COLUMNS = slice(0, 2), slice(2, 4), 20, slice(21, 23), 23
_STAGE_MATCHES = slice(4, 20)  # For each stage, a pair for content words and a pair for function words.

# The paraphrase table fits in 400 MB. Left to itself, Java would grow to 1.4 GB.
_MEMORY_OPTIONS = ("-Xmx768m", "-XX:+UseSerialGC")
# METEOR parses numbers in the machine's locale, and reads and writes text in its encoding.
_PORTABLE_OPTIONS = "-Duser.language=en -Duser.country=US -Dfile.encoding=UTF-8 -XX:-UsePerfData"
# Named relative to the jar's folder: METEOR finds the table by a URL, which breaks on a path with a space.
_JAR_ARGUMENTS = ("-jar", "meteor-1.5.jar", "-", "-", "-stdio", "-l", "en", "-norm", "-a", "data/paraphrase-en.gz")
_OVERLOADED = "Shorten any text of many thousand words, or try again when the machine is less busy."


def align(references: Sequence[Sequence[list[str]]], texts: Sequence[list[str]]) -> np.ndarray:
    """Counts for each text against its best reference [texts, _COLUMNS]."""
    if not is_english(chain.from_iterable(chain(*references))):
        raise MetricUnavailableError(NEEDS_ENGLISH, "")
    # Words hold no white space, so only the separator could break a request.
    requests = [
        " ||| ".join(["SCORE", *(" ".join(words).replace("|||", "") for words in (*own, text))])
        for own, text in zip(references, texts, strict=True)
    ]
    try:
        counts = shared_process.ask(requests)
    except ParacapError as error:
        raise MetricUnavailableError(f"METEOR is missing. {error.cause}", error.hint) from None
    # A text that matches whole and in order has no fragmentation, and adds none to a sum.
    whole = np.all(counts[:, _MATCHED] == counts[:, _LENGTHS], axis=1) & (counts[:, _CHUNKS] == 1)
    counts[whole, _CHUNKS] = 0
    return counts


def formula(counts: np.ndarray) -> np.ndarray:
    """METEOR from one text's counts, or from a sum of them [..., _COLUMNS]."""
    stages = counts[..., _STAGE_MATCHES].reshape(*counts.shape[:-1], len(_STAGE_WEIGHTS), 2, 2)
    matched = np.einsum("...swp,s,w->...p", stages, _STAGE_WEIGHTS, np.array([_DELTA, 1 - _DELTA]))
    function_words = counts[..., _FUNCTION_WORDS]
    possible = _DELTA * (counts[..., _LENGTHS] - function_words) + (1 - _DELTA) * function_words
    with np.errstate(invalid="ignore"):
        precision, recall = np.moveaxis(matched / possible, -1, 0)
        harmonic_mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = counts[..., _CHUNKS] / counts[..., _MATCHED].mean(axis=-1)
    # With nothing matched the ratios are 0 / 0, and the score is 0.
    return np.nan_to_num(harmonic_mean * (1 - _GAMMA * fragmentation**_BETA))


def find_java() -> Path:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java") or (home and shutil.which("java", path=Path(home, "bin")))
    if not java:
        raise ParacapError("Java was not found.", INSTALL_JAVA)
    return Path(java).absolute()


def java_environment(java: Path) -> dict[str, str]:
    """Variables under which a bare `java` is this one, and the user's options for other programs do not reach it."""
    environment = {name: value for name, value in os.environ.items() if not name.endswith("JAVA_OPTIONS")}
    path = os.pathsep.join([str(java.parent), *os.get_exec_path()])
    return environment | {"JAVA_TOOL_OPTIONS": _PORTABLE_OPTIONS, "PATH": path}


class MeteorProcess:
    """Starts Java on first use, and again after a failure. It can neither hang nor answer out of turn.

    `timeout` is the longest wait for one answer. The first comes only after the paraphrase table has loaded.
    """

    def __init__(self, folder: Path | None = None, timeout: float = 120) -> None:
        self._folder, self._timeout = folder, timeout
        self._turn, self._resources = threading.Lock(), ExitStack()
        self._java: Any = None

    def ask(self, requests: Sequence[str]) -> np.ndarray:
        # Only another thread can wait on a pipe with a time limit. Killing Java frees it.
        with self._turn, ThreadPoolExecutor(1) as thread, progress("Scoring METEOR", len(requests)) as advance:
            try:
                self._java, answers = self._java or self._resources.enter_context(self._start()), []
                for request in requests:
                    answers.append(thread.submit(self._exchange, self._java, request).result(self._timeout))
                    advance(1)
                return np.array(answers)
            except BaseException as error:
                self.close()  # Even after Ctrl-C: an answer on its way would be taken for the next caller's.
                if isinstance(error, TimeoutError):
                    raise ParacapError(f"Java gave no answer in {self._timeout:g} s.", _OVERLOADED) from None
                raise

    def close(self) -> None:
        if self._java:
            self._java.kill()
        self._java = None
        with suppress(BrokenPipeError):
            self._resources.close()

    def _start(self) -> subprocess.Popen[bytes]:
        java, folder = find_java(), self._folder or str(files("pycocoevalcap") / "meteor")
        self._stderr = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115 (close() closes it)
        command, pipe = [str(java), *_MEMORY_OPTIONS, *_JAR_ARGUMENTS], subprocess.PIPE
        try:
            return subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._stderr, cwd=folder, env=java_environment(java)
            )
        except OSError as error:
            raise ParacapError(f"Java did not start: {error}.", INSTALL_JAVA) from error

    def _exchange(self, java: Any, request: str) -> list[float]:
        with suppress(BrokenPipeError):  # Java has gone, which reading shows.
            java.stdin.write(f"{request}\n".encode(errors="replace"))
            java.stdin.flush()
        # Java's own warnings come on standard output too, and open with the time in brackets.
        if answer := next((line.decode(errors="replace") for line in java.stdout if not line.startswith(b"[")), ""):
            with suppress(ValueError):
                if len(counts := list(map(float, answer.split()))) == _COLUMNS:
                    return counts
            raise ParacapError(f"Java answered {answer.strip()[:200]!r} in place of counts.", INSTALL_JAVA)
        self._stderr.seek(0)
        lines = self._stderr.read().decode(errors="replace").splitlines()
        # Java first announces the options that it was given.
        reason = next((line for line in lines if line and "JAVA_TOOL_OPTIONS" not in line), "it gave no reason")[:200]
        raise ParacapError(f"Java stopped: {reason}.", _OVERLOADED if "OutOfMemoryError" in reason else INSTALL_JAVA)


shared_process = MeteorProcess()
atexit.register(shared_process.close)
