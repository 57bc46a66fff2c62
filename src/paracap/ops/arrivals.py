"""Tell when a copy into the data has ended."""

import os
import time
from contextlib import suppress
from pathlib import Path

from paracap.errors import ParacapError
from paracap.ops.workspace import Workspace
from paracap.progress import duration, note
from paracap.settings.schema import DataSettings

LONGEST_WAIT, SECONDS_BETWEEN_LOOKS = 4 * 3600, 5

# Each file's size, and when it last changed. A copy may keep a file's modification time, but never its ctime.
Snapshot = dict[str, tuple[int, float]]


def snapshot(workspace: Workspace, data: DataSettings) -> Snapshot:
    found: Snapshot = {}
    for top in (workspace.root / path for path in (data.path, data.images) if path):
        inside = (Path(folder, name) for folder, folders, files in os.walk(top) for name in (*folders, *files))
        for path in (top, *inside):
            with suppress(OSError):  # A copy renames files as it goes.
                status = path.stat()
                found[str(path)] = status.st_size, status.st_ctime
    return found


def wait_until_still(workspace: Workspace, data: DataSettings, seconds: float) -> Snapshot:
    """Returns once the data has not changed for that long, which is at once on most nights."""
    started, seen = time.monotonic(), snapshot(workspace, data)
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
        if (now := snapshot(workspace, data)) != seen:
            seen, still_since = now, time.monotonic()
    return seen
