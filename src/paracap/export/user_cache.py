"""Exports that are the same for every workspace. Each is made once, and kept in the user's cache while it is used."""

import gc
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from paracap.core.files import remove, replacing_folder, value_digest

# Far longer than any run, which may read an export's files well after it was handed the folder.
KEPT_SECONDS = 30 * 24 * 3600
GRAPH_SOURCES = ("export/graphs.py", "export/quantize.py")  # Every export runs these.


def exports_folder(kind: str) -> Path:
    return user_cache_path("paracap") / kind


def cached_export(
    kind: str,
    inputs: Sequence[str],
    sources: Sequence[str],
    is_whole: Callable[[Path], bool],
    export: Callable[[Path], None],
) -> Path:
    """The folder that `export` fills. `inputs` and the code in paracap's files `sources` decide what it writes."""
    code = [files("paracap").joinpath(it).read_text(encoding="utf-8") for it in sources]
    folder = exports_folder(kind) / value_digest([*inputs, code])[:16]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        try:
            is_ready = is_whole(folder)
        except (OSError, ValueError):  # It is new, or a cleaner of caches has taken some of it.
            is_ready = False
        if not is_ready:
            with replacing_folder(folder) as temp:
                export(temp)
            gc.collect()  # The exporter leaves gigabytes of weights in reference cycles.
        os.utime(folder)
    _remove_unused(folder.parent)
    return folder


def _remove_unused(parent: Path) -> None:
    """With what killed exports left. One that another process has locked, or has just removed, is skipped."""
    for folder in parent.glob("*/"):
        key = folder.name.lstrip(".").partition(".")[0]
        with suppress(OSError), FileLock(parent / f"{key}.lock", timeout=0):
            if time.time() - folder.stat().st_mtime > KEPT_SECONDS:
                remove(folder)
