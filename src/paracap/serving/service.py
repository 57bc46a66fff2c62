"""The service's state, which its routes share. `with service:` runs its threads."""

import asyncio
from pathlib import Path

from paracap.core.settings.schema import ServeSettings
from paracap.inference.captioner import Captioner
from paracap.serving.batcher import Batcher
from paracap.serving.metrics import Metrics
from paracap.serving.monitor import Monitor
from paracap.serving.schemas import RefusedError
from paracap.serving.uploads import Uploads
from paracap.serving.watcher import AliasWatcher, Resolve

CHALLENGER_IDLE_SECONDS = 600.0


class Service:
    def __init__(self, resolve: Resolve, challenger: Resolve | None, downloads: Path, settings: ServeSettings) -> None:
        """`challenger` is None where there is no registry."""
        self.settings, self.metrics, self.uploads = settings, Metrics(), Uploads(settings)
        self.metrics.in_progress.set_function(lambda: len(self.uploads.in_progress))
        self.monitor = Monitor(self.metrics)
        self.watcher = AliasWatcher(resolve, downloads, self.metrics, on_load=self.monitor.follow)
        self.batcher = Batcher(settings.max_megapixels, self.metrics)
        self._resolve_challenger, self._downloads = challenger, downloads
        # Only the event loop changes these, so they need no lock.
        self._challenger: AliasWatcher | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> None:
        self.watcher.start(self.settings.poll_seconds)
        self.monitor.start()

    def __exit__(self, *_: object) -> None:
        self.watcher.stop()
        self.monitor.stop()
        self._unload_challenger()
        self.batcher.close()

    async def challenger(self) -> Captioner:
        """It takes memory only while someone is comparing. A version that has lost the alias is not used."""
        if self._resolve_challenger is None:
            raise RefusedError(404, "There is no challenger.", "This service has a bundle folder, and no registry.")
        if self._challenger is None:
            # With metrics that nobody reads: the service's own are about the model that it serves.
            self._challenger = AliasWatcher(self._resolve_challenger, self._downloads, Metrics(), "Challenger: ")
            self._challenger.start(self.settings.poll_seconds)
        if self._idle_timer:
            self._idle_timer.cancel()
        self._idle_timer = asyncio.get_running_loop().call_later(CHALLENGER_IDLE_SECONDS, self._unload_challenger)
        watcher = self._challenger
        await asyncio.wrap_future(watcher.first_poll)
        problem, captioner = watcher.problem, watcher.captioner
        if captioner and (problem is None or problem.kind == "registry_away"):
            return captioner
        if problem and problem.kind == "not_found":
            hint = "A version has that alias while it is newer than the champion and not promoted."
            raise RefusedError(404, "There is no challenger.", hint)
        raise RefusedError(503, "The challenger cannot be loaded.", problem.detail if problem else "Try again.")

    def _unload_challenger(self) -> None:
        if self._challenger:
            self._challenger.stop()
        self._challenger = None
