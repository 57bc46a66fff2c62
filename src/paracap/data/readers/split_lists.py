"""Splits that the data gives outside a column: in lists of photos, or in the names of its files and folders."""

from collections.abc import Sequence
from pathlib import Path
from posixpath import basename, dirname, isabs
from typing import NamedTuple

from paracap.core.items import Split
from paracap.data.locating import Locator
from paracap.data.names import joins_train_and_val, split_in_name, split_of_folder
from paracap.data.photo_index import PhotoIndex, relative
from paracap.data.readers.formats import read_text
from paracap.data.records import Record


class SplitList(NamedTuple):
    name: str
    split: Split
    photos: set[str]


def read(file: str, name: str, index: PhotoIndex, encoding: str | None) -> SplitList | None:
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
