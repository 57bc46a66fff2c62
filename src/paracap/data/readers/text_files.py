"""Text files that are no tables: a sidecar such as a.txt, which describes a.jpg, or a list of a split's photos."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from posixpath import basename, dirname, isabs, splitext
from statistics import median
from typing import NamedTuple

from paracap.core.errors import ParacapError
from paracap.core.items import Split
from paracap.data.locating import Locator
from paracap.data.markup import plain_text
from paracap.data.names import fold, joins_train_and_val, split_in_name, split_of_folder, stem
from paracap.data.photo_index import PhotoIndex, key_of, relative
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


def read_sidecar(file: Path, name: str, photos: list[str], encoding: str | None) -> list[Record]:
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


class SplitList(NamedTuple):
    name: str
    split: Split
    photos: set[str]


def read_split_list(file: str, name: str, index: PhotoIndex, encoding: str | None) -> SplitList | None:
    """A file such as Flickr_8k.trainImages.txt or val.txt, with a photo on each line. None if it is something else."""
    # trainval.txt usually stands beside a list of each, which it would contradict.
    if not index.paths or (split := split_in_name(basename(file))) is None or joins_train_and_val(basename(file)):
        return None
    lines = [line.strip().replace("\\", "/") for line in read_text(Path(file), encoding).splitlines() if line.strip()]
    photos = Locator(index, dirname(file), lines).photos_of(lines, split)
    return SplitList(name, split, photos) if photos else None


def assign_splits(records: Sequence[Record], lists: Sequence[SplitList], root: str) -> None:
    """A column outranks a list, a list a file's name, and that the photo's folder."""
    for record in records:
        if not record.split and (own := [it for it in lists if record.image in it.photos]):
            record.split = own[0].split
            if rivals := [it for it in own if it.split != record.split]:
                record.problem = f"is listed in both {own[0].name} and {rivals[-1].name}"
    folders = [dirname(relative(record.image, root)) for record in records]
    split_of = {folder: split_of_folder(folder + "/") for folder in set(folders) if not isabs(folder)}
    for named in ([record.file_split for record in records], list(map(split_of.get, folders))):
        # One name alone does not split the data: test.csv may be a trial, and train/ may hold photos of trains.
        if len(set(named) - {None}) > 1:
            for record, split in zip(records, named, strict=True):
                record.split = record.split or split
