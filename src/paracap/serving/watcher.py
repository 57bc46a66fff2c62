"""Keep a working model loaded: the one that an alias names, or else the last one that worked."""

import logging
import secrets
import shutil
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple, Self, get_args

import numpy as np
from PIL import Image

from paracap.core.errors import ParacapError
from paracap.core.escape import without_logins
from paracap.inference.captioner import Captioner
from paracap.inference.inputs import Encoded
from paracap.registry.reference import Found, NoSuchVersionError
from paracap.serving.metrics import Metrics
from paracap.serving.schemas import ProblemKind

log = logging.getLogger(__name__)

Resolve = Callable[[], Found]

REGISTRY_TIMEOUT_SECONDS = 10.0
MAX_BACKOFF_POLLS = 256


class Problem(NamedTuple):
    kind: ProblemKind
    cause: str
    more: str = ""  # The hint, or a client's own words, which differ from poll to poll during one outage.

    @classmethod
    def of(cls, kind: ProblemKind, error: Exception, opening: str = "") -> Self:
        if isinstance(error, ParacapError):
            return cls(kind, f"{opening} {error.cause}", error.hint)
        return cls(kind, f"{opening} {type(error).__name__}:", str(error))

    @property
    def detail(self) -> str:
        return " ".join(without_logins(f"{self.cause} {self.more}").split())


class AliasWatcher:
    """One thread polls. Any other may read `captioner`, and keeps the one that it read for as long as it needs it."""

    def __init__(
        self,
        resolve: Resolve,
        downloads: Path,
        metrics: Metrics,
        log_prefix: str = "",
        on_load: Callable[[Captioner, Found], None] = lambda *_: None,
    ) -> None:
        self.captioner: Captioner | None = None
        self.problem: Problem | None = None
        self.first_poll: Future[None] = Future()
        self.first_poll.set_running_or_notify_cancel()  # So that a client who leaves cannot cancel it.
        self._resolve, self._downloads, self._metrics, self._log_prefix = resolve, downloads, metrics, log_prefix
        self._on_load, self._stopped = on_load, threading.Event()
        self._served: Found | None = None
        self._folder: Path | None = None  # Where the served version was downloaded.
        self._failed: Found | None = None
        self._failure: Problem | None = None
        self._backoff = self._polls_left = 0
        self._logged: set[str] = set()

    def start(self, poll_seconds: float) -> None:
        def watch() -> None:
            self.poll()
            self.first_poll.set_result(None)
            while not self._stopped.wait(poll_seconds):
                self.poll()

        threading.Thread(target=watch, name="paracap-watcher", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)

    def poll(self) -> None:
        version = self._ask_registry()
        if version != self._failed:
            self._failed, self._backoff, self._polls_left = None, 0, 0
        if version is None:
            return
        if self._polls_left:
            self._polls_left -= 1
        elif version != self._served:
            try:
                self.load(version)
                self._failed = None
            except Exception as error:
                # A cut download, a lack of memory and damaged files can all be transient, and no error says which is.
                self._failed = version
                self._failure = Problem.of("load_failed", error, f"{version.name} cannot be served.")
                self._backoff = self._polls_left = min(max(2 * self._backoff, 1), MAX_BACKOFF_POLLS)
                self._metrics.loads.labels("failed").inc()
        self._report(self._failure if self._failed else None)

    def load(self, version: Found) -> None:
        """Raises, and changes nothing, unless the model loads and writes."""
        folder = self._downloads / secrets.token_hex(4)
        unused: Path | None = folder
        try:
            captioner = Captioner(version.fetch(folder), version.name)
            _warm_up(captioner)
            self._on_load(captioner, version)
            self.captioner, self._served = captioner, version
            # Requests that still hold the old model have its files open or mapped, and no longer need their names.
            unused, self._folder = self._folder, folder
        finally:
            if unused:
                shutil.rmtree(unused, ignore_errors=True)
        self._metrics.loads.labels("loaded").inc()
        self._metrics.model.clear()
        self._metrics.model.labels(captioner.name).set(1)
        log.info("%sServing %s on %s.", self._log_prefix, captioner.name, captioner.provider)

    def _ask_registry(self) -> Found | None:
        timeout = Problem("registry_away", f"The registry has not answered for {REGISTRY_TIMEOUT_SECONDS:g} s.")
        timer = threading.Timer(REGISTRY_TIMEOUT_SECONDS, self._report, [timeout])
        timer.start()
        try:
            return self._resolve()
        except Exception as error:  # Whatever a registry's client raises, the loaded model must go on.
            self._report(Problem.of("not_found" if isinstance(error, NoSuchVersionError) else "registry_away", error))
            return None
        finally:
            timer.cancel()

    def _report(self, problem: Problem | None) -> None:
        before, self.problem = self.problem, problem
        for kind in get_args(ProblemKind):
            self._metrics.problem.labels(kind).set(problem is not None and problem.kind == kind)
        if problem is None and before is not None:
            self._logged.clear()
            log.info("%sUp to date with the registry.", self._log_prefix)
        elif problem is not None and problem.cause not in self._logged:
            self._logged.add(problem.cause)
            state = f"Still serving {self.captioner.name}." if self.captioner else "Waiting for a model."
            log.warning("%s%s %s", self._log_prefix, problem.detail, state)


def _warm_up(captioner: Captioner) -> None:
    """Check that it can write, and pay for its slow first run before any request does."""
    regions, start = captioner.encoder.example(), np.array([captioner.vocabulary.special.start])
    # A search would turn NaN into words without complaint.
    if np.isnan(captioner.begin([Encoded(regions)]).step(start, np.array([0]))).any():
        raise ParacapError("The model gives NaN for a test image.", "Train or export it again.")
    for_checker = checker.encode([checker.read(Image.radial_gradient("L"))]) if (checker := captioner.checker) else {}
    captioner.write([Encoded(regions, for_checker)], captioner.manifest.decode)
