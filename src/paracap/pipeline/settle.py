"""Tell when a copy into the data has ended."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from paracap.core.errors import ParacapError, TransientError
from paracap.core.progress import duration, note
from paracap.pipeline.inputs import files_in

LONGEST_WAIT, POLL_SECONDS = 4 * 3600, 5


class InputChangedError(TransientError):
    """A stage's input changed while the stage ran."""


@contextmanager
def requiring_unchanged(paths: Sequence[Path]) -> Iterator[None]:
    """DVC hashes a stage's inputs after it has run, and would take a file that came meanwhile for read."""
    before = _snapshot(paths)

    def check() -> None:
        if changed := before.items() ^ _snapshot(paths).items():
            raise InputChangedError(
                f"{min(changed)[0]} changed while it was being read.", "Run again once the copy or edit has ended."
            ) from None

    try:
        yield
    except ParacapError:
        check()  # Half a file is the likelier cause.
        raise
    check()


def wait_until_unchanged(paths: Sequence[Path], seconds: float) -> None:
    """Returns once they have not changed for that long, which is at once on most nights."""
    started, seen = time.monotonic(), _snapshot(paths)
    age = time.time() - max((changed for _, changed in seen.values()), default=0.0)
    last_change = started - max(age, 0)  # A file server's clock may run ahead of ours.
    if started - last_change < seconds:
        note(f"The data has just changed. Waiting until it has been unchanged for {duration(seconds)}.")
    while (left := last_change + seconds - time.monotonic()) > 0:
        if time.monotonic() - started > LONGEST_WAIT + seconds:
            raise ParacapError(
                f"The data has been changing for {LONGEST_WAIT // 3600} hours.",
                "Lower schedule.settle_seconds, or gather new photos elsewhere and move them in at once.",
            )
        time.sleep(min(left, POLL_SECONDS))
        if (now := _snapshot(paths)) != seen:
            seen, last_change = now, time.monotonic()


def _snapshot(paths: Sequence[Path]) -> dict[Path, tuple[int, float]]:
    """Each file's size, and when it last changed. A copy may keep a file's modification time, but never its ctime."""
    found = {}
    for file in (file for top in paths for file in files_in(top)):
        with suppress(OSError):  # A copy renames files as it goes.
            status = file.stat()
            found[file] = status.st_size, status.st_ctime
    return found
