"""A loaded bundle."""

import os
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import cast

from PIL import Image

from paracap.decoding.search import search
from paracap.images import ImageSource, UnreadablePhotoError
from paracap.runtime.decoder import Decoder
from paracap.runtime.encoder import Encoder, Pixels, Regions
from paracap.runtime.manifest import ENCODER_GRAPH, VOCABULARY, bundle_digest, read_manifest, verify_files
from paracap.settings.schema import DecodeSettings
from paracap.text.vocabulary import Vocabulary

BATCH_SIZE = 32


class Captioner:
    """Writes paragraphs about photos. `caption` and `name` are public; the rest is for paracap's own use."""

    def __init__(self, bundle: str | os.PathLike[str], name: str | None = None) -> None:
        bundle = Path(bundle).absolute()
        self.manifest = read_manifest(bundle)
        verify_files(bundle, self.manifest)
        self.name = name or f"bundle/{bundle_digest(bundle)[:12]}"
        self.encoder = Encoder(bundle / ENCODER_GRAPH, self.manifest.encoder)
        self.decoder = Decoder(bundle)
        self.vocabulary = Vocabulary.load(bundle / VOCABULARY)

    def caption(self, images: ImageSource | Iterable[ImageSource]) -> list[str]:
        """A paragraph for each photo, in order. A photo is a path, a file's bytes or a Pillow image."""
        one = isinstance(images, str | os.PathLike | bytes | Image.Image)
        paragraphs = []
        for outcome in self.caption_each(cast(Iterable[ImageSource], [images] if one else images)):
            if isinstance(outcome, UnreadablePhotoError):
                raise outcome
            paragraphs.append(outcome)
        return paragraphs

    def caption_each(self, images: Iterable[ImageSource]) -> Iterator[str | UnreadablePhotoError]:
        """For each photo in turn, its paragraph or the reason that it has none."""
        remaining = iter(images)
        while batch := [self._read(image) for image in islice(remaining, BATCH_SIZE)]:
            readable = [pixels for pixels in batch if not isinstance(pixels, UnreadablePhotoError)]
            paragraphs = iter(self.describe(self.encoder.encode(readable)) if readable else ())
            yield from (item if isinstance(item, UnreadablePhotoError) else next(paragraphs) for item in batch)

    def describe(self, regions: Regions, decode: DecodeSettings | None = None) -> list[str]:
        """A paragraph for each encoded photo, under the bundle's own decoding settings unless given others."""
        found = search(self.decoder.begin(regions), len(regions.mask), decode or self.manifest.decode)
        return [self.vocabulary.decode(candidates[0].tokens) for candidates in found]

    def _read(self, image: ImageSource) -> Pixels | UnreadablePhotoError:
        try:
            return self.encoder.read(image)
        except UnreadablePhotoError as error:
            return error
