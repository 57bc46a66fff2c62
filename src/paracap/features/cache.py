"""Encoder outputs kept by content, so that a photo is encoded once for each encoder."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from safetensors import SafetensorError
from safetensors.numpy import load, save

from paracap.data.dataset import Photo
from paracap.errors import ParacapError
from paracap.files import replacing
from paracap.runtime.captioner import BATCH_SIZE
from paracap.runtime.encoder import Encoder, Pixels, Regions


class FeatureCache:
    def __init__(self, folder: Path, photo_folder: Path) -> None:
        self.folder = folder
        self.photo_folder = photo_folder
        self.newly_encoded = 0

    def batches(self, encoder: Encoder, photos: Sequence[Photo]) -> Iterator[Regions]:
        """The photos' regions, in order, a batch at a time."""
        folder = self.folder / encoder.info.digest[:16]
        for start in range(0, len(photos), BATCH_SIZE):
            files = {
                photo: folder / photo.digest[:2] / f"{photo.digest}.safetensors"
                for photo in photos[start : start + BATCH_SIZE]
            }
            found = {photo: regions for photo, file in files.items() if (regions := _read(file)) is not None}
            if new := [photo for photo in files if photo not in found]:
                encoded = encoder.encode([self._pixels(encoder, photo) for photo in new])
                for row, photo in enumerate(new):
                    found[photo] = encoded.take([row])
                    with replacing(files[photo]) as draft:
                        draft.write_bytes(save(found[photo].named()))
                self.newly_encoded += len(new)
            yield Regions.join([found[photo] for photo in files])

    def _pixels(self, encoder: Encoder, photo: Photo) -> Pixels:
        path = self.photo_folder / photo.image
        content = path.read_bytes() if path.is_file() else b""
        # Otherwise another photo's vectors would be kept under this one's name for good.
        if hashlib.sha256(content).hexdigest() != photo.digest:
            raise ParacapError(f"The photo {path} has changed or gone since the split.", "Run the pipeline again.")
        return encoder.read(content)


def _read(file: Path) -> Regions | None:
    try:
        return Regions(**load(file.read_bytes()))
    except (FileNotFoundError, SafetensorError):
        return None
