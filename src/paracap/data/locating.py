"""Find the file that a row means: by its path, its name, or the id that it is named after.

A name that fits several files is a fault and never a guess, and no name leads out of the photo folder unasked.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from posixpath import basename, dirname, join, normpath

from paracap.core.items import Split
from paracap.data import urls
from paracap.data.folders import PHOTO_FOLDERS
from paracap.data.names import fold, is_photo_name, split_of_folder, stem, url_path
from paracap.data.photo_index import PhotoIndex, key_of, relative
from paracap.data.records import Record

NOT_FOUND = "is missing"
NOT_DOWNLOADED = "is a URL, which is fetched only with --set data.download=true"
NAMESAKE = "is a URL, and a local file of that name may be another photo; write its path, or --set data.download=true"
OUTSIDE = "lies outside the photo folder, which needs --set data.allow_outside=true"
# Among more photos of one name than this, none is looked for: it would take a pass over them for each row.
MOST_NAMESAKES = 100
MAIN_FOLDER_SHARE = 0.9

_ABSOLUTE = re.compile(r"(?:[A-Za-z]:)?/")
# Label Studio puts eight hex digits before the name of a file that is uploaded.
_UPLOADED = re.compile(r"/data/upload/(?:\d+/)?[0-9a-f]{8}-([^/]+)\Z")

Outcomes = dict[tuple[str, Split | None], list[str] | str]  # For a name in a split, its photos or its problem.


class NotLocatedError(Exception):
    """Its one argument is the reason, worded to follow the photo's name."""


