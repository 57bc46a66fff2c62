"""Pair each prediction with its image's references, however the two files spell the image's name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from paracap.core.errors import ParacapError, first_few
from paracap.evaluation.score_reading import Entry, TextSet

_PHOTO_SUFFIX = re.compile(r"\.(?:avif|bmp|gif|hei[cf]|jfif|jpe?g|png|tiff?|webp)$", re.IGNORECASE)
_PADDED_NUMBER = re.compile(r"(?:COCO_[a-z]+\d{4}_)?0*(\d+)")


@dataclass(frozen=True)
class Aligned:
    """Lists that go together by position, in the references' order."""

    images: list[str]
    references: list[list[str]]
    systems: list[list[str]]
    warnings: list[str]


def align(systems: Sequence[TextSet], references: TextSet, split: str | None, common: bool) -> Aligned:
    """Every system must cover exactly the references' images, unless `common` keeps just those that all have."""
    texts_of = _references_by_image(references, split)
    index = _ImageIndex(references.entries)
    warnings = [
        f"{texts.name}: {_count(texts.set_aside, 'row')} set aside: {first_few(texts.set_aside, 3, '; ')}."
        for texts in (*systems, references)
        if texts.set_aside
    ]
    predictions = []
    for system in systems:
        found, strangers = _predictions_by_image(system, index)
        extra = strangers + [image for image in found if image not in texts_of]
        missing = [image for image in texts_of if image not in found]
        if missing or extra:
            mismatch = _describe_mismatch(system, missing, extra)
            if not common:
                raise ParacapError(mismatch, _hint(found, references, split))
            warnings.append(mismatch)
        predictions.append(found)

    images = [image for image in texts_of if all(image in found for found in predictions)]
    if not images:
        cause = " ".join(["No image is in every file.", *warnings])
        raise ParacapError(cause, "Check that these are the right references.")
    if any(len(system.entries) != len(images) for system in systems) or len(images) != len(texts_of):
        warnings.append(f"Scored only the {_count(images, 'image')} in common, of {len(texts_of):,} with references.")
    texts = [[found[image] for image in images] for found in predictions]
    return Aligned(images, [texts_of[image] for image in images], texts, warnings)


class _ImageIndex:
    """Finds the references' name for an image: 7, "7", "7.jpg" and "photos/0007.jpg" can all be the same one."""

    def __init__(self, references: Iterable[Entry]) -> None:
        self._whole: dict[str, set[str]] = defaultdict(set)
        self._shortened: dict[str, set[str]] = defaultdict(set)
        self._paths: dict[str, str] = {}
        self._namesakes: dict[str, _Namesakes] = {}
        for entry in references:
            self._paths[entry.image] = entry.file_name or entry.image
            for name in filter(None, (entry.image, entry.file_name)):
                whole, *shortened = _spellings(name)
                self._whole[whole].add(entry.image)
                for spelling in shortened:
                    self._shortened[spelling].add(entry.image)

    def find(self, entry: Entry) -> tuple[set[str], int]:
        """The images that fit best, and in how many folders their names agree with the entry's."""
        for name in filter(None, (entry.file_name, entry.image)):
            for spelling in _spellings(name):
                found = self._whole.get(spelling) or self._shortened.get(spelling)
                if not found:
                    continue
                if spelling not in self._namesakes:
                    self._namesakes[spelling] = _Namesakes({image: self._paths[image] for image in found})
                if images := self._namesakes[spelling].agreeing_with(name):
                    return images, spelling.count("/")
        return set(), 0


class _Namesakes:
    """Images that answer to one spelling, by their folders. A shop may have a main.jpg for every product."""

    def __init__(self, paths: dict[str, str]) -> None:
        self._exactly: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._at_least: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for image, path in paths.items():
            folders = _folders(path)
            self._exactly[folders].append(image)
            for depth in range(len(folders) + 1):
                self._at_least[folders[:depth]].append(image)

    def agreeing_with(self, name: str) -> set[str]:
        """One path may say more than the other, but val/1.jpg is not test/1.jpg."""
        folders = _folders(name)
        saying_less = (self._exactly.get(folders[:depth], ()) for depth in range(len(folders)))
        return set(self._at_least.get(folders, ())).union(*saying_less)


def _parts(name: str) -> list[str]:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./").split("/")


def _folders(name: str) -> tuple[str, ...]:
    """The innermost first."""
    return tuple(_parts(name)[-2::-1])


def _spellings(name: str) -> Iterator[str]:
    """The name, then ever looser forms of it: without its suffix, without each folder in turn, without padding."""
    parts = _parts(name)
    for start in range(len(parts)):
        path = "/".join(parts[start:])
        yield path
        yield (stem := _PHOTO_SUFFIX.sub("", path))
    if number := _PADDED_NUMBER.fullmatch(stem):
        yield number[1]


def _references_by_image(references: TextSet, split: str | None) -> dict[str, list[str]]:
    splits = sorted({entry.split for entry in references.entries if entry.split})
    if split is not None and split not in splits:
        hint = f"Choose from {', '.join(splits)}." if splits else "Use --common to score just the predicted images."
        raise ParacapError(f"{references.name} has no split called {split!r}.", hint)
    texts_of = defaultdict(list)
    for entry in references.entries:
        if split in (None, entry.split):
            texts_of[entry.image].append(entry.text)
    return dict(texts_of)


def _predictions_by_image(system: TextSet, index: _ImageIndex) -> tuple[dict[str, str], list[str]]:
    """Each known image's prediction, and the names that fit no image."""
    claims: dict[str, list[tuple[int, Entry]]] = defaultdict(list)
    strangers = []
    for entry in system.entries:
        images, shared_folders = index.find(entry)
        if len(images) > 1:
            raise ParacapError(
                f"{entry.image} in {system.name} could be any of {first_few(sorted(images))}.",
                "Name each image as the references do.",
            )
        if images:
            claims[next(iter(images))].append((shared_folders, entry))
        else:
            strangers.append(entry.image)

    found, repeated = {}, []
    for image, claimants in claims.items():
        # Beside cats/1.jpg, dogs/1.jpg is another photo and not a second prediction.
        most = max(shared_folders for shared_folders, _ in claimants)
        closest = [entry for shared_folders, entry in claimants if shared_folders == most]
        strangers += [entry.image for shared_folders, entry in claimants if shared_folders < most]
        found[image] = closest[0].text
        if len(closest) > 1:
            repeated.append(image)
    if repeated:
        raise ParacapError(
            f"{system.name} has repeated predictions for {_count(repeated, 'image')}: {first_few(repeated)}.",
            "Keep one for each image. If this file holds the references, give the predictions first.",
        )
    return found, strangers


def _describe_mismatch(system: TextSet, missing: list[str], extra: list[str]) -> str:
    faults = []
    if missing:
        faults.append(f"is missing {_count(missing, 'image')} of the references ({first_few(missing)})")
    if extra:
        faults.append(f"has {_count(extra, 'extra image')} ({first_few(extra)})")
    return f"{system.name} {' and '.join(faults)}."


def _hint(predicted: dict[str, str], references: TextSet, split: str | None) -> str:
    splits = {entry.split for entry in references.entries if entry.image in predicted}
    hint = "--common to score only the images that both sides have."
    if len(splits) == 1 and (only := splits.pop()) not in (None, split):
        return f"Use --split {only}, where all its images are, or {hint}"
    return f"Give one prediction for each image, or use {hint}"


def _count(items: Sequence[object], noun: str) -> str:
    return f"{len(items):,} {noun}{'' if len(items) == 1 else 's'}"
