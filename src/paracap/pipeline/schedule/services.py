"""A long-running program that ends, with all that it has started, when its owner does, even by `kill -9`.

Between the two stands this module as a program. It waits for its standard input to close.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from paracap.core.errors import ParacapError
from paracap.core.processes import last_error

SECONDS_TO_START, SECONDS_TO_STOP = 300, 8


class Service:
    def __init__(
        self,
        name: str,
        module: Sequence[str],
        folder: Path,
        variables: Mapping[str, str],
        log: Path,
        heard: bool = False,
    ) -> None:
        """Runs `python -m *module`. If it is `heard`, its standard error is ours."""
        self.name = name
        self.log = log
        log.parent.mkdir(parents=True, exist_ok=True)
        python = [sys.executable, "-P", "-m"]
        with log.open("wb") as file:
            self._keeper = subprocess.Popen(
                [*python, __name__, *python, *module],
                cwd=folder,
                env=os.environ | dict(variables),
                stdin=subprocess.PIPE,
                stdout=file,
                stderr=None if heard else file,
                start_new_session=True,  # Out of the reach of Ctrl-C, so that the owner can stop each in its turn.
            )

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + SECONDS_TO_START
        while not is_ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise ParacapError(f"{self.name} did not start in {SECONDS_TO_START} s.", f"Its log is {self.log}.")
            time.sleep(0.25)

    def require_running(self) -> None:
        if self._keeper.poll() is not None:
            said = last_error(self.log.read_text(encoding="utf-8", errors="replace"))
            raise ParacapError(f"{self.name} stopped: {said}", f"Its log is {self.log}.")

    def stop(self) -> None:
        self._keeper.communicate()


def _keep(command: Sequence[str]) -> None:
    program, ended = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True), threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        ended.set()

    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, lambda *_: ended.set())
    for wait in (program.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    # Listed all along, because the children of a program that has died can no longer be found through it.
    family: set[psutil.Process] = set()
    while True:
        is_last = ended.wait(2)
        family = {it for it in family if it.is_running()} | set(psutil.Process().children(recursive=True))
        if is_last:
            break
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                end(process)
        family = {*psutil.wait_procs(family, timeout=SECONDS_TO_STOP)[1], *psutil.Process().children(recursive=True)}
    os._exit(0)


if __name__ == "__main__":
    _keep(sys.argv[1:])
