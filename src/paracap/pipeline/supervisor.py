"""Run a server that ends, with all its descendants, when its owner does, even by `kill -9`.

This module runs as a process between the two, and waits for its standard input to close.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from paracap.core.errors import ParacapError
from paracap.core.processes import last_error

START_SECONDS, STOP_SECONDS = 300, 8


class Supervised(subprocess.Popen[bytes]):
    """`python -m *module`, with its output in `log` unless `options` redirect it."""

    def __init__(self, name: str, module: Sequence[str], log: Path, **options: Any) -> None:
        self.name, self.log = name, log
        log.parent.mkdir(parents=True, exist_ok=True)
        python = [sys.executable, "-P", "-m"]
        with log.open("wb") as file:
            options = {"stdin": subprocess.PIPE, "stdout": file, "stderr": file, **options}
            # Its own session is out of the reach of Ctrl-C, so that the owner can stop each process in turn.
            super().__init__([*python, __name__, *python, *module], start_new_session=True, **options)

    def wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise ParacapError(f"{self.name} did not start in {START_SECONDS} s.", f"Its log is {self.log}.")
            time.sleep(0.25)

    def require_running(self) -> None:
        if self.poll() is not None:
            reason = last_error(self.log.read_text(encoding="utf-8", errors="replace"))
            raise ParacapError(f"{self.name} stopped: {reason}", f"Check the free space. Its log is {self.log}.")

    def stop(self) -> None:
        self.communicate()  # It closes standard input, and waits.


def _supervise(command: Sequence[str]) -> None:
    child, ended = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True), threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        ended.set()

    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    for wait in (child.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    # Listed all along, because the children of a process that has died can no longer be found through it.
    descendants: set[psutil.Process] = set()
    is_last = False
    while not is_last:
        is_last = ended.wait(2)
        descendants = {it for it in descendants if it.is_running()} | set(psutil.Process().children(recursive=True))
    for end in (psutil.Process.terminate, psutil.Process.kill):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                end(process)
        descendants = {*psutil.wait_procs(descendants, STOP_SECONDS)[1], *psutil.Process().children(recursive=True)}
    os._exit(0)


if __name__ == "__main__":
    _supervise(sys.argv[1:])
