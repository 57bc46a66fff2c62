"""List a data set's files, and index its photos by the ends of their paths, which are absolute and use slashes."""

import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from posixpath import basename, dirname

from paracap.core.errors import ParacapError
from paracap.core.images import is_hidden
from paracap.data.limits import MAX_NESTING
from paracap.data.names import fold, is_photo_name, stem

PHOTO_FOLDERS = ("images", "photos")
# What follows a product's id in the name of one of its photos.
_VIEW = re.compile(r"(?:[-_ ](?:\d{1,2}|[a-z]|(?:front|back|side|top|bottom|detail|main|alt)[-_]?\d?)| ?\(\d+\))\Z")


def files_under(folder: Path) -> list[str]:
    """The files at any depth, in order. Paths are strings here, since a `Path` for each photo is slow."""
    return sorted(_walk(os.fspath(folder), ()))


def files_near(file: Path) -> list[str]:
    """The files beside one, and those under an images or photos folder there, or else directly in any folder there.

    The search goes no deeper, because a file that is named alone may lie in a home folder.
    """
    files, folders = _list_folder(os.fspath(file.parent))
    usual = [folder for folder in folders if basename(folder).lower() in PHOTO_FOLDERS]
    for folder in usual or folders:
        with suppress(PermissionError):
            files += _walk(folder, ()) if usual else _list_folder(folder)[0]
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
        raise ParacapError(f"{folder} lies more than {MAX_NESTING} folders deep in the data.", "Move it higher up.")
    files, folders = _list_folder(folder)
    yield from files
    for inner in folders:
        yield from _walk(inner, (*above, real))


def _list_folder(folder: str) -> tuple[list[str], list[str]]:
    with os.scandir(folder) as scan:
        shown = [entry for entry in scan if not is_hidden(entry.name)]
    files = [entry.path.replace(os.sep, "/") for entry in shown if entry.is_file()]
    return files, [entry.path.replace(os.sep, "/") for entry in shown if entry.is_dir()]


class PathIndex:
    """Photos under every ending of a key: a/b/c, b/c and c. A look-up is quick however many are called 1.jpg."""

    def __init__(self, keyed_paths: Iterable[tuple[str, str]]) -> None:
        # A whole key has a slash in front, which tells it from the ending of a longer one.
        self._paths: dict[str, list[str]] = defaultdict(list)
        for key, path in keyed_paths:
            for ending in (f"/{key}", *list(_endings(key))[1:]):
                self._paths[ending].append(path)

    def __contains__(self, key: str) -> bool:
        return key in self._paths or f"/{key}" in self._paths

    def match(self, key: str, loosely: bool = False) -> list[str]:
        """Either side may say more of the folders. Only `loosely` may they differ: dogs/1.jpg is not cats/1.jpg."""
        for ending in _endings(key):
            whole = self._paths.get(f"/{ending}", [])
            longer = self._paths.get(ending, []) if loosely or ending == key else []
            if whole or longer:
                return whole + longer if whole else longer
        return []


@dataclass
class Scope:
    """The photos that one file of texts can mean."""

    folder: str
    paths: list[str]

    @cached_property
    def by_stem(self) -> PathIndex:
        return PathIndex(self._keyed())

    @cached_property
    def by_product(self) -> PathIndex:
        views = ((_VIEW.search(key), key, path) for key, path in self._keyed())
        return PathIndex((key_of(key[: view.start()]), path) for view, key, path in views if view)

    @cached_property
    def by_folder(self) -> PathIndex:
        return PathIndex((key_of(dirname(key)), path) for key, path in self._keyed() if "/" in key)

    def _keyed(self) -> Iterator[tuple[str, str]]:
        return ((key_of(relative(path, self.folder)), path) for path in self.paths)


class PhotoIndex:
    def __init__(self, root: str, files: Iterable[str]) -> None:
        self.root = root
        self.paths = sorted(filter(is_photo_name, files))
        self._scopes: dict[str, Scope] = {}

    def scope(self, folder: str) -> Scope:
        """The nearest folder with photos, from `folder` up: a subfolder keeps to its own, annotations/ looks around."""
        if folder not in self._scopes:
            if not self.holds(folder):
                return self.scope(self.root)
            inside = folder.rstrip("/") + "/"
            # "0" is the character after "/".
            paths = self.paths[bisect_left(self.paths, inside) : bisect_left(self.paths, inside[:-1] + "0")]
            self._scopes[folder] = Scope(folder, paths) if paths or folder == self.root else self.scope(dirname(folder))
        return self._scopes[folder]

    def holds(self, path: str) -> bool:
        return is_within(path, self.root)


def key_of(name: str) -> str:
    """A name without its suffix, its letter case, its steps up, or the leading zeros that a spreadsheet drops."""
    *folders, last = [part for part in fold(stem(name)).split("/") if part not in ("", ".", "..")] or [""]
    return "/".join([*folders, (last.lstrip("0") or "0") if last.isdecimal() else last])


def is_within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def relative(path: str, folder: str) -> str:
    """A path that is not inside the folder stays as it is."""
    return path.removeprefix(folder.rstrip("/") + "/")


def prefer(paths: list[str], is_better: Callable[[str], bool]) -> list[str]:
    """The better ones, if there are any."""
    return (len(paths) > 1 and list(filter(is_better, paths))) or paths


def _endings(key: str) -> Iterator[str]:
    while key:
        yield key
        key = key.partition("/")[2]
