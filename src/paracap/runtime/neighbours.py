"""Find the training texts that suit a photo."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from paracap.decoding.backend import Floats, Ids
from paracap.decoding.consensus import Consensus, Usage
from paracap.decoding.sentences import Marks
from paracap.files import replacing
from paracap.runtime.encoder import Regions
from paracap.text.vocabulary import START


class Matcher(NamedTuple):
    """A space in which a photo lies near the texts that could describe it. D is the encoder's width, K the space's."""

    centre: Floats  # [D]
    projection: Floats  # [D, K]
    text_vectors: Floats  # [texts, K]

    def photo_vectors(self, regions: Regions) -> Floats:
        """[photos, K]. One at a time, since a matrix product's rounding depends on its other rows."""
        return unit(np.stack([(photo - self.centre) @ self.projection for photo in pooled(regions)]))


class Neighbours:
    """The training texts that a bundle holds, as token ids."""

    def __init__(self, file: Path, marks: Marks) -> None:
        with np.load(file, allow_pickle=False) as arrays:
            self.matcher = Matcher(*(arrays[name].astype(np.float32) for name in Matcher._fields))
            tokens = arrays["tokens"].astype(np.int64)
        self.marks = marks
        self.usage = Usage.of(tokens, marks)
        self.texts = np.split(tokens, np.flatnonzero(tokens == START)[1:])
        # More texts hold more that are really alike: 18 of 1,300, and 60 of 15,000.
        self.count = math.ceil(math.sqrt(len(self.texts)) / 2)

    def nearest(self, regions: Regions) -> list[Ids]:
        """For each photo, the numbers of its neighbours."""
        likeness = (self.matcher.text_vectors @ photo for photo in self.matcher.photo_vectors(regions))
        return [np.argsort(-it, kind="stable")[: self.count] for it in likeness]

    def consensus(self, regions: Regions, weight: float) -> Consensus:
        texts = [[self.texts[number] for number in numbers] for numbers in self.nearest(regions)]
        return Consensus(texts, self.usage, self.marks, weight)


def write_neighbours(file: Path, matcher: Matcher, texts: list[list[int]]) -> None:
    tokens = np.array([token for text in texts for token in (START, *text)], np.int32)
    centre, projection, vectors = matcher
    with replacing(file) as draft, draft.open("wb") as stream:
        np.savez(stream, centre=centre, projection=projection, text_vectors=vectors.astype(np.float16), tokens=tokens)


def pooled(regions: Regions) -> Floats:
    """[photos, D]: the mean of each photo's regions."""
    pairs = zip(regions.vectors, regions.mask, strict=True)
    return np.stack([vectors[mask].mean(axis=0, dtype=np.float32) for vectors, mask in pairs])


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)
