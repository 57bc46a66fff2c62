"""The work that every contestant is given: Up-Down at the CRL paper's sizes, on real paragraphs.

Weights and regions are random, which changes no time but would leave a paragraph's length to luck. So each contestant
is made to end each photo's paragraph at the same, given length.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from harness import data_folder
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from paracap.core.items import Item
from paracap.core.settings.schema import ModelSettings
from paracap.data.readers import read_source
from paracap.inference.encoder import Regions
from paracap.policies.base import PolicyConfig, Tensors, widen_floats
from paracap.policies.updown import UpDown
from paracap.text.vocabulary import END, START, Vocabulary
from paracap.training.corpus import Corpus
from paracap.training.hardware import Hardware

WIDTH, REGIONS, VECTOR_WIDTH, MAX_TOKENS, DROPOUT, REPEAT_PENALTY = 512, 50, 2048, 175, 0.5, 2.0
CERTAIN = 1e4

# One pass over the workload, which yields after each batch.
Job = Callable[[], Iterator[object]]


@dataclass(frozen=True)
class Workload:
    corpus: Corpus
    references: list[list[int]]  # Each photo's words, cut to leave room for the end token.
    lengths: Tensor  # The words to write about each photo.
    batch_size: int
    hardware: Hardware

    @classmethod
    def build(cls, batches: int, batch_size: int, hardware: Hardware) -> Self:
        rng, photos = np.random.default_rng(0), batches * batch_size
        texts = [row.text for row in read_source(data_folder() / "stanford").records if row.split == "train"]
        vocabulary = Vocabulary.build(texts, min_count=5)
        chosen = [texts[index] for index in rng.choice(len(texts), photos, replace=False)]
        references = [vocabulary.encode(text)[: MAX_TOKENS - 1] for text in chosen]
        # Another photo's length, since a model's paragraph is seldom as long as its reference.
        lengths = np.roll([len(words) for words in references], 1)
        boxes = rng.random((photos, REGIONS, 4), np.float32)
        boxes[:, 0, 0] = lengths / MAX_TOKENS
        vectors = rng.random((photos, REGIONS, VECTOR_WIDTH), np.float32).astype(np.float16)
        corpus = Corpus(
            [Item.of_photo(f"{number}.jpg", str(number), "train", (text,)) for number, text in enumerate(chosen)],
            Regions(vectors, boxes, np.ones((photos, REGIONS), bool)),
            rng.standard_normal((photos, WIDTH), np.float32),
            vocabulary,
        )
        return cls(corpus, references, torch.tensor(lengths), batch_size, hardware)

    @property
    def batches(self) -> list[slice]:
        """In the random order that the paragraphs were drawn in."""
        return [slice(start, start + self.batch_size) for start in range(0, len(self.references), self.batch_size)]

    def tokens(self, batch: slice, start: int = START, end: int = END) -> Tensor:
        return pad_sequence([torch.tensor([start, *words, end]) for words in self.references[batch]], batch_first=True)

    def inputs(self, batch: slice, device: torch.device) -> Tensors:
        arrays = self.corpus.regions.take(batch).named()
        return widen_floats({name: torch.tensor(it, device=device) for name, it in arrays.items()})

    def policy(self) -> "Paced":
        torch.manual_seed(0)
        settings = ModelSettings(width=WIDTH, attention_width=WIDTH, dropout=DROPOUT)
        return Paced(PolicyConfig(settings, self.corpus.vocabulary, VECTOR_WIDTH, WIDTH))

    def check_lengths(self, batch: slice, written: list[int]) -> None:
        if written != self.lengths[batch].tolist():
            raise AssertionError(f"wrote {written} words, and not {self.lengths[batch].tolist()}")


class Paced(UpDown):
    """Ends a paragraph at the length that its photo's first box holds, in PyTorch and once exported alike."""

    def start(self, inputs: Tensors) -> tuple[Tensors, Tensors]:
        memory, state = super().start(inputs)
        return memory, state | {"left": (inputs["boxes"][:, :1, 0] * MAX_TOKENS).round()}

    def next_logits(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        logits, following, attention = super().next_logits(token, memory, state)
        return paced(logits, state["left"] <= 0, END), following | {"left": state["left"] - 1}, attention


def paced(logits: Tensor, is_due: Tensor, end: int) -> Tensor:
    """logits [N, V], with the end token certain in the rows where is_due [N, 1], and ruled out in the rest."""
    verdict = torch.where(is_due, CERTAIN, -CERTAIN).to(logits.dtype)
    return torch.cat([logits[:, :end], verdict, logits[:, end + 1 :]], dim=1)