class Locator:
    """Finds the photos of one file of texts, which lies in `folder` and mentions `names`."""

    def __init__(
        self, index: PhotoIndex, folder: str, names: Iterable[str], allow_outside: bool = False, views: bool = True
    ) -> None:
        """With `views`, an id means all of a product's photos."""
        self._views = views
        self._index = index
        self._folder = folder
        self._scope = index.scope(folder)
        self._ids = {key_of(name) for name in names if not is_photo_name(name)}
        self._allow_outside = allow_outside

    def locate(self, records: Sequence[Record], split: Split | None) -> Iterator[tuple[Record, str]]:
        """Each record with its photo's absolute path, or with its problem; and with the name that the data gave.

        `split` is the one in the name of the records' file, which tells train/1.jpg from test/1.jpg.
        """
        outcomes: Outcomes = {}
        for name, own in dict.fromkeys((record.image, record.split) for record in records if not record.fetch_from):
            try:
                outcomes[name, own] = self._find(name, own or split)
            except NotLocatedError as error:
                outcomes[name, own] = error.args[0]
        self._refuse_chance_urls(outcomes)
        self._refuse_contested(outcomes)
        self._refuse_strays(outcomes)
        for record in records:
            outcome = outcomes.get((record.image, record.split))
            if isinstance(outcome, list):
                group = record.group or (record.image if len(outcome) > 1 else None)
                yield from ((replace(record, image=path, group=group), record.image) for path in outcome)
            else:
                yield replace(record, problem=outcome), record.image

    def found(self, name: str, split: Split | None) -> list[str]:
        try:
            return self._find(name, split)
        except NotLocatedError:
            return []

    def found_together(self, names: Sequence[str], split: Split | None) -> set[str]:
        outcomes: Outcomes = {(name, split): self.found(name, split) or NOT_FOUND for name in names}
        self._refuse_chance_urls(outcomes)
        return {path for paths in outcomes.values() if isinstance(paths, list) for path in paths}

    def _find(self, name: str, split: Split | None) -> list[str]:
        """One photo for a file's name or a URL, and all of a product's for an id."""
        if (remote := url_path(name)) is not None:
            return self._by_name(remote, split, NOT_DOWNLOADED)
        if (path := self._as_written(name)) is not None:
            return [path]
        return self._by_name(name, split, NOT_FOUND) if is_photo_name(name) else self._by_id(name, split)

    def _as_written(self, name: str) -> str | None:
        bases = [self._folder, self._scope.folder, *([self._index.root] if "/" in name else [])]
        # Normalised before it is opened, so that ".." cannot climb out through a link.
        paths = [normpath(name if _ABSOLUTE.match(name) else join(base, name)) for base in dict.fromkeys(bases)]
        existing = list(filter(os.path.isfile, paths))
        if inside := next(filter(self._index.holds, existing), None):
            return inside
        climbs = ".." in name.split("/") and not any(map(self._index.holds, paths))
        if not (climbs or (existing and _ABSOLUTE.match(name))):
            return None
        if self._allow_outside and existing:
            return existing[0]
        raise NotLocatedError(NOT_FOUND if self._allow_outside else OUTSIDE)

    def _by_name(self, name: str, split: Split | None, failure: str) -> list[str]:
        # A path on another machine says little about the folders on this one.
        paths = self._scope.by_stem.match(key_of(name), loosely=_ABSOLUTE.match(name) is not None)
        if len(paths) <= MOST_NAMESAKES:
            paths = [path for path in paths if fold(basename(path)) == fold(basename(name))]
            paths = self._likeliest(_prefer(paths, lambda path: basename(path) == basename(name)), split)
        if not paths and (uploaded := _UPLOADED.search(name)):
            return self._by_name(uploaded[1], split, failure)
        if len(paths) != 1:
            raise NotLocatedError(self._ambiguity(paths) if paths else failure)
        return paths

    def _by_id(self, name: str, split: Split | None) -> list[str]:
        key = key_of(name)
        if self._ids_are_folders:
            paths = self._scope.by_folder.match(key)
        else:
            paths = _prefer(self._scope.by_stem.match(key), lambda path: stem(basename(path)) == basename(name))
            # A-1.jpg is a view of A only if A-1 has no row of its own.
            views = self._scope.by_product.match(key) if self._views or not paths else []
            paths = paths + [path for path in views if key_of(join(dirname(key), basename(path))) not in self._ids]
        paths = self._likeliest(paths, split)
        if len(set(map(dirname, paths) if self._views else paths)) != 1:
            raise NotLocatedError(self._ambiguity(paths) if paths else NOT_FOUND)
        return paths

    @cached_property
    def _ids_are_folders(self) -> bool:
        """Decided for the whole file, since one id of 12 could mean 12.jpg or the folder 12."""
        folders, stems = (sum(key in by for key in self._ids) for by in (self._scope.by_folder, self._scope.by_stem))
        return folders >= max(stems, 1)

    def _likeliest(self, paths: list[str], split: Split | None) -> list[str]:
        paths = _prefer(paths, lambda path: split is not None and split_of_folder(self._shown(path)) == split)
        paths = _prefer(paths, lambda path: dirname(path) == self._scope.folder)
        return _prefer(paths, lambda path: basename(dirname(path)).lower() in PHOTO_FOLDERS)

    def _refuse_chance_urls(self, outcomes: Outcomes) -> None:
        """Where most rows are URLs with a file of their name, those were downloaded. A few may be so by chance."""
        matches = {entry: it[0] for entry, it in outcomes.items() if isinstance(it, list) and url_path(entry[0])}
        if 2 * len(matches) <= len(outcomes):
            outcomes |= {entry: NAMESAKE for entry, path in matches.items() if urls.is_chance_match(entry[0], path)}

    def _refuse_contested(self, outcomes: Outcomes) -> None:
        """If cats/1.jpg and dogs/1.jpg have both led to a lone 1.jpg, one of them is wrong."""
        located = [(entry, paths[0]) for entry, paths in outcomes.items() if isinstance(paths, list)]
        first_name: dict[str, str] = {}
        contested = {path for (name, _), path in located if not _agree(name, first_name.setdefault(path, name))}
        for entry, path in located:
            if path in contested and not _agree(entry[0], path):
                outcomes[entry] = f"has the name of a photo in another folder, and either could be {self._shown(path)}"

    def _refuse_strays(self, outcomes: Outcomes) -> None:
        """A name that is missing where nearly all the photos are may turn up by chance among masks or old pictures."""
        used = Counter(map(dirname, {path for paths in outcomes.values() if isinstance(paths, list) for path in paths}))
        if len(used) < 2 or max(used.values()) < MAIN_FOLDER_SHARE * used.total():
            return
        held = Counter(map(dirname, self._scope.paths))
        mostly_unused = {folder for folder, count in used.items() if count < min(held[folder] / 2, max(used.values()))}
        mostly_unused.discard(self._folder)
        for (name, split), paths in outcomes.items():
            if isinstance(paths, list) and dirname(paths[0]) in mostly_unused and "/" not in name:
                outcomes[name, split] = f"is not with the other photos; if it is {self._shown(paths[0])}, write that"

    def _ambiguity(self, paths: list[str]) -> str:
        return f"could be any of {len(paths):,} files, such as {self._shown(paths[0])} and {self._shown(paths[-1])}"

    def _shown(self, path: str) -> str:
        return relative(path, self._scope.folder)


def _prefer(paths: list[str], is_better: Callable[[str], bool]) -> list[str]:
    return (len(paths) > 1 and list(filter(is_better, paths))) or paths


def _agree(name: str, other: str) -> bool:
    """Whether two paths name the same folders, as far as both go."""
    if name == other:
        return True
    if _UPLOADED.search(name) and _UPLOADED.search(other):  # Two uploads of one name are two photos.
        return basename(name) == basename(other)
    ours, theirs = (reversed(key_of(path).split("/")[:-1]) for path in (name, other))
    return all(one == another for one, another in zip(ours, theirs, strict=False))
