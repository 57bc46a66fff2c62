"""What a model of imported features has in place of an encoder: it reads the features that it is given."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from paracap.core.images import SUFFIXES, ImageSource
from paracap.inference.feature_files import (
    Entry,
    Row,
    UnreadableFeaturesError,
    list_entries,
    origin,
    read_features,
)
from paracap.inference.manifest import AbsentInfo
from paracap.inference.regions import Regions

HINT = "Give it TSV or npz files from the extractor that made those, or train with a features.encoder that ships."


class AbsentEncoder:
    def __init__(self, folder: Path, info: AbsentInfo) -> None:
        self.folder = folder
        self.info = info

    def entries(self, sources: Iterable[ImageSource | Row]) -> Iterator[ImageSource | Row]:
        """The sources, with a TSV's rows in its place."""
        for source in sources:
            yield from list_entries(Path(source)) if isinstance(source, str | os.PathLike) else [source]

    def read(self, source: ImageSource | Row) -> Regions:
        entry = self._entry(source)
        (vectors, boxes), info = read_features(entry), self.info
        if vectors.shape[1] != info.width:
            raise UnreadableFeaturesError(
                f"The features in {origin(entry)} are {vectors.shape[1]} wide, and {info.name}'s are {info.width}.",
                "Take every photo's features from the same extractor.",
            )
        if boxes is None and info.has_boxes:
            raise UnreadableFeaturesError(
                f"The features in {origin(entry)} have no boxes, and {info.name}'s have.",
                "Save the boxes too, with image_w and image_h.",
            )
        if boxes is None or not info.has_boxes:
            boxes = np.tile([0, 0, 1, 1], (len(vectors), 1))
        return Regions.of_one_photo(vectors, boxes, info.regions)

    def encode(self, photos: Sequence[Regions]) -> Regions:
        return Regions.join(photos)

    def refusal(self, photo: str) -> UnreadableFeaturesError:
        return UnreadableFeaturesError(
            f"This model cannot take {photo}: it was trained on features imported from {self.info.name}, "
            "and its bundle has no encoder to make them.",
            HINT,
        )

    def _entry(self, source: ImageSource | Row) -> Entry:
        if isinstance(source, Row) or (isinstance(source, bytes) and source.startswith(b"PK")):
            return source
        if not isinstance(source, str | os.PathLike):
            raise self.refusal("a photo")
        if Path(source).suffix.lower() in SUFFIXES:
            raise self.refusal(f"the photo {os.fspath(source)}")
        return Path(source)
