"""Keep a working model loaded: the one that the alias names, or else the last one that worked."""

import logging
import shutil
import threading
from collections.abc import Callable
from itertools import count
from pathlib import Path
from typing import Literal, NamedTuple, Protocol, Self, get_args

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.escape import without_logins
from paracap.inference.captioner import Captioner
from paracap.serving.metrics import Metrics
from paracap.text.vocabulary import START

_LOG = logging.getLogger(__name__)

Log = logging.Logger | logging.LoggerAdapter[logging.Logger]
ProblemKind = Literal["not_found", "registry_away", "load_failed"]

PATIENCE_SECONDS = 10.0
MOST_POLLS_BETWEEN_TRIES = 256


class Target(Protocol):
    """What the alias names. Two that are equal are the same model."""

    @property
    def name(self) -> str | None: ...

    def fetch(self, spare: Path, /) -> Path:
        """Its bundle: where that lies, or else downloaded into `spare`, which does not exist yet."""


# It raises a ParacapError that is also a LookupError when the registry answers that there is no such thing.
Resolve = Callable[[], Target]


class Problem(NamedTuple):
    kind: ProblemKind
    cause: str
    more: str = ""  # A client's own words, which differ from poll to poll during one outage, or the mend.

    @classmethod
    def of(cls, kind: ProblemKind, error: Exception, opening: str = "") -> Self:
        if isinstance(error, ParacapError):
            return cls(kind, f"{opening} {error.cause}", error.hint)
        return cls(kind, f"{opening} {type(error).__name__}:", str(error))

    @property
    def detail(self) -> str:
        return " ".join(without_logins(f"{self.cause} {self.more}").split())


class Follower:
    """One thread polls. Any other may read `captioner`, and keeps the one that it read for as long as it needs it."""

    def __init__(self, resolve: Resolve, downloads: Path, metrics: Metrics, log: Log = _LOG) -> None:
        self.captioner: Captioner | None = None
        self.problem: Problem | None = None
        self._resolve = resolve
        self._metrics = metrics
        self._log = log
        self._spares = (downloads / str(number) for number in count())
        self._served: Target | None = None
        self._served_spare: Path | None = None
        self._failed: Target | None = None
        self._failure: Problem | None = None
        self._pause = self._polls_left = 0
        self._logged: set[str] = set()
        for kind in get_args(ProblemKind):
            metrics.problem.labels(kind).set(0)
        for outcome in ("loaded", "failed"):
            metrics.loads.labels(outcome)

    def follow(self, seconds: float, stop: threading.Event) -> None:
        while not stop.is_set():
            self.poll()
            stop.wait(seconds)

    def poll(self) -> None:
        target = self._ask()
        if target != self._failed:
            self._failed, self._pause, self._polls_left = None, 0, 0
        if target is None:
            return
        if target == self._served:
            self._report(None)
        elif self._polls_left:
            self._polls_left -= 1
            self._report(self._failure)  # A slow answer may have put another problem in its place.
        else:
            self._try(target)

    def switch_to(self, target: Target) -> None:
        """Raises, and changes nothing, unless the model loads and writes."""
        spare = next(self._spares)
        unused: Path | None = spare
        try:
            captioner = Captioner(target.fetch(spare), target.name)
            _try_out(captioner)
            self.captioner, self._served = captioner, target
            # Requests that still hold the old model have its files open or mapped, and need their names no more.
            unused, self._served_spare = self._served_spare, spare
        finally:
            if unused:
                shutil.rmtree(unused, ignore_errors=True)
        self._metrics.loads.labels("loaded").inc()
        self._metrics.model.clear()
        self._metrics.model.labels(captioner.name).set(1)
        self._log.info("Serving %s on %s.", captioner.name, captioner.provider)

    def _ask(self) -> Target | None:
        silence = Problem("registry_away", f"The registry has not answered for {PATIENCE_SECONDS:g} s.")
        alarm = threading.Timer(PATIENCE_SECONDS, self._report, [silence])
        alarm.daemon = True
        alarm.start()
        try:
            return self._resolve()
        except Exception as error:  # Whatever a registry's client raises, the loaded model must go on.
            absent = isinstance(error, ParacapError) and isinstance(error, LookupError)
            self._report(Problem.of("not_found" if absent else "registry_away", error))
            return None
        finally:
            alarm.cancel()

    def _try(self, target: Target) -> None:
        try:
            self.switch_to(target)
        except Exception as error:
            # A cut download, a lack of memory and damaged files can all pass, and no error says which will.
            self._failed = target
            self._failure = Problem.of("load_failed", error, f"{target.name} cannot be served.")
            self._pause = self._polls_left = min(max(2 * self._pause, 1), MOST_POLLS_BETWEEN_TRIES)
            self._metrics.loads.labels("failed").inc()
            self._report(self._failure)
        else:
            self._report(None)

    def _report(self, problem: Problem | None) -> None:
        before, self.problem = self.problem, problem
        for kind in get_args(ProblemKind):
            self._metrics.problem.labels(kind).set(problem is not None and problem.kind == kind)
        if problem is None and before is not None:
            self._logged.clear()
            self._log.info("Up to date with the registry.")
        elif problem is not None and problem.cause not in self._logged:
            self._logged.add(problem.cause)
            kept = f"Still serving {self.captioner.name}." if self.captioner else "Waiting for a model."
            self._log.warning("%s %s", problem.detail, kept)


def _try_out(captioner: Captioner) -> None:
    """This also pays for a model's slow first run before any request does."""
    regions = captioner.encoder.example()
    # A search would turn NaN into words without complaint.
    if np.isnan(captioner.decoder.begin(regions).step(np.array([START]), np.array([0]))).any():
        raise ParacapError("The model gives NaN for a trial picture.", "Train or export it again.")
    captioner.describe(regions)
