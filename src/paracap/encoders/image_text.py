"""An image-text model, such as SigLIP or CLIP, that places photos and whole paragraphs in one space."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from paracap.core.errors import ParacapError
from paracap.core.files import value_digest
from paracap.core.images import read_pixels
from paracap.core.items import Item, Photo
from paracap.core.progress import progress
from paracap.encoders.cache import cached, read_unchanged
from paracap.encoders.hub import TEXT_FILES, first_line, locate, model_digest, short_name
from paracap.encoders.processor import load_model, quiet_transformers, read_preprocessing
from paracap.inference.encoder import Arrays, standardise
from paracap.inference.manifest import Preprocessing
from paracap.inference.streams import batched, read_ahead
from paracap.text.words import SENTENCE_ENDS

BATCH = 16
# Part of the cache's name. Raise it when any photo's or text's vector changes.
VERSION = 2

# Where to cut a text, best first: after a sentence, at a space, anywhere.
_CUTS = [regex.compile(it) for it in (rf"[{regex.escape(''.join(sorted(SENTENCE_ENDS)))}](?!\d)[\"”')]*", " ", ".")]


class ImageTextModel:
    """Vectors have length 1, and are cached by content. The model is fetched and loaded only once it is needed."""

    def __init__(self, model: str, cache: Path, photo_folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.model, self.name = model, short_name(model)
        self.cache, self.photo_folder = cache, photo_folder
        self.device, self.dtype = device, dtype

    @property
    def revision(self) -> str | None:
        return self._located[1]

    def embed_photos(self, items: Sequence[Item]) -> np.ndarray:
        """[photos, width]."""
        return self._embed("photos", [(item.photo.digest, item.photo) for item in items], self._photo_vectors)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]. In lower case, which is how these models were trained."""
        plain = [" ".join(text.lower().split()) for text in texts]
        return self._embed("texts", [(value_digest(text), text) for text in plain], self._text_vectors)

    def _embed(self, kind: str, keyed: list[tuple[str, Any]], embed: Callable[[list[Any]], Tensor]) -> np.ndarray:
        @torch.inference_mode()
        def encode(batch: list[Any]) -> Arrays:
            try:
                vectors = F.normalize(embed(batch), dim=1).numpy()
                if not np.isfinite(vectors).all():
                    raise ValueError("its vectors are not finite")
            except Exception as error:  # A model of another kind fails in its own way, and at any step.
                raise ParacapError(
                    f"{self.name} cannot embed {kind}: {first_line(error)}.",
                    "Set evaluate.judge to a transformers image-text model with a tokenizer.json, like SigLIP or CLIP.",
                ) from error
            return {"vector": vectors}

        files, vectors = [(self._folder / kind / f"{key}.safetensors", given) for key, given in keyed], []
        with progress(f"Embedding {kind}", len(files)) as advance:
            for arrays in cached(files, lambda given: given, encode, BATCH):
                vectors.append(arrays["vector"])
                advance(1)
        return np.concatenate(vectors)

    def _photo_vectors(self, photos: list[Photo]) -> Tensor:
        preprocessing, takes_bgr = self._preprocessing
        read = read_ahead(lambda it: read_pixels(read_unchanged(self.photo_folder, it), preprocessing.size), photos)
        pixels = torch.from_numpy(standardise(list(read), preprocessing)).to(self.device, self.dtype)
        return _pooled(self._network.get_image_features(pixel_values=pixels.flip(1) if takes_bgr else pixels))

    def _text_vectors(self, texts: list[str]) -> Tensor:
        """A paragraph is longer than the model reads, so it is the mean of its parts, weighted by their lengths."""
        limit = self._network.config.text_config.max_position_embeddings
        parts = [cut(text, lambda part: self._length(part) <= limit) for text in texts]
        flat, vectors = [part for own in parts for part in own], []
        # SigLIP reads its last position, and was trained with every text padded to it.
        padded = {"padding": "max_length", "max_length": limit, "truncation": True, "return_tensors": "pt"}
        for batch in batched(flat, 2 * BATCH):
            vectors.append(_pooled(self._network.get_text_features(**self._tokenizer(batch, **padded).to(self.device))))
        weighted = torch.cat(vectors) * torch.tensor([max(self._length(part), 1) for part in flat])[:, None]
        return torch.stack([own.sum(0) for own in weighted.split([len(own) for own in parts])])

    def _length(self, text: str) -> int:
        return len(self._tokenizer(text)["input_ids"])

    @cached_property
    def _located(self) -> tuple[Path, str | None]:
        return locate(self.model, TEXT_FILES, "retrieval model", "evaluate.judge")

    @cached_property
    def _folder(self) -> Path:
        return self.cache / value_digest([VERSION, str(self.dtype), model_digest(*self._located, TEXT_FILES)])[:16]

    @cached_property
    def _preprocessing(self) -> tuple[Preprocessing, bool]:
        return read_preprocessing(self._located[0])

    @cached_property
    def _network(self) -> Any:
        return load_model(self._located[0], dtype=self.dtype).to(self.device)

    @cached_property
    def _tokenizer(self) -> Any:
        return quiet_transformers().PreTrainedTokenizerFast.from_pretrained(self._located[0])


def cut(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text`, between sentences if it has several, until every part fits. Nothing is left out."""
    if len(text) < 2 or fits(text):
        return [text]
    places = next(filter(None, ([it.end() for it in kind.finditer(text) if it.end() < len(text)] for kind in _CUTS)))
    middle = min(places, key=lambda place: abs(2 * place - len(text)))
    return [part for half in (text[:middle], text[middle:]) for part in cut(half.strip(), fits)]


def _pooled(output: Any) -> Tensor:
    return F.normalize(getattr(output, "pooler_output", output).float().cpu(), dim=1)
