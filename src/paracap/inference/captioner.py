"""Load a bundle, and caption photos with it."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from paracap.core.errors import ParacapError
from paracap.core.images import ImageSource, UnreadablePhotoError
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.checker import Checker
from paracap.inference.consensus import Neighbours, Phrases, PhraseTable
from paracap.inference.detectron2 import Detectron2Encoder
from paracap.inference.encoder import ENCODE_BATCH, Arrays, Encoder, OnnxEncoder, Regions
from paracap.inference.filters import LogitFilter, Punctuation, all_filters
from paracap.inference.imported import ImportedEncoder
from paracap.inference.manifest import (
    NEIGHBOURS,
    PHRASES,
    VOCABULARY,
    EncoderInfo,
    bundle_digest,
    read_encoder_info,
    read_manifest,
    verifying_files,
)
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.inference.sessions import Device
from paracap.inference.streams import batched, read_ahead
from paracap.text.tokenizer import load_tokenizer

SEARCH_BATCH = 32
ENCODERS: dict[str, type[Encoder]] = {"onnx": OnnxEncoder, "external": Detectron2Encoder, "absent": ImportedEncoder}


class Encoded(NamedTuple):
    """One photo, as batches of one."""

    regions: Regions
    for_checker: Arrays  # Empty if the bundle has no checker.


class Description(NamedTuple):
    paragraph: str
    sentences: list[tuple[str, float]] | None = None  # Each with its support, if a checker chose them.

    def as_json(self) -> dict[str, Any]:
        rated = [{"text": text, "support": round(support, 4)} for text, support in self.sentences or ()]
        return {"paragraph": self.paragraph} | ({} if self.sentences is None else {"sentences": rated})


def open_encoder(folder: Path, device: Device = "auto", info: EncoderInfo | None = None) -> Encoder:
    """A bundle's encoder, given its manifest's `info`. Otherwise one that the features stage wrote."""
    info = info or read_encoder_info(folder)
    return ENCODERS[info.kind](folder, info, device)


class Captioner:
    """Writes paragraphs about photos. `caption` and `name` are public; the rest is for paracap's own use."""

    def __init__(self, bundle: str | os.PathLike[str], name: str | None = None, device: Device = "auto") -> None:
        bundle = Path(bundle).absolute()
        self.manifest = read_manifest(bundle)
        self.name = name or f"bundle/{bundle_digest(bundle)[:12]}"
        with verifying_files(bundle, self.manifest):
            self.encoder = open_encoder(bundle, device, self.manifest.encoder)
            # The decoder follows the encoder, so that one provider is true of the whole bundle.
            self.decoder = Decoder(bundle, self.encoder.open())
            self.checker = Checker(bundle, self.decoder.step.device).open() if self.manifest.decode.checker else None
            self.vocabulary = load_tokenizer(bundle / VOCABULARY)
            self.punctuation = Punctuation.of(self.vocabulary)
            self.phrases: Phrases | Neighbours | None = None
            if PHRASES in self.manifest.files:
                self.phrases = Phrases(PhraseTable.load(bundle / PHRASES), self.punctuation)
            elif NEIGHBOURS in self.manifest.files:
                self.phrases = Neighbours(bundle / NEIGHBOURS, self.punctuation)
        self.provider = self.decoder.provider
        # The checked search gains nothing from a batch, so no paragraph of it waits for the others.
        self.search_batch = 1 if self.checker else SEARCH_BATCH

    def caption(self, images: ImageSource | Iterable[ImageSource], length: int | None = None) -> list[str]:
        """A paragraph for each photo, in order. A photo is a path, a file's bytes or a Pillow image.

        `length` is the number of words to aim at, in place of the bundle's own choice.
        A model of imported features takes npz files or their bytes instead, and TSV files, with a paragraph a row.
        """
        sources = [images] if isinstance(images, str | os.PathLike | bytes | Image.Image) else images
        paragraphs = []
        with closing(self.caption_each(sources, length)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, UnreadablePhotoError):
                    raise outcome
                paragraphs.append(outcome.paragraph)
        return paragraphs

    def caption_each(
        self, images: Iterable[Any], length: int | None = None
    ) -> Generator[Description | UnreadablePhotoError, None, None]:
        """For each photo in turn, its paragraph or the reason that it has none."""
        decode = self.decoding(length)
        with closing(read_ahead(lambda read: read(), map(self._reader, self.encoder.entries(images)))) as pixels:
            photos = _in_batches(self.encode, pixels, ENCODE_BATCH)
            yield from _in_batches(lambda batch: self.write(batch, decode), photos, self.search_batch)

    def read(self, source: Any) -> tuple[Any, Any]:
        """One photo, as the encoder and the checker take it. Threads may call this together."""
        return self.encoder.read(source), self.checker.read(source) if self.checker else None

    def encode(self, photos: Sequence[tuple[Any, Any]]) -> list[Encoded]:
        regions = self.encoder.encode([for_encoder for for_encoder, _ in photos]).split()
        for_checker = [self.checker.encode([pixels]) if self.checker else {} for _, pixels in photos]
        return list(map(Encoded, regions, for_checker))

    def write(self, photos: Sequence[Encoded], decode: DecodeSettings) -> list[Description]:
        if self.checker and decode.checker:
            return [self._write_checked(photo, decode, self.checker) for photo in photos]
        return list(map(Description, self.describe(Regions.join([photo.regions for photo in photos]), decode)))

    def describe(self, regions: Regions, decode: DecodeSettings | None = None) -> list[str]:
        """The paragraphs of greedy or beam search, with no checker. By default, under the bundle's own settings."""
        decode = decode or self.manifest.decode
        filters = self._filters(regions, decode)
        found = search(self.decoder.begin(regions.named()), len(regions.mask), decode, self.vocabulary.special, filters)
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
        # Punctuation marks are tokens too, and the last sentence needs room to end.
        room = max(decode.max_tokens, 2 * int(length))
        return decode.model_copy(update={"length": int(length), "min_tokens": 0, "max_tokens": room})

    def _filters(self, regions: Regions, decode: DecodeSettings) -> list[LogitFilter]:
        filters = all_filters(self.punctuation, decode)
        if self.phrases and decode.consensus:
            filters.insert(0, self.phrases.consensus(regions, decode.consensus))
        return filters

    def _write_checked(self, photo: Encoded, decode: DecodeSettings, checker: Checker) -> Description:
        # Their patterns take 40 ms to compile, which a bundle with no checker need not wait for.
        from paracap.inference.candidates import Candidates
        from paracap.inference.checked_search import CheckedSearch
        from paracap.text.sentences import split_sentences

        known: dict[str, float] = {}

        def support(sentences: Sequence[str]) -> list[float]:
            new = [it for it in sentences if it not in known]
            known.update(zip(new, checker.support(photo.for_checker, new).tolist(), strict=True))
            return [known[it] for it in sentences]

        backend, filters = self.decoder.begin(photo.regions.named()), self._filters(photo.regions, decode)
        candidates = Candidates(backend, self.vocabulary, self.punctuation.is_word, filters, decode.max_tokens)
        paragraph = self.vocabulary.decode(CheckedSearch(candidates, support, decode.min_support).run())
        sentences = split_sentences(paragraph)
        return Description(paragraph, list(zip(sentences, support(sentences), strict=True)))

    def _reader(self, image: Any) -> Callable[[], Any]:
        def read() -> Any:
            try:
                return self.read(image)
            except UnreadablePhotoError as error:
                return error

        if not isinstance(image, Image.Image):
            return read
        # Read at once, since its owner may close it, or seek to another frame, on being asked for the next.
        outcome = read()
        return lambda: outcome


def _in_batches(function: Callable[[list[Any]], list[Any]], inputs: Iterable[Any], size: int) -> Iterator[Any]:
    """Apply `function` to a batch of inputs at a time, and let errors keep their places."""
    for batch in batched(inputs, size):
        good = [it for it in batch if not isinstance(it, UnreadablePhotoError)]
        results = iter(function(good) if good else ())
        yield from (it if isinstance(it, UnreadablePhotoError) else next(results) for it in batch)
