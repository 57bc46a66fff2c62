"""A second model to compare with, which takes memory only while someone is comparing."""

import asyncio
import logging
import shutil
import threading
import time
from concurrent.futures import Future
from itertools import count
from pathlib import Path

from paracap.inference.captioner import Captioner
from paracap.serving.answers import RefusedError
from paracap.serving.follower import Follower, Resolve
from paracap.serving.metrics import Metrics

IDLE_SECONDS = 600.0


class Challenger:
    def __init__(self, resolve: Resolve | None, downloads: Path, poll_seconds: float, stop: threading.Event) -> None:
        """`resolve` is None where there is no registry."""
        self.polling: threading.Thread | None = None
        self._resolve = resolve
        self._folders = (downloads / f"challenger-{number}" for number in count())
        self._poll_seconds = poll_seconds
        self._stop = stop
        self._lock = threading.Lock()
        self._follower: Future[Follower] | None = None
        self._last_asked = 0.0

    async def ask(self) -> Captioner:
        """The version that has the alias, loaded now if need be. One that has lost the alias is no stand-in."""
        if self._resolve is None:
            raise RefusedError(404, "There is no challenger.", "This service has a bundle folder, and no registry.")
        follower = await asyncio.wrap_future(self._following(self._resolve))
        problem, captioner = follower.problem, follower.captioner
        if captioner and (problem is None or problem.kind == "registry_away"):
            return captioner
        if problem and problem.kind == "not_found":
            mend = "A version has that alias while it is newer than the champion and not promoted."
            raise RefusedError(404, "There is no challenger.", mend)
        raise RefusedError(503, "The challenger cannot be loaded.", problem.detail if problem else "Try again.")

    def _following(self, resolve: Resolve) -> Future[Follower]:
        with self._lock:
            self._last_asked = time.monotonic()
            if self._follower is None:
                self._follower = Future()
                self._follower.set_running_or_notify_cancel()  # So that a client who leaves cannot cancel it.
                self.polling = threading.Thread(
                    target=self._follow, args=(resolve, self._follower), name="paracap-challenger", daemon=True
                )
                self.polling.start()
            return self._follower

    def _follow(self, resolve: Resolve, first_poll: Future[Follower]) -> None:
        folder = next(self._folders)
        # With metrics that nobody reads: the service's own are about the model that it serves.
        follower = Follower(resolve, folder, Metrics(), _AboutChallenger(logging.getLogger(__name__)))
        follower.poll()
        first_poll.set_result(follower)
        while not self._stop.wait(self._poll_seconds) and not self._let_go_if_idle():
            follower.poll()
        shutil.rmtree(folder, ignore_errors=True)

    def _let_go_if_idle(self) -> bool:
        with self._lock:
            if time.monotonic() - self._last_asked > IDLE_SECONDS:
                self._follower = None
            return self._follower is None


class _AboutChallenger(logging.LoggerAdapter[logging.Logger]):
    def log(self, level: int, msg: object, *args: object, **kwargs: object) -> None:
        self.logger.log(level, f"Challenger: {msg}", *args)
