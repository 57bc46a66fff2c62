"""Write to a training run's MLflow record without ever letting that stop the training."""

import time
from collections.abc import Callable, Mapping

from paracap.core.errors import ParacapError
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.registry.client import connect
from paracap.registry.tracking import Tracker

# Each try at an absent server holds training up for seconds, and at a hung one for minutes.
SECONDS_BETWEEN_TRIES = 600


class TrainingLog:
    def __init__(self, workspace: Workspace, run: str) -> None:
        self.workspace = workspace
        self.run = run
        self._unsent: list[Callable[[Tracker], None]] = []
        self._next_try = 0.0

    def hardware(self, hardware: str) -> None:
        self._send(lambda tracker: tracker.log_hardware(self.run, hardware))

    def epoch(self, figures: Mapping[str, float]) -> None:
        self._send(lambda tracker: tracker.log_new_epochs(self.run, [figures]))

    def finish(self) -> None:
        """If this fails too, the register stage completes the run from the model's folder."""
        self._next_try = 0.0
        self._send(lambda tracker: tracker.finish_training(self.run))

    def _send(self, entry: Callable[[Tracker], None]) -> None:
        self._unsent.append(entry)
        if time.monotonic() < self._next_try:
            return
        try:
            with connect(self.workspace) as client:
                tracker = Tracker(client, self.workspace)
                while self._unsent:
                    self._unsent[0](tracker)
                    del self._unsent[0]
        except ParacapError as error:
            self._next_try = time.monotonic() + SECONDS_BETWEEN_TRIES
            note(f"{error.cause}\nTraining does not wait for MLflow. Its figures will be sent later.")
