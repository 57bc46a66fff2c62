"""Load a bundle, and caption photos and items with it."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate, pairwise
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from paracap.core.errors import ParacapError
from paracap.core.images import ImageSource, UnreadablePhotoError
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.checker import Checker
from paracap.inference.consensus import Neighbours, Phrases, PhraseTable
from paracap.inference.cuda import has_driver
from paracap.inference.detectron2 import Detectron2Encoder
from paracap.inference.encoder import ENCODE_BATCH, Arrays, Encoder, OnnxEncoder, Regions
from paracap.inference.fact_filter import FactFilter
from paracap.inference.filters import LogitFilter, Punctuation, SuppressByItem, all_filters
from paracap.inference.imported import ImportedEncoder
from paracap.inference.inputs import LONGEST_FIELD, Encoded, ItemInput, own_name, policy_inputs, require_fields
from paracap.inference.manifest import (
    FACTS,
    NEIGHBOURS,
    PHRASES,
    PUNCTUATION,
    VOCABULARY,
    EncoderInfo,
    bundle_digest,
    read_encoder_info,
    read_manifest,
    verifying_files,
)
from paracap.inference.onnx_backend import Decoder, OnnxBackend
from paracap.inference.parts import FIELD_PADDING, search_in_parts
from paracap.inference.search import Candidate, search
from paracap.inference.sessions import Device
from paracap.inference.streams import batched, read_ahead
from paracap.text.facts import Facts, FactTable
from paracap.text.tokenizer import load_tokenizer

SEARCH_BATCH = 32
ENCODERS: dict[str, type[Encoder]] = {"onnx": OnnxEncoder, "external": Detectron2Encoder, "absent": ImportedEncoder}


class Read(NamedTuple):
    """One item, with its photos as the encoder and any checker take them."""

    for_encoder: list[Any]
    for_checker: list[Any]
    fields: dict[str, str]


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
    """Writes paragraphs about photos. `caption`, `fields` and `name` are public; the rest is for paracap's own use."""

    def __init__(self, bundle: str | os.PathLike[str], name: str | None = None, device: Device = "auto") -> None:
        bundle = Path(bundle).absolute()
        self.manifest = read_manifest(bundle)
        self.name = name or f"bundle/{bundle_digest(bundle)[:12]}"
        self.fields = self.manifest.fields
        with verifying_files(bundle, self.manifest), ThreadPoolExecutor(2) as pool:
            self.encoder = open_encoder(bundle, device, self.manifest.encoder)
            # ONNX Runtime opens a graph without Python's lock, which a large vocabulary needs for as long.
            encoder_device = pool.submit(self.encoder.open)
            graphs = pool.submit(self._open_graphs, bundle, encoder_device)
            self.vocabulary = load_tokenizer(bundle / VOCABULARY)
            if PUNCTUATION in self.manifest.files:
                self.punctuation = Punctuation.load(bundle / PUNCTUATION, self.vocabulary.special)
            else:
                self.punctuation = Punctuation.of(self.vocabulary)
            self.facts = FactTable.load(bundle / FACTS) if FACTS in self.manifest.files else None
            self.phrases: Phrases | Neighbours | None = None
            if PHRASES in self.manifest.files:
                self.phrases = Phrases(PhraseTable.load(bundle / PHRASES), self.punctuation)
            elif NEIGHBOURS in self.manifest.files:
                self.phrases = Neighbours(bundle / NEIGHBOURS, self.punctuation)
            encoder_device.result()
            self.decoder, self.checker = graphs.result()
        self.provider = self.decoder.provider
        # The checked search gains nothing from a batch, so no paragraph of it waits for the others.
        self.search_batch = 1 if self.checker else SEARCH_BATCH

    def caption(
        self, images: ImageSource | ItemInput | Iterable[ImageSource | ItemInput], length: int | None = None
    ) -> list[str]:
        """A paragraph for each photo or `ItemInput`, in order. A photo is a path, a file's bytes or a Pillow image.

        `length` is the number of words to aim at, in place of the bundle's own choice.
        A model of imported features takes npz files or their bytes instead, and TSV files, with a paragraph a row.
        """
        paragraphs = []
        with closing(self.caption_each(_several(images), length)) as outcomes:
            for outcome in outcomes:
                if isinstance(outcome, UnreadablePhotoError):
                    raise outcome
                paragraphs.append(outcome.paragraph)
        return paragraphs

    def caption_each(
        self, images: Iterable[Any], length: int | None = None
    ) -> Generator[Description | UnreadablePhotoError, None, None]:
        """For each photo or item in turn, its paragraph or the reason that it has none."""
        decode = self.decoding(length)
        with closing(read_ahead(lambda read: read(), map(self._reader, self.encoder.entries(images)))) as pixels:
            photos = _in_batches(self.encode, pixels, ENCODE_BATCH)
            yield from _in_batches(lambda batch: self.write(batch, decode), photos, self.search_batch)

    def known(self, fields: Mapping[str, str]) -> dict[str, str]:
        """Of a row's columns, those that the model reads. What this returns passes `require_fields`."""
        named = ((own_name(name, self.fields), value) for name, value in fields.items())
        return {name: value[:LONGEST_FIELD] for name, value in named if name and value.strip()}

    def require_fields(self, fields: Mapping[str, str]) -> None:
        require_fields(fields, self.fields)

    def read(self, source: Any) -> Read:
        """One photo or `ItemInput`. Threads may call this together."""
        self.require_fields(fields := source.fields if isinstance(source, ItemInput) else {})
        if not (photos := _photos(source)[: self.manifest.photos]):
            raise ParacapError("An item has no photo.", "Give each item at least one.")
        for_encoder = [self.encoder.read(photo) for photo in photos]
        return Read(for_encoder, list(map(self.checker.read, photos)) if self.checker else [], self.known(fields))

    def encode(self, items: Sequence[Read]) -> list[Encoded]:
        regions = self.encoder.encode([photo for item in items for photo in item.for_encoder])
        rows = pairwise(accumulate((len(item.for_encoder) for item in items), initial=0))
        return [
            Encoded(regions.take(slice(*own)), self.checker.encode(it.for_checker) if self.checker else {}, it.fields)
            for it, own in zip(items, rows, strict=True)
        ]

    def write(self, items: Sequence[Encoded], decode: DecodeSettings) -> list[Description]:
        if self.checker and decode.checker:
            return [self._write_checked(item, decode) for item in items]
        return list(map(Description, self.describe(items, decode)))

    def describe(self, items: Sequence[Encoded], decode: DecodeSettings | None = None) -> list[str]:
        """The paragraphs of greedy or beam search, with no checker. By default, under the bundle's own settings."""
        return [text for text, _ in self.describe_scored(items, decode or self.manifest.decode)]

    def describe_scored(self, items: Sequence[Encoded], decode: DecodeSettings) -> list[tuple[str, float]]:
        """As `describe`, each with the mean log-probability of its tokens."""

        def best(decoder: Decoder, batch: Sequence[Encoded]) -> list[Candidate]:
            backend, filters = decoder.begin(self._inputs(batch)), self._filters(batch, decode)
            return [found[0] for found in search(backend, len(batch), decode, self.vocabulary.special, filters)]

        found = search_in_parts(self.decoder, items, self._inputs, best)
        return [self._scored(item, candidate, decode) for item, candidate in zip(items, found, strict=True)]

    def check(self, item: Encoded, paragraph: str) -> Description:
        """Any paragraph, with each sentence's support. It needs a checker."""
        return _with_support(paragraph, self._support(item))

    def begin(self, items: Sequence[Encoded]) -> OnnxBackend:
        return self.decoder.begin(self._inputs(items))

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

    def _open_graphs(self, bundle: Path, encoder_device: Future[Device]) -> tuple[Decoder, Checker | None]:
        # Where there may be a GPU the decoder follows the encoder, so that one provider is true of the whole bundle.
        decoder = Decoder(bundle, encoder_device.result() if has_driver() else self.encoder.device)
        return decoder, Checker(bundle, decoder.step.device).open() if self.manifest.decode.checker else None

    def _inputs(self, items: Sequence[Encoded]) -> Arrays:
        return policy_inputs(items, self.vocabulary, self.fields, FIELD_PADDING if self.decoder.has_cache else 1)

    def _filters(self, items: Sequence[Encoded], decode: DecodeSettings) -> list[LogitFilter]:
        filters = all_filters(self.punctuation, decode)
        if self.fields:
            filters.insert(0, SuppressByItem([self.vocabulary.for_item(item.fields) for item in items]))
        if self.phrases and decode.consensus:
            main_photos = Regions.join([item.regions.take(slice(1)) for item in items])
            filters.insert(0, self.phrases.consensus(main_photos, decode.consensus))
        if self.facts:
            filters.append(FactFilter(self.facts, self.vocabulary, [item.fields for item in items]))
        return filters

    def _scored(self, item: Encoded, found: Candidate, decode: DecodeSettings) -> tuple[str, float]:
        is_cut = decode.whole_sentences and not found.finished
        tokens = self.punctuation.whole_sentences(found.tokens) if is_cut else found.tokens
        return self._text(item, tokens), found.rank(length_penalty=1.0)

    def _text(self, item: Encoded, tokens: Sequence[int]) -> str:
        text = self.vocabulary.for_item(item.fields).decode(tokens)
        if not self.facts:
            return text
        from paracap.text.fact_repair import repair  # Slow to import, as in `_write_checked`.

        return repair(Facts(self.facts, item.fields), text)

    def _support(self, item: Encoded) -> Callable[[Sequence[str]], list[float]]:
        """Gives the probability that each sentence is true of the item, by its photos and fields."""
        from paracap.inference.fact_search import with_fields  # Slow to import, as in `_write_checked`.

        known: dict[str, float] = {}

        def by_photo(sentences: Sequence[str]) -> list[float]:
            assert self.checker
            new = [it for it in sentences if it not in known]
            known.update(zip(new, map(float, self.checker.support(item.for_checker, new)), strict=True))
            return [known[it] for it in sentences]

        return with_fields(by_photo, Facts(self.facts, item.fields)) if self.facts else by_photo

    def _write_checked(self, item: Encoded, decode: DecodeSettings) -> Description:
        # Their patterns take 40 ms to compile, which a bundle with no checker need not wait for.
        from paracap.inference.candidates import Candidates
        from paracap.inference.checked_search import CheckedSearch
        from paracap.inference.fact_search import for_search

        tokenizer, filters = self.vocabulary.for_item(item.fields), self._filters([item], decode)
        candidates = Candidates(self.begin([item]), tokenizer, self.punctuation.is_word, filters, decode.max_tokens)
        support = self._support(item)
        to_keep = for_search(support, Facts(self.facts, item.fields), decode.min_support) if self.facts else support
        return _with_support(self._text(item, CheckedSearch(candidates, to_keep, decode.min_support).run()), support)

    def _reader(self, image: Any) -> Callable[[], Any]:
        def read() -> Any:
            try:
                return self.read(image)
            except UnreadablePhotoError as error:
                return error

        if not any(isinstance(photo, Image.Image) for photo in _photos(image)):
            return read
        # Read at once, since its owner may close it, or seek to another frame, on being asked for the next.
        outcome = read()
        return lambda: outcome


def _with_support(paragraph: str, support: Callable[[Sequence[str]], list[float]]) -> Description:
    from paracap.text.sentences import split_sentences  # Slow to import, as in `_write_checked`.

    sentences = split_sentences(paragraph)
    return Description(paragraph, list(zip(sentences, support(sentences), strict=True)))


def _several(given: Any) -> Iterable[Any]:
    return [given] if isinstance(given, str | os.PathLike | bytes | Image.Image | ItemInput) else given


def _photos(source: Any) -> list[Any]:
    return list(_several(source.photos)) if isinstance(source, ItemInput) else [source]


def _in_batches(function: Callable[[list[Any]], list[Any]], inputs: Iterable[Any], size: int) -> Iterator[Any]:
    """Apply `function` to a batch of inputs at a time, and let errors keep their places."""
    for batch in batched(inputs, size):
        good = [it for it in batch if not isinstance(it, UnreadablePhotoError)]
        results = iter(function(good) if good else ())
        yield from (it if isinstance(it, UnreadablePhotoError) else next(results) for it in batch)
