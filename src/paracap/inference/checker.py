"""Rate how well a photo supports a sentence, with no reference and no PyTorch."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from paracap.core.files import value_digest
from paracap.core.images import ImageSource, read_pixels
from paracap.core.settings.schema import Section
from paracap.inference.encoder import Arrays, Pixels, standardise
from paracap.inference.manifest import Preprocessing, graph_files
from paracap.inference.sessions import Device, Resident, Session
from paracap.inference.streams import batched

CHECKER_INFO = "checker.json"
PHOTO_GRAPH, MEMORY_GRAPH, TEXT_GRAPH = "checker-photo.onnx", "checker-memory.onnx", "checker-text.onnx"
TOKENIZER = "checker-tokenizer.json"

SUPPORTED = 0.5  # From here up, a sentence is likelier true than false.
MOST_TOKENS = 64  # Of one sentence. The rest of it is not read.
SENTENCE_BATCH = 16
KEPT_PHOTOS, KEPT_SENTENCES = 8, 8192


class Calibration(Section):
    """Logistic regression from a model's score to support, for as many true sentences as false ones."""

    slope: float
    intercept: float


class CheckerInfo(Section):
    format: Literal[1] = 1
    model: str
    revision: str | None  # The Hugging Face commit. None for a folder.
    kind: Literal["questions", "similarity"]
    preprocessing: Preprocessing
    calibration: Calibration
    files_digest: str


class Checker:
    """BLIP is asked each sentence as a yes-or-no question. SigLIP gives its similarity to the nearest patch."""

    def __init__(self, folder: Path, device: Device = "auto") -> None:
        self.folder, self.device = folder, device
        self.info = CheckerInfo.model_validate_json((folder / CHECKER_INFO).read_bytes())
        self.name = "@".join(filter(None, [self.info.model, self.info.revision]))
        self.digest = value_digest(self.info.model_dump())

    @property
    def files(self) -> list[Path]:
        return [self.folder / CHECKER_INFO, *model_files(self.folder)]

    def open(self) -> Self:
        """Load every file now, where they would otherwise be read on first use."""
        _ = self._tokenizer, self._photo_graph, self._text_graph, self.info.kind == "questions" and self._memory
        return self

    def read(self, source: ImageSource) -> Pixels:
        """One photo, as `encode` takes it. Threads may call this together."""
        return read_pixels(source, self.info.preprocessing.size)

    def encode(self, photos: Sequence[Pixels]) -> Arrays:
        """`vectors` is [photos, patches, width]."""
        batches = ({"pixels": standardise([photo], self.info.preprocessing)} for photo in photos)
        vectors = [self._photo_graph.run(batch, fetch=["vectors"])[0][0] for batch in batches]
        return {"vectors": np.concatenate(vectors).astype(np.float16)}

    def support(self, photos: Arrays, sentences: Sequence[str]) -> NDArray[np.float32]:
        """[sentences]: the probability that each English sentence is true, by whichever of `photos` suits it best."""
        calibration = self.info.calibration
        scores = np.stack([self.scores({"vectors": it[None]}, sentences) for it in photos["vectors"]])
        log_odds = (calibration.slope * scores + calibration.intercept).max(axis=0)
        return np.exp(-np.logaddexp(0, -log_odds))

    def scores(self, photo: Arrays, sentences: Sequence[str]) -> NDArray[np.float32]:
        """[sentences], before calibration. `photo` is a batch of one."""
        (vectors,) = photo["vectors"]
        # Both models learned from lower case.
        plain = [" ".join(sentence.lower().split()).rstrip(" .!?") for sentence in sentences]
        if self.info.kind == "similarity":
            # A sentence is mostly about one small part of a photo, of which the whole photo's vector says little.
            patches = vectors.astype(np.float32)
            return np.array([(patches @ self._text_vector(sentence)).max() for sentence in plain], np.float32)
        return np.array(
            [it for batch in batched(plain, SENTENCE_BATCH) for it in self._ask(vectors, batch)], np.float32
        )

    def _ask(self, patches: NDArray[np.float16], sentences: list[str]) -> NDArray[np.float32]:
        # A statement with a question mark does as well as a question that is properly worded.
        questions = [self._tokenizer.encode(f"{sentence}?").ids for sentence in sentences]
        asked = {"ids": np.concatenate(questions), "lengths": np.array([len(it) for it in questions])}
        (log_odds,), _ = self._text_graph.run(asked | self._memory(patches.tobytes(), len(patches)), fetch=["log_odds"])
        return log_odds

    @cached_property
    def _memory(self) -> Callable[[bytes, int], Resident]:
        """Decoding comes back to a photo for each sentence."""
        graph = Session(self.folder / MEMORY_GRAPH, self.device)

        @lru_cache(KEPT_PHOTOS)
        def project(patches: bytes, count: int) -> Resident:
            given = np.frombuffer(patches, np.float16).reshape(count, -1).astype(np.float32)
            return graph.run({"patches": given}, keep=["memory"])[1]

        return project

    @cached_property
    def _text_vector(self) -> Callable[[str], NDArray[np.float32]]:
        """A model writes the same sentence of many photos."""
        graph, tokenizer = self._text_graph, self._tokenizer

        @lru_cache(KEPT_SENTENCES)
        def embed(sentence: str) -> NDArray[np.float32]:
            (vectors,), _ = graph.run({"ids": np.array([tokenizer.encode(sentence).ids])}, fetch=["vectors"])
            return vectors[0]

        return embed

    @cached_property
    def _tokenizer(self) -> Any:
        from tokenizers import Tokenizer  # Only a bundle that has a use for it requires it.

        tokenizer = Tokenizer.from_file(str(self.folder / TOKENIZER))
        tokenizer.encode_special_tokens = True  # A text that spells out a control token is still only text.
        return tokenizer

    @cached_property
    def _photo_graph(self) -> Session:
        return Session(self.folder / PHOTO_GRAPH, self.device)

    @cached_property
    def _text_graph(self) -> Session:
        return Session(self.folder / TEXT_GRAPH, self.device)


def model_files(folder: Path) -> list[Path]:
    graphs = [folder / name for name in (PHOTO_GRAPH, MEMORY_GRAPH, TEXT_GRAPH) if (folder / name).exists()]
    return [folder / TOKENIZER, *(file for graph in graphs for file in graph_files(graph))]
