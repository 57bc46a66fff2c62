"""Keep each version's acceptance rate in MLflow up to date while people review."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from paracap.core.workspace import Workspace
from paracap.data.reviews import ReviewLog

EVERY_SECONDS = 60
LAST_SECONDS = 15  # A silent server must not hold up Ctrl-C. `paracap models` records the rest.


@contextmanager
def recording_acceptance(workspace: Workspace, log: ReviewLog) -> Iterator[None]:
    ended = threading.Event()

    def record() -> None:
        is_last = False
        while not is_last:
            is_last = ended.wait(EVERY_SECONDS)
            from paracap.registry.reviews import record_reviews  # The page should not wait for MLflow to load.

            record_reviews(workspace, log)

    thread = threading.Thread(target=record, name="paracap-acceptance", daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join(LAST_SECONDS)
