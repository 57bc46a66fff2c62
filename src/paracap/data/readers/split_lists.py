"""Splits that the data gives outside a column: in lists of photos, or in the names of its files and folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import basename, dirname

from paracap.core.items import Split
from paracap.data.locating import Locator
from paracap.data.names import joins_train_and_val, split_in_name
from paracap.data.photo_index import PhotoIndex
from paracap.data.readers.delimited import read_text
from paracap.data.records import Record


@dataclass(frozen=True)
class SplitList:
    name: str
    split: Split
    photos: list[str]


def read(file: str, name: str, index: PhotoIndex, encoding: str | None) -> SplitList | None:
    """A file such as Flickr_8k.trainImages.txt or val.txt, with a photo on each line. None if it is something else."""
    if not index.paths or (split := split_in_name(basename(file))) is None:
        return None
    if joins_train_and_val(basename(file)):  # It usually stands beside a list of each, which it would contradict.
        return None
    lines = [line.strip().replace("\\", "/") for line in read_text(Path(file), encoding).splitlines() if line.strip()]
    locator = Locator(index, dirname(file), lines)
    photos = [photo for line in lines for photo in locator.found(line, split)]
    return SplitList(name, split, photos) if photos else None


def apply(records: Sequence[Record], lists: Sequence[SplitList]) -> Iterator[Record]:
    listed: dict[str, SplitList] = {}
    contradictions = {}
    for split_list in lists:
        for photo in split_list.photos:
            if (first := listed.setdefault(photo, split_list)).split != split_list.split:
                contradictions[photo] = f"is listed in both {first.name} and {split_list.name}"
    for record in records:
        if record.split is not None or record.image not in listed:
            yield record
        else:
            yield replace(record, split=listed[record.image].split, problem=contradictions.get(record.image))


def apply_names(records: Sequence[Record], named: Sequence[Split | None]) -> list[Record]:
    """Give records the split that a name of theirs stands for, if the names tell at least two splits apart.

    One name alone is no division of the data: test.csv may be a trial, and train/ may hold photos of trains.
    """
    if len(set(named) - {None}) < 2:
        return list(records)
    return [
        replace(record, split=split) if split and not record.split else record
        for record, split in zip(records, named, strict=True)
    ]
