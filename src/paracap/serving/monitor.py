"""Watch the served model's recent photos and paragraphs. Only vectors and numbers are kept, and only in memory."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from math import nan
from statistics import fmean

import numpy as np
from prometheus_client import Gauge

from paracap.core.errors import ParacapError
from paracap.evaluation.drift import SIGNIFICANCE, distinct, measures, p_value
from paracap.inference.backend import Floats
from paracap.inference.captioner import Captioner
from paracap.inference.familiarity import DriftReference
from paracap.registry.reference import Found
from paracap.serving.batcher import Caption
from paracap.serving.metrics import Metrics
from paracap.text.words import split_words

log = logging.getLogger(__name__)

WINDOW = 200
LOOK_SECONDS = 60
LOOKS_A_DAY = 86400 // LOOK_SECONDS
# Between two looks. More than the window, so that one camera's copies do not crowd the other photos out.
MAX_WAITING = 5 * WINDOW


class DriftWindow:
    """The last distinct photos. Any thread may add to `waiting`, and one looks."""

    def __init__(self, reference: DriftReference) -> None:
        self.reference = reference
        self.waiting: deque[Floats] = deque(maxlen=MAX_WAITING)
        self.vectors = np.empty((0, len(reference.subspace.centre)), np.float32)
        self.familiarity, self.p_value, self.drifted = nan, nan, False

    def look(self) -> bool:
        """Take in the waiting photos, and test the window if it is full. Returns whether a drift began."""
        if not (new := [self.waiting.popleft() for _ in range(len(self.waiting))]):
            return False
        vectors = np.vstack([self.vectors, *new])
        directions = self.reference.subspace.directions(vectors)
        kept = distinct(directions)[-WINDOW:]
        self.vectors = vectors[kept]
        self.familiarity = float(self.reference.familiarity(self.vectors).mean())
        if len(kept) < WINDOW:
            return False
        self.p_value, was_drifted = p_value(self.reference, measures(self.reference, directions[kept])), self.drifted
        # A day's looks share the false alarms. A drift ends at a far higher p than it begins, so it does not flap.
        self.drifted = self.p_value < (SIGNIFICANCE if was_drifted else SIGNIFICANCE / LOOKS_A_DAY)
        return self.drifted and not was_drifted


@dataclass
class _Recent:
    """Of one model. The next starts afresh."""

    captioner: Captioner | None = None
    registered_as: str | None = None  # MODEL/VERSION
    window: DriftWindow | None = None
    supports: deque[float] = field(default_factory=lambda: deque(maxlen=WINDOW))
    words: deque[int] = field(default_factory=lambda: deque(maxlen=WINDOW))


class Monitor:
    """A request only appends. The test and the webhook run in a thread of their own."""

    def __init__(self, metrics: Metrics) -> None:
        self._recent, self._stopped = _Recent(), threading.Event()

        def gauge(name: str, meaning: str, read: Callable[[], float]) -> None:
            Gauge(f"paracap_{name}", meaning, registry=metrics.registry).set_function(read)

        def of_window(name: str, meaning: str, read: Callable[[DriftWindow], float]) -> None:
            gauge(name, meaning, lambda: read(window) if (window := self._recent.window) else nan)

        meaning = "1 while photos differ from the training ones. 0 until the window is full. NaN: cannot be tested."
        of_window("drift", meaning, lambda it: it.drifted)
        of_window("drift_p_value", "Of the last test, which needs a full window.", lambda it: it.p_value)
        of_window("drift_photos", f"Distinct photos in the window of {WINDOW}.", lambda it: len(it.vectors))
        of_window("mean_familiarity", "Of the window. About 0.5 is usual, and 0 is strange.", lambda it: it.familiarity)
        gauge("mean_support", f"Of the last {WINDOW} checked paragraphs.", lambda: _mean(self._recent.supports))
        gauge("mean_words", f"The length of the last {WINDOW} paragraphs.", lambda: _mean(self._recent.words))

    def start(self) -> None:
        def watch() -> None:
            while not self._stopped.wait(LOOK_SECONDS):
                self.look()

        threading.Thread(target=watch, name="paracap-monitor", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def follow(self, captioner: Captioner, version: Found) -> None:
        window = None
        try:
            window = DriftWindow(DriftReference.of(captioner))
        except ParacapError as error:
            log.info("Drift is not tested. %s %s", error.cause, error.hint)
        self._recent = _Recent(captioner, version.name, window)

    def observe(self, captioner: Captioner, caption: Caption) -> None:
        """On the event loop, which also reads the gauges."""
        if (recent := self._recent).captioner is not captioner:  # The challenger, or a model that was just replaced.
            return
        paragraph, sentences = caption.description
        recent.words.append(sum(word[0].isalnum() for word in split_words(paragraph)))
        if sentences:
            recent.supports.append(fmean(support for _, support in sentences))
        if recent.window:
            recent.window.waiting.extend(caption.vectors)

    def look(self) -> None:
        recent = self._recent
        if not (recent.captioner and (window := recent.window) and window.look()):
            return
        from paracap.registry.webhook import notify  # Its HTTP client would slow the start.

        message = (
            f"The last {WINDOW} photos differ from those that {recent.captioner.name} learned from. "
            "Check its paragraphs, and train on such photos."
        )
        log.warning("%s", message)
        model, _, number = (recent.registered_as or "").rpartition("/")
        details = {"p_value": window.p_value} | ({"version": int(number)} if model else {})
        notify("drift", model or recent.captioner.name, message, **details)


def _mean(values: Collection[float]) -> float:
    return fmean(values) if values else nan
