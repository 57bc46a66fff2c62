"""A text file for each photo, named after it: a.txt or a.jpg.txt."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from posixpath import basename, dirname, splitext
from statistics import median

from paracap.core.errors import ParacapError
from paracap.data.markup import plain_text
from paracap.data.names import fold, stem
from paracap.data.photo_index import PhotoIndex, key_of
from paracap.data.readers.formats import read_text
from paracap.data.records import Record

SUFFIXES = (".txt", ".caption")

_SENTENCE_END = re.compile(r"\w[.!?。](?:\s|\Z)")


def photos_of(file: str, index: PhotoIndex) -> list[str]:
    """The photos beside a file that have its name; or, if its folder has no photos at all, those in a folder near."""
    name, folder = splitext(basename(file))[0], dirname(file)
    scope = index.scope(folder)
    if scope.folder == folder:
        near = [path for path in scope.by_stem.match(key_of(name)) if dirname(path) == folder]
    else:
        near = scope.by_stem.match(key_of(f"{basename(folder)}/{name}"), loosely=True)
    return [path for path in near if fold(name) in (fold(basename(path)), fold(stem(basename(path))))]


def read(file: Path, name: str, photos: list[str], encoding: str | None) -> list[Record]:
    """The whole file is one text."""
    if len(set(map(dirname, photos))) > 1:
        raise ParacapError("Photos in several folders have its name.", "Put it beside the one that it describes.")
    text = plain_text(read_text(file, encoding))
    return [Record(photo, text, name, group=name if len(photos) > 1 else None) for photo in photos]


def tag_lists(records: Iterable[Record]) -> set[str]:
    """The files that a tagger wrote, where photos have descriptions too. Tags that are all there is are the texts."""
    by_photo = defaultdict(list)
    for record in records:
        if record.text:
            by_photo[record.image].append(record)
    pairs = [own for own in by_photo.values() if len(own) > 1 and not all(_is_tags(it.text) for it in own)]
    votes: Counter[tuple[str, str]] = Counter()
    for record in (record for own in pairs for record in own):
        votes[_kind(record)] += 1 if _is_tags(record.text) else -1
    return {
        record.origin
        for own in by_photo.values()
        for record in own
        # A single tag shows no list, and a short description may have commas. The files around them tell.
        if votes[_kind(record)] > 0 and not _SENTENCE_END.search(record.text)
        if _is_tags(record.text) or len(record.text.split()) < 3
    }


def _is_tags(text: str) -> bool:
    parts = [part for part in re.split(r"[,\n]", text) if part.strip()]
    is_list = len(parts) > 1 and median(len(part.split()) for part in parts) <= 2
    return (is_list or re.search(r"[a-z]_[a-z]", text) is not None) and not _SENTENCE_END.search(text)


def _kind(record: Record) -> tuple[str, str]:
    return dirname(record.origin), splitext(record.origin)[1].lower()
