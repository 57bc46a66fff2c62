"""List the files that a data set is made of."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from posixpath import dirname

from paracap.core.errors import ParacapError
from paracap.core.images import is_hidden
from paracap.data.limits import MAX_NESTING

PHOTO_FOLDERS = ("images", "photos")


def files_under(folder: Path) -> list[str]:
    """The files at any depth, in order. Paths are strings here, since a `Path` for each photo is slow."""
    return sorted(_walk(os.fspath(folder), ()))


def files_near(file: Path) -> list[str]:
    """The files beside one, and those under an images or photos folder there, or else directly in any folder there.

    The search goes no deeper, because a file that is named alone may lie in a home folder.
    """
    files, folders = _entries(os.fspath(file.parent))
    usual = [folder for folder in folders if folder.rpartition("/")[2].lower() in PHOTO_FOLDERS]
    for folder in usual or folders:
        with suppress(PermissionError):
            files += _walk(folder, ()) if usual else _entries(folder)[0]
    return sorted(files)


def links_out(candidates: Iterable[str], files: Iterable[str]) -> set[str]:
    """The candidates that are links to a file that is not one of `files`. A linked folder's own files are."""
    links = {file: os.path.split(os.path.realpath(file)) for file in candidates if Path(file).is_symlink()}
    folders = set(map(os.path.realpath, set(map(dirname, files)))) if links else set()
    return {file for file, (folder, name) in links.items() if folder not in folders or is_hidden(name)}


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link that leads back up.
        return
    if len(above) > MAX_NESTING:
        raise ParacapError(
            f"{folder} lies more than {MAX_NESTING} folders deep in the data.", "Move it nearer the top."
        )
    files, folders = _entries(folder)
    yield from files
    for inner in folders:
        yield from _walk(inner, (*above, real))


def _entries(folder: str) -> tuple[list[str], list[str]]:
    with os.scandir(folder) as scan:
        shown = [entry for entry in scan if not is_hidden(entry.name)]
    files = [entry.path.replace(os.sep, "/") for entry in shown if entry.is_file()]
    return files, [entry.path.replace(os.sep, "/") for entry in shown if entry.is_dir()]
