"""Checked paragraphs take seconds each, so tuning, evaluation and the gate share them through the feature cache."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from paracap import inference, text
from paracap.core.files import value_digest
from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings
from paracap.encoders.cache import FeatureCache, cached
from paracap.inference.captioner import Captioner
from paracap.inference.checker import Checker
from paracap.inference.encoder import Arrays
from paracap.inference.manifest import PHRASES, files_digest


def checked_paragraphs(
    bundle: Captioner, checker: Checker, items: Sequence[Item], features: FeatureCache, decode: DecodeSettings
) -> Iterator[str]:
    def write(batch: list[Item]) -> Arrays:
        (encoded,) = features.encoded(bundle, batch)
        photos = features.for_checker(checker, batch[0].photos[: bundle.manifest.photos])
        for_checker = {"vectors": np.concatenate([photo["vectors"] for photo in photos])}
        (written,) = bundle.write([replace(encoded, for_checker=for_checker)], decode)
        return {"paragraph": np.frombuffer(written.paragraph.encode(), np.uint8)[None]}

    def key(item: Item) -> str:
        return value_digest([[photo.digest for photo in item.photos], bundle.known(item.fields)])

    folder = features.folder / f"paragraphs-{_writer_digest(bundle, decode)[:16]}"
    files = [(folder / f"{key(item)}.safetensors", item) for item in items]
    return (arrays["paragraph"].tobytes().decode() for arrays in cached(files, lambda item: item, write, 1))


def _writer_digest(bundle: Captioner, decode: DecodeSettings) -> str:
    """Of all but the item that a paragraph depends on. Tuning adds and removes the phrases."""
    files = {name: digest for name, digest in bundle.manifest.files.items() if name != PHRASES or decode.consensus}
    reads = [bundle.encoder.info.digest, bundle.manifest.photos]
    return value_digest([files, reads, decode.model_dump(), bundle.provider, _code_digest()])


@cache
def _code_digest() -> str:
    return files_digest(sorted(file for it in (inference, text) for file in Path(it.__path__[0]).glob("*.py")))
