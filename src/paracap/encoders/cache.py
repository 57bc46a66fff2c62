"""Encoder outputs kept by content, so that a photo is encoded once for each encoder."""

import hashlib
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from paracap.core.errors import ParacapError
from paracap.core.files import replacing
from paracap.core.items import Item
from paracap.encoders.store import open_store
from paracap.inference.captioner import SEARCH_BATCH
from paracap.inference.encoder import ENCODE_BATCH, AnyEncoder, Pixels, Regions
from paracap.inference.streams import batched, read_ahead


class FeatureCache:
    def __init__(self, folder: Path, photo_folder: Path) -> None:
        self.folder = folder
        self.photo_folder = photo_folder
        self.newly_encoded = 0

    def batches(self, encoder: AnyEncoder, photos: Sequence[Item]) -> Iterator[Regions]:
        """The photos' regions, in order, in the batches that captioning searches."""
        return map(Regions.join, batched(self._each(encoder, photos), SEARCH_BATCH))

    def restore_imported(self, encoder: AnyEncoder, photos: Sequence[Item], store: Path) -> None:
        """Imported features cannot be made again, so those that are scored are copied from the store of `photos`."""
        if encoder.info.kind != "absent":
            return
        stored = open_store(store)
        for row, item in enumerate(photos):
            file = _file(self._folder(encoder), item)
            if item.split != "train" and _read(file) is None:
                _write(file, stored.take([row]))

    def _folder(self, encoder: AnyEncoder) -> Path:
        return self.folder / encoder.info.digest[:16]

    def _each(self, encoder: AnyEncoder, photos: Sequence[Item]) -> Iterator[Regions]:
        folder = self._folder(encoder)
        # Listed first, so that new photos are read ahead and fill the encoder's batches however scattered they are.
        new: dict[str, Item] = {}
        for item in photos:
            if not _file(folder, item).exists():
                new.setdefault(item.photo.digest, item)
        with closing(self._encode(encoder, list(new.values()), folder)) as encoded:
            for item in photos:
                regions = next(encoded) if new.pop(item.photo.digest, None) else _read(_file(folder, item))
                yield from self._encode(encoder, [item], folder) if regions is None else [regions]

    def _encode(self, encoder: AnyEncoder, photos: Sequence[Item], folder: Path) -> Generator[Regions, None, None]:
        with closing(read_ahead(partial(self._pixels, encoder), photos)) as pixels:
            for batch, read in zip(batched(photos, ENCODE_BATCH), batched(pixels, ENCODE_BATCH), strict=True):
                encoded = encoder.encode(read).split()
                for photo, regions in zip(batch, encoded, strict=True):
                    _write(_file(folder, photo), regions)
                self.newly_encoded += len(batch)
                yield from encoded

    def _pixels(self, encoder: AnyEncoder, item: Item) -> Pixels:
        if encoder.info.kind == "absent":
            raise ParacapError(
                f"The features of {item.photo.image} from {encoder.info.name} are not cached, and cannot be made.",
                "Import the files that this model was trained on again, with `dvc repro --force features`.",
            )
        path = self.photo_folder / item.photo.image
        content = path.read_bytes() if path.is_file() else b""
        # Otherwise another photo's vectors would be kept under this one's name for good.
        if hashlib.sha256(content).hexdigest() != item.photo.digest:
            raise ParacapError(
                f"The photo {path} has changed or gone since the split.",
                "Read the data again with `dvc repro --force split`, and then run again.",
            )
        return encoder.read(content)


def _file(folder: Path, item: Item) -> Path:
    return folder / item.photo.digest[:2] / f"{item.photo.digest}.safetensors"


def _write(file: Path, regions: Regions) -> None:
    with replacing(file) as draft:
        draft.write_bytes(save(regions.named() | {"checksum": _checksum(regions)}))


def _read(file: Path) -> Regions | None:
    try:
        arrays = load(file.read_bytes())
        regions = Regions(*(arrays[name] for name in Regions._fields))
        return regions if np.array_equal(arrays["checksum"], _checksum(regions)) else None
    except (FileNotFoundError, SafetensorError, KeyError):
        return None


def _checksum(regions: Regions) -> np.ndarray:
    return np.array([zlib.crc32(array.tobytes()) for array in regions.named().values()], np.uint32)
