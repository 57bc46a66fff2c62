"""Pair each prediction with its image's references, however the two files spell the image's name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from posixpath import basename, dirname, join
from typing import NamedTuple

from paracap.core.errors import ParacapError, first_few
from paracap.data.names import uploaded_name, url_path
from paracap.data.photo_index import PathIndex, key_of, prefer
from paracap.data.records import Record
from paracap.evaluation.score_reading import TextSet

_COCO_PREFIX = re.compile(r"COCO_[a-z]+\d{4}_(?=\d)")


class Aligned(NamedTuple):
    """Lists that go together by position, in the references' order."""

    images: list[str]
    references: list[list[str]]
    systems: list[list[str]]
    warnings: list[str]


def align(systems: Sequence[TextSet], references: TextSet, split: str | None, common: bool) -> Aligned:
    """Every system must cover exactly the references' images, unless `common` keeps just those that all have."""
    splits = sorted({record.split for record in references.records if record.split})
    if split is not None and split not in splits:
        hint = f"Choose from {', '.join(splits)}." if splits else "Use --common to score just the predicted images."
        raise ParacapError(f"{references.name} has no split called {split!r}.", hint)
    texts_of = defaultdict(list)
    for record in references.records:
        if split in (None, record.split):
            texts_of[record.image].append(record.text)

    warnings = [warning for texts in (*systems, references) for warning in texts.warnings]
    predictions = [
        _by_order(system, list(texts_of), references) if system.in_order else _by_reference_name(system, references)
        for system in systems
    ]
    if not references.in_order:
        pairing = f"names no images, so its texts are paired in order, the first with {next(iter(texts_of))}."
        warnings += [f"{system.name} {pairing}" for system in systems if system.in_order]
    for system, found in zip(systems, predictions, strict=True):
        missing, extra = [it for it in texts_of if it not in found], [it for it in found if it not in texts_of]
        problems = [f"is missing {_count(missing, 'image')} of the references ({first_few(missing)})"] * bool(missing)
        problems += [f"has {_count(extra, 'extra image')} ({first_few(extra)})"] * bool(extra)
        warnings += [f"{system.name} {' and '.join(problems)}."] if problems else []
        if problems and not common:
            raise ParacapError(" ".join(reversed(warnings)), _hint(found, references, split))

    images = [image for image in texts_of if all(image in found for found in predictions)]
    if not images:
        raise ParacapError(" ".join(["No image is in every file.", *warnings]), "Check that these are the references.")
    if len(texts_of) != len(images) or any(len(found) != len(images) for found in predictions):
        warnings.append(f"Scored only the {_count(images, 'image')} in common, of {len(texts_of):,} with references.")
    texts = [[found[image] for image in images] for found in predictions]
    return Aligned(images, [texts_of[image] for image in images], texts, warnings)


def file_names(images: Sequence[str], references: TextSet) -> dict[str, str]:
    """COCO names an image by its id, and by its file too."""
    known = {record.image: _file_name(record) for record in references.records}
    return {image: known[image] for image in images}


def match_names(files: Mapping[str, str], candidates: Iterable[str], where: str) -> dict[str, str]:
    """For each image, the one of `candidates` that is its file."""
    index, found = PathIndex((_key(name), name) for name in candidates), {}
    for image, file in files.items():
        names = next(filter(None, (index.match(_key(name)) for name in (*_spellings(file), image))), [])
        if len(names := [name for name in names if basename(name) == basename(file)] or names) > 1:
            raise ParacapError(f"In {where}, {image} could be any of {first_few(names)}.", "Name it with its folder.")
        if names:
            found[image] = names[0]
    if missing := [image for image in files if image not in found]:
        raise ParacapError(f"{where} lacks {_count(missing, 'image')}: {first_few(missing)}.", "Add or leave out each.")
    return found


def _by_order(system: TextSet, images: list[str], references: TextSet) -> dict[str, str]:
    if len(system.records) != len(images):
        raise ParacapError(
            f"{system.name} names no images, and has {_count(system.records, 'text')} "
            f"for the {_count(images, 'image')} of {references.name}.",
            "Give one text for each, in their order, or a table with the columns image and prediction.",
        )
    return {image: record.text for image, record in zip(images, system.records, strict=True)}


def _by_reference_name(system: TextSet, references: TextSet) -> dict[str, str]:
    """Each prediction under the references' name for its image, or under its own if they have none."""
    if references.in_order:
        cause = f"{system.name} names its images, and {references.name} does not."
        raise ParacapError(cause, "Give the predictions first, or references with the columns image and caption.")
    path_of = {record.image: _file_name(record) for record in references.records}

    @cache  # Slow to build, and the names are usually the same.
    def index() -> PathIndex:
        # An id lies in its file's folder, so that dogs/7.jpg is not the image 7 whose file is cats/7.jpg.
        return PathIndex(
            (_key(name), image)
            for image, path in path_of.items()
            for name in {*_spellings(path), join(dirname(path), basename(image))}
        )

    def find(name: str) -> list[str]:
        images = [name] if name in path_of else sorted(set(index().match(_key(name))))
        images = prefer(images, lambda image: path_of[image] == name)
        return prefer(images, lambda image: basename(path_of[image]) == basename(name))

    texts = defaultdict(list)
    for record in system.records:
        if len(images := find(_file_name(record)) or find(record.image)) > 1:
            cause = f"{record.image} in {system.name} could be any of {first_few(images)}."
            raise ParacapError(cause, "Name each image as the references do.")
        texts[images[0] if images else record.image].append(record.text)
    if repeated := [image for image, own in texts.items() if len(own) > 1 and image in path_of]:
        raise ParacapError(
            f"{system.name} has repeated predictions for {_count(repeated, 'image')}: {first_few(repeated)}.",
            "Keep one for each image. If this file holds the references, give the predictions first.",
        )
    return {image: own[0] for image, own in texts.items()}


def _file_name(record: Record) -> str:
    return (record.fields or {}).get("file_name", record.image).replace("\\", "/")


def _spellings(file: str) -> list[str]:
    """A URL or an upload also stands for the file that it was saved as, or made from."""
    return list(filter(None, (file, url_path(file), uploaded_name(file))))


def _key(name: str) -> str:
    """The same for 7, 007.png and COCO_val2014_000000000007.jpg."""
    return key_of(_COCO_PREFIX.sub("", name))


def _hint(predicted: dict[str, str], references: TextSet, split: str | None) -> str:
    splits = {record.split for record in references.records if record.image in predicted}
    hint = "--common to score only the images that both sides have."
    if len(splits) == 1 and (only := splits.pop()) not in (None, split):
        return f"Use --split {only}, where all its images are, or {hint}"
    return f"Give one prediction for each image, or use {hint}"


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}"
