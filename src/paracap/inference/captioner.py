"""A loaded bundle."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from numbers import Integral
from operator import call
from pathlib import Path
from typing import TypeVar, cast

from PIL import Image

from paracap.core.errors import ParacapError
from paracap.core.images import ImageSource, UnreadablePhotoError
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.consensus import Neighbours, Phrases, PhraseTable
from paracap.inference.encoder import ENCODE_BATCH, OnnxEncoder, Pixels, Regions, encoder_in
from paracap.inference.filters import Punctuation, sentence_filters
from paracap.inference.imported import ImportedEncoder, Row
from paracap.inference.manifest import NEIGHBOURS, PHRASES, VOCABULARY, bundle_digest, read_manifest, verifying_files
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.inference.sessions import Device
from paracap.inference.streams import batched, read_ahead
from paracap.text.tokenizer import load_tokenizer

Item = TypeVar("Item")
Result = TypeVar("Result")

SEARCH_BATCH = 32


class Captioner:
    """Writes paragraphs about photos. `caption` and `name` are public; the rest is for paracap's own use."""

    def __init__(self, bundle: str | os.PathLike[str], name: str | None = None, device: Device = "auto") -> None:
        bundle = Path(bundle).absolute()
        self.manifest = read_manifest(bundle)
        self.name = name or f"bundle/{bundle_digest(bundle)[:12]}"
        with verifying_files(bundle, self.manifest):
            self.encoder = encoder_in(bundle, self.manifest.encoder, device)
            # The decoder follows the encoder, so that one provider is true of the whole bundle.
            self.decoder = Decoder(
                bundle, self.encoder.session.device if isinstance(self.encoder, OnnxEncoder) else device
            )
            self.vocabulary = load_tokenizer(bundle / VOCABULARY)
            self.punctuation = Punctuation.of(self.vocabulary)
            self.phrases: Phrases | Neighbours | None = None
            if PHRASES in self.manifest.files:
                self.phrases = Phrases(PhraseTable.load(bundle / PHRASES), self.punctuation)
            elif NEIGHBOURS in self.manifest.files:
                self.phrases = Neighbours(bundle / NEIGHBOURS, self.punctuation)
        self.provider = self.decoder.provider

    def caption(self, images: ImageSource | Iterable[ImageSource], length: int | None = None) -> list[str]:
        """A paragraph for each photo, in order. A photo is a path, a file's bytes or a Pillow image.

        `length` is the number of words to aim at, in place of the bundle's own choice.
        A model of imported features takes npz files or their bytes instead, and TSV files, with a paragraph a row.
        """
        one = isinstance(images, str | os.PathLike | bytes | Image.Image)
        paragraphs = []
        with closing(self.caption_each(cast(Iterable[ImageSource], [images] if one else images), length)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, UnreadablePhotoError):
                    raise outcome
                paragraphs.append(outcome)
        return paragraphs

    def caption_each(
        self, images: Iterable[ImageSource | Row], length: int | None = None
    ) -> Generator[str | UnreadablePhotoError, None, None]:
        """For each photo in turn, its paragraph or the reason that it has none."""
        decode = self.decoding(length)
        if isinstance(self.encoder, ImportedEncoder):
            images = self.encoder.entries(images)
        with closing(read_ahead(call, map(self._reader, images))) as pixels:
            regions = _in_batches(lambda batch: self.encoder.encode(batch).split(), pixels, ENCODE_BATCH)
            yield from _in_batches(lambda batch: self.describe(Regions.join(batch), decode), regions, SEARCH_BATCH)

    def describe(self, regions: Regions, decode: DecodeSettings | None = None) -> list[str]:
        """A paragraph for each encoded photo, under the bundle's own decoding settings unless given others."""
        decode = decode or self.manifest.decode
        filters = sentence_filters(self.punctuation, decode)
        guide = self.phrases.consensus(regions, decode.consensus) if self.phrases and decode.consensus else None
        found = search(self.decoder.begin(regions), len(regions.mask), decode, filters, guide)
        trim = self.punctuation.whole_sentences if decode.whole_sentences else tuple
        return [self.vocabulary.decode(best.tokens if best.finished else trim(best.tokens)) for best, *_ in found]

    def decoding(self, length: int | None) -> DecodeSettings:
        """The settings that aim at `length` words. Raises if the bundle cannot write to that length."""
        decode = self.manifest.decode
        if length is None:
            return decode
        if isinstance(length, bool) or not isinstance(length, Integral) or not 1 <= length <= decode.max_tokens:
            raise ParacapError(
                f"This model cannot write to a length of {length!r:.40}.",
                f"Give a whole number of words from 1 to {decode.max_tokens}, which is its decode.max_tokens.",
            )
        # Punctuation are tokens too, and the last sentence needs room to end.
        room = max(decode.max_tokens, 2 * int(length))
        return decode.model_copy(update={"length": int(length), "min_tokens": 0, "max_tokens": room})

    def prepare_comparison(self, challenger: "Captioner") -> None:
        """Raises if this model cannot describe the photos that `challenger` can."""
        old, new = self.encoder.info, challenger.encoder.info
        if old.kind == "absent":
            if new.kind != "absent" or (old.name, old.width) != (new.name, new.width):
                raise ParacapError(f"It reads features imported from {old.name}.", "Promote a version by hand.")
            self.encoder = challenger.encoder  # Only the present import has the present photos.

    def _reader(self, image: ImageSource | Row) -> Callable[[], Pixels | Regions | UnreadablePhotoError]:
        if not isinstance(image, Image.Image):
            return partial(self._read, image)
        # Read at once, since its owner may close it, or seek to another frame, on being asked for the next.
        outcome = self._read(image)
        return lambda: outcome

    def _read(self, image: ImageSource | Row) -> Pixels | Regions | UnreadablePhotoError:
        try:
            return self.encoder.read(image)
        except UnreadablePhotoError as error:
            return error


def _in_batches(
    function: Callable[[list[Item]], list[Result]], items: Iterable[Item | UnreadablePhotoError], size: int
) -> Iterator[Result | UnreadablePhotoError]:
    """Apply `function` to a batch of items at a time, and let errors keep their places."""
    for batch in batched(items, size):
        good = [item for item in batch if not isinstance(item, UnreadablePhotoError)]
        results = iter(function(good) if good else ())
        yield from (item if isinstance(item, UnreadablePhotoError) else next(results) for item in batch)
