"""An image-text model, such as SigLIP or CLIP, that places photos and whole paragraphs in one space."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import regex
import torch
import torch.nn.functional as F
from torch import Tensor

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, replacing, value_digest
from paracap.core.images import read_pixels
from paracap.core.items import Item
from paracap.core.progress import progress
from paracap.encoders.hub import FILES, locate
from paracap.encoders.processor import quieten_transformers, read_preprocessing
from paracap.inference.encoder import Pixels, standardise
from paracap.inference.manifest import Preprocessing
from paracap.inference.streams import batched, read_ahead
from paracap.text.words import SENTENCE_ENDS

TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
BATCH = 16
# Part of the cache's name. Raise it when any photo's or text's vector changes.
VERSION = 2

T = TypeVar("T")

# Where to cut a text, best first: after a sentence, at a space, anywhere.
_CUTS = [regex.compile(it) for it in (rf"[{regex.escape(''.join(sorted(SENTENCE_ENDS)))}](?!\d)[\"”')]*", " ", ".")]


class Judge:
    """Vectors have length 1, and are kept by content. The model is fetched and loaded only once it is needed."""

    def __init__(self, model: str, cache: Path, photo_folder: Path, device: torch.device, dtype: torch.dtype) -> None:
        self.model = model
        self.cache = cache
        self.photo_folder = photo_folder
        self.device = device
        self.dtype = dtype

    @property
    def name(self) -> str:
        return Path(self.model).resolve().name if Path(self.model).is_dir() else self.model.partition("@")[0]

    @property
    def revision(self) -> str | None:
        return self._located[1]

    def embed_photos(self, photos: Sequence[Item]) -> np.ndarray:
        """[photos, width]."""
        return self._kept("photos", [item.photo.digest for item in photos], photos, self._photo_vectors)

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width]. In lower case, which is how these models were trained."""
        plain = [" ".join(text.lower().split()) for text in texts]
        return self._kept("texts", list(map(value_digest, plain)), plain, self._text_vectors)

    def _kept(self, kind: str, keys: list[str], items: Sequence[T], embed: Callable[[list[T]], Tensor]) -> np.ndarray:
        files = [self._folder / kind / f"{key}.npy" for key in keys]
        vectors = {file: vector for file in files if (vector := _read(file)) is not None}
        new = {file: item for file, item in zip(files, items, strict=True) if file not in vectors}
        with progress(f"Judging {kind}", len(new)) as advance:
            for batch in batched(new, BATCH):
                with self._explaining(), torch.inference_mode():
                    made = F.normalize(embed([new[file] for file in batch]), dim=1).numpy()
                    if not np.isfinite(made).all():
                        raise ValueError("its vectors are not finite")
                for file, vector in zip(batch, made, strict=True):
                    with replacing(file) as draft, draft.open("wb") as stream:
                        np.save(stream, vector)
                    vectors[file] = vector
                advance(len(batch))
        return np.stack([vectors[file] for file in files])

    def _photo_vectors(self, photos: list[Item]) -> Tensor:
        preprocessing, takes_bgr = self._preprocessing
        with closing(read_ahead(lambda photo: self._pixels(photo, preprocessing.size), photos)) as read:
            pixels = torch.from_numpy(standardise(list(read), preprocessing))
        pixels = pixels.flip(1) if takes_bgr else pixels
        return _pooled(self._network.get_image_features(pixel_values=pixels.to(self.device, self.dtype)))

    def _pixels(self, item: Item, size: int) -> Pixels:
        path = self.photo_folder / item.photo.image
        content = path.read_bytes() if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != item.photo.digest:
            raise ValueError(f"the photo {item.photo.image} has changed or gone since the split")
        return read_pixels(content, size)

    def _text_vectors(self, texts: list[str]) -> Tensor:
        """A paragraph is longer than the model reads, so it is the mean of its parts, each weighed by its length."""
        limit = self._network.config.text_config.max_position_embeddings
        parts = [cut(text, lambda part: self._length(part) <= limit) for text in texts]
        flat, vectors = [part for own in parts for part in own], []
        for batch in batched(flat, 2 * BATCH):
            # SigLIP reads its last position, and was trained with every text padded to it.
            inputs = self._tokenizer(
                batch, padding="max_length", max_length=limit, truncation=True, return_tensors="pt"
            )
            vectors.append(_pooled(self._network.get_text_features(**inputs.to(self.device))))
        weighed = torch.cat(vectors) * torch.tensor([max(self._length(part), 1) for part in flat])[:, None]
        return torch.stack([own.sum(0) for own in weighed.split([len(own) for own in parts])])

    def _length(self, text: str) -> int:
        return len(self._tokenizer(text)["input_ids"])

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # A model of another kind fails in its own way, and at any step.
            raise ParacapError(
                f"{self.name} cannot judge: {str(error).strip().partition(chr(10))[0].rstrip('.')}.",
                "Set evaluate.judge to a transformers image-text model with a tokenizer.json, such as SigLIP or CLIP.",
            ) from error

    @cached_property
    def _located(self) -> tuple[Path, str | None]:
        return locate(self.model, [*FILES, *TOKENIZER_FILES], "judge", "evaluate.judge")

    @cached_property
    def _folder(self) -> Path:
        folder, revision = self._located
        files = sorted(file for pattern in (*FILES, *TOKENIZER_FILES) for file in folder.glob(pattern))
        return self.cache / value_digest([VERSION, str(self.dtype), revision or list(map(file_digest, files))])[:16]

    @cached_property
    def _preprocessing(self) -> tuple[Preprocessing, bool]:
        quieten_transformers()
        return read_preprocessing(self._located[0])

    @cached_property
    def _network(self) -> Any:
        import transformers  # It takes seconds, and kept vectors need none of it.

        quieten_transformers()
        options = {"dtype": self.dtype, "use_safetensors": True, "trust_remote_code": False}
        return transformers.AutoModel.from_pretrained(self._located[0], **options).to(self.device).eval()

    @cached_property
    def _tokenizer(self) -> Any:
        import transformers

        return transformers.PreTrainedTokenizerFast.from_pretrained(self._located[0])


def cut(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve `text`, between sentences if it has several, until every part fits. Nothing is left out."""
    if len(text) < 2 or fits(text):
        return [text]
    places = next(filter(None, ([it.end() for it in kind.finditer(text) if it.end() < len(text)] for kind in _CUTS)))
    middle = min(places, key=lambda place: abs(2 * place - len(text)))
    return [part for half in (text[:middle], text[middle:]) for part in cut(half.strip(), fits)]


def _pooled(output: Any) -> Tensor:
    return F.normalize(getattr(output, "pooler_output", output).float().cpu(), dim=1)


def _read(file: Path) -> np.ndarray | None:
    """None if it is absent or damaged."""
    with suppress(OSError, ValueError, EOFError):
        vector = np.load(file)
        return vector if abs(np.linalg.norm(vector) - 1) < 1e-4 else None
    return None
