"""Tell when a copy into the data has ended."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from paracap.core.errors import ParacapError, TransientError
from paracap.core.progress import duration, note
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.encoders.sources import encoder_source
from paracap.pipeline.inputs import unseen_inputs

LONGEST_WAIT, SECONDS_BETWEEN_LOOKS = 4 * 3600, 5

# Each file's size, and when it last changed. A copy may keep a file's modification time, but never its ctime.
Snapshot = dict[str, tuple[int, float]]


def outside_inputs(workspace: Workspace, settings: Settings) -> dict[str, list[Path]]:
    """What people copy files into, by the stage that reads it."""
    names = [settings.data.path, settings.data.images, *unseen_inputs(workspace.root, settings.data)]
    data = [workspace.root / name for name in names if name]
    return {"split": data, "features": encoder_source(settings.features, workspace.root).files}


def snapshot(paths: Iterable[Path]) -> Snapshot:
    found: Snapshot = {}
    for top in paths:
        inside = (Path(folder, name) for folder, _, files in os.walk(top) for name in files)
        for path in inside if top.is_dir() else [top]:
            with suppress(OSError):  # A copy renames files as it goes.
                status = path.stat()
                found[str(path)] = status.st_size, status.st_ctime
    return found


@contextmanager
def requiring_still(paths: Sequence[Path]) -> Iterator[None]:
    """DVC hashes a stage's inputs after it has run, and would take a file that came meanwhile for read."""
    before = snapshot(paths)
    changed = TransientError("The data changed while it was being read.", "Run again once the copy has ended.")
    try:
        yield
    except ParacapError:
        if snapshot(paths) != before:  # Half a file is the likelier cause.
            raise changed from None
        raise
    if snapshot(paths) != before:
        raise changed


def wait_until_still(paths: Sequence[Path], seconds: float) -> Snapshot:
    """Returns once they have not changed for that long, which is at once on most nights."""
    started, seen = time.monotonic(), snapshot(paths)
    age = time.time() - max((changed for _, changed in seen.values()), default=0.0)
    # A file server's clock may run ahead of ours.
    still_since = started - max(age, 0)
    if started - still_since < seconds:
        note(f"The data has just changed. Waiting until it has lain still for {duration(seconds)}.")
    while (left := still_since + seconds - time.monotonic()) > 0:
        if time.monotonic() - started > LONGEST_WAIT + seconds:
            raise ParacapError(
                f"The data has been changing for {LONGEST_WAIT // 3600} hours.",
                "Lower schedule.settle_seconds, or gather new photos elsewhere and move them in at once.",
            )
        time.sleep(min(left, SECONDS_BETWEEN_LOOKS))
        if (now := snapshot(paths)) != seen:
            seen, still_since = now, time.monotonic()
    return seen
