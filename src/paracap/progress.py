"""Progress and notes on standard error: a bar on a terminal, plain lines in a log."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LINES = 30
# Names a file that takes a copy of each note.
NOTES_FILE = "PARACAP_NOTES_FILE"

Advance = Callable[[int], None]


def note(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
    copy_to_notes(message)


def copy_to_notes(message: str) -> None:
    if NOTES_FILE in os.environ:
        with suppress(OSError), Path(os.environ[NOTES_FILE]).open("a", encoding="utf-8", errors="replace") as file:
            file.write(f"{message}\n")


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with the number of items just finished."""
    if not sys.stderr.isatty():
        yield _PlainProgress(label, total).advance
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda count: bar.advance(task, count)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


class _PlainProgress:
    def __init__(self, label: str, total: int) -> None:
        self.label = label
        self.total = total
        self.done = 0
        self.started = self.last_line = time.monotonic()

    def advance(self, count: int) -> None:
        self.done += count
        now = time.monotonic()
        if now - self.last_line >= SECONDS_BETWEEN_LINES and 0 < self.done < self.total:
            left = (now - self.started) * (self.total - self.done) / self.done
            note(f"{self.label}: {self.done:,} of {self.total:,}, about {duration(left)} left")
            self.last_line = now
