"""Pixels to vectors. The features stage and captioning run this same graph."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from paracap.core.images import ImageSource, read_pixels
from paracap.inference.external import Detectron2Encoder
from paracap.inference.imported import ImportedEncoder
from paracap.inference.manifest import ENCODER_GRAPH, EncoderInfo, OnnxInfo, Preprocessing, read_encoder_info
from paracap.inference.regions import Regions as Regions
from paracap.inference.sessions import Device, Session

Pixels = NDArray[np.uint8]

ENCODE_BATCH = 8


class AnyEncoder(Protocol):
    """An ONNX graph, detectron2, or the reader of imported features."""

    @property
    def folder(self) -> Path: ...

    @property
    def info(self) -> EncoderInfo: ...

    def read(self, image: Any, /) -> Any:
        """One photo, as `encode` takes it. Threads may call this together."""

    def encode(self, photos: Sequence[Any], /) -> Regions: ...

    def example(self) -> Regions: ...

    @property
    def provider(self) -> str: ...


class OnnxEncoder:
    def __init__(self, graph: Path, info: OnnxInfo, device: Device = "auto") -> None:
        self.graph = graph
        self.folder = graph.parent
        self.info = info
        self._device = device

    def read(self, image: ImageSource) -> Pixels:
        return read_pixels(image, self.info.preprocessing.size, self.info.srgb)

    def encode(self, photos: Sequence[Pixels]) -> Regions:
        batches = []
        for start in range(0, len(photos), ENCODE_BATCH):
            pixels = standardise(photos[start : start + ENCODE_BATCH], self.info.preprocessing)
            (vectors, boxes, mask), _ = self.session.run({"pixels": pixels}, fetch=Regions._fields)
            # Rounded here and not in the store, so that a policy reads the same numbers in training and in use.
            batches.append(Regions(vectors.astype(np.float16), boxes, mask))
        return Regions.join(batches)

    def example(self) -> Regions:
        return self.encode([self.read(Image.radial_gradient("L"))])

    @property
    def provider(self) -> str:
        return self.session.provider

    @cached_property
    def session(self) -> Session:
        return Session(self.graph, self._device)


def open_encoder(folder: Path, device: Device = "auto") -> AnyEncoder:
    """An encoder that was exported by itself, ahead of any bundle."""
    return encoder_in(folder, read_encoder_info(folder), device)


def encoder_in(folder: Path, info: EncoderInfo, device: Device = "auto") -> AnyEncoder:
    if info.kind == "absent":
        return ImportedEncoder(folder, info)
    if info.kind == "external":
        return Detectron2Encoder(folder, info, device)
    return OnnxEncoder(folder / ENCODER_GRAPH, info, device)


def standardise(photos: Sequence[Pixels], preprocessing: Preprocessing) -> NDArray[np.float32]:
    """[photos, 3, size, size], as an encoder's graph takes them."""
    mean, std = (np.array(it, np.float32)[:, None, None] for it in (preprocessing.mean, preprocessing.std))
    # Channels first and in place: on rows of three numbers, NumPy takes as long as a card does to encode the photo.
    pixels = np.stack(photos).transpose(0, 3, 1, 2).astype(np.float32, order="C")
    pixels /= 255
    pixels -= mean
    pixels /= std
    return pixels
