"""Progress and notes on standard error: a bar on a terminal, plain lines in a log."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from paracap.core.escape import for_terminal

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

SECONDS_BETWEEN_LINES = 30
# Where a flow listens for a copy of each note, to put it in Prefect's log.
NOTES_ADDRESS = "PARACAP_NOTES_ADDRESS"

Advance = Callable[[int], None]


def note(message: str) -> None:
    print(for_terminal(message), file=sys.stderr, flush=True)
    forward_note(message)


def forward_note(message: str) -> None:
    if address := os.environ.get(NOTES_ADDRESS):
        from multiprocessing.connection import Client

        with suppress(OSError), Client(address) as connection:
            connection.send_bytes(for_terminal(message).encode(errors="replace"))


@contextmanager
def progress(label: str, total: int) -> Iterator[Advance]:
    """Yield a function to call with the number of items just finished."""
    if not _may_draw():
        yield progress_lines(label, total)
        return
    from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeRemainingColumn

    with _display(BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("left")) as bar:
        task = bar.add_task(label, total=total)
        bar.advance(task, 0)  # The speed is estimated from the first report, and work may finish in bursts.
        yield lambda count: bar.advance(task, count)


def progress_lines(label: str, total: int) -> Advance:
    """For a log, and for work whose parts draw bars of their own."""
    done, started = 0, time.monotonic()
    last_line = started

    def advance(count: int) -> None:
        nonlocal done, last_line
        done, now = done + count, time.monotonic()
        if now - last_line >= SECONDS_BETWEEN_LINES and 0 < done < total:
            note(f"{label}: {done:,} of {total:,}, about {duration((now - started) * (total - done) / done)} left")
            last_line = now

    return advance


@contextmanager
def working(label: str) -> Iterator[None]:
    """For one long call that does not tell how far it is. It shows the time so far."""
    if _may_draw():
        from rich.progress import BarColumn, TimeElapsedColumn

        with _display(BarColumn(), TimeElapsedColumn()) as bar:
            bar.add_task(label, total=None)
            yield
        return
    ended, started = threading.Event(), time.monotonic()

    def report() -> None:
        while not ended.wait(SECONDS_BETWEEN_LINES):
            note(f"{label}: {duration(time.monotonic() - started)} so far")

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _may_draw() -> bool:
    """A service's threads would draw over its log."""
    is_main = threading.current_thread() is threading.main_thread()
    return is_main and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _display(*columns: "ProgressColumn") -> "Progress":
    from rich.console import Console
    from rich.progress import Progress, TextColumn

    return Progress(
        TextColumn("{task.description}", markup=False),
        *columns,
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        speed_estimate_period=600,  # One batch may take longer than the default of 30 s.
        redirect_stdout=sys.stdout.isatty(),  # Results then go above the bar, and not through it.
    )
