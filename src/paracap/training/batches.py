"""Draw batches from the training paragraphs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import TrainSettings
from paracap.encoders.matching import AT_ONCE, fit_matcher
from paracap.inference.backend import Ids
from paracap.inference.encoder import Regions
from paracap.inference.streams import batched
from paracap.policies.base import Tensors, take_rows
from paracap.text.tokenizer import Tokenizer
from paracap.training.corpus import Corpus, InputLoader
from paracap.training.hardware import to_device
from paracap.training.process_group import SINGLE_PROCESS, ProcessGroup
from paracap.training.recipes import phase_of

# This many batches are sorted by length together. More would pad less, but mix the paragraphs less.
BUCKET = 16


class Batch(NamedTuple):
    """One process's shard of a batch. Tokens stay on the host, which can then count them without waiting for a GPU."""

    items: list[int]  # Each paragraph's item, counted within the training split.
    inputs: Tensors
    tokens: Tensor  # [B, T]: the start token, the words, the end token, padding.
    teb: Tensor  # [B, teb_width]: the true paragraph vectors.
    draws: Tensor  # [B, samples, max_tokens]: the random numbers, from 0 to 1, that choose the samples' words.
    # Its words over the usual number. Without this, a word in a batch of short paragraphs would count for more.
    word_weight: float

    def part(self, rows: slice, pad: int) -> "Batch":
        """Some of its paragraphs, whose words weigh as they did if the part counts by its share of the rows."""
        tokens, words = self.tokens[rows], (self.tokens[:, 1:] != pad).sum(1).float()
        weight = self.word_weight * float(words[rows].mean() / words.mean())
        inputs, tokens = take_rows(self.inputs, rows), tokens[:, (tokens != pad).any(0)]
        return Batch(self.items[rows], inputs, tokens, self.teb[rows], self.draws[rows], weight)


class Batches:
    """Each training paragraph once an epoch. Only the seed and the epoch decide the order and the draws."""

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: Tokenizer,
        settings: TrainSettings,
        loader: InputLoader,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.bank, self.settings, self.loader, self.group = corpus.bank, settings, loader, group
        self.store_rows, references = np.array(corpus.rows("train")), corpus.references("train")
        texts = [tokenizer.encode(text) for own in references for text in own]
        self.items = np.array([item for item, own in enumerate(references) for _ in own])
        self.paired, self.bank_rows = len(texts), np.arange(len(texts))
        if settings.unpaired_epochs and corpus.unpaired:
            texts += map(tokenizer.encode, corpus.unpaired)
            matched = _pseudo_pairs(corpus, self.items.tolist(), texts)
            # TEB' is what a photo says of its text, so its target stays the photo's own.
            self.bank_rows = np.concatenate([self.bank_rows, self.items.searchsorted(matched)])
            self.items = np.concatenate([self.items, matched])
        special = tokenizer.special
        self.tokens = np.full((len(texts), settings.max_tokens + 1), special.pad, np.int32)
        for row, text in zip(self.tokens, texts, strict=True):
            # A truncated text loses its end token, so that the policy is not taught to stop in mid-sentence.
            tokens = [special.start, *text, special.end][: len(row)]
            row[: len(tokens)] = tokens
        self.words = (self.tokens != special.pad).sum(1) - 1
        self.truncated = int((self.tokens != special.end).all(1).sum())
        if (smallest := min(self._texts(it) // self.steps(it) for it in (0, settings.epochs - 1))) < group.size:
            raise ParacapError(
                f"A batch of {smallest} paragraphs cannot be shared among {group.size} processes.",
                "Raise train.batch_size, or lower compute.processes.",
            )

    def steps(self, epoch: int) -> int:
        return -(-self._texts(epoch) // self.settings.batch_size)

    def _texts(self, epoch: int) -> int:
        return len(self.tokens) if epoch < self.settings.unpaired_epochs else self.paired

    def shuffled(self, epoch: int) -> Iterator[Batch]:
        settings, shard = self.settings, self.group.shard
        rng = np.random.default_rng([settings.seed, epoch])
        # Sizes differ by one at most, so no batch is a small remainder.
        plan = np.array_split(rng.permutation(self._texts(epoch)), self.steps(epoch))
        # With samples in it, a batch runs for as long as the longest of those, whatever its references are.
        if not phase_of(epoch, settings).reinforces:
            plan = self._bucket_by_length(plan, rng)
        loaded = self.loader(self.store_rows[self.items[whole[shard]]].tolist() for whole in plan)
        usual_words = self.words[: self._texts(epoch)].mean() / self.group.size
        for whole, inputs in zip(plan, loaded, strict=True):
            mine = whole[shard]
            draws = rng.random((len(whole), settings.samples, settings.max_tokens), np.float32)
            yield Batch(
                self.items[mine].tolist(),
                inputs,
                torch.from_numpy(self.tokens[mine, : self.words[mine].max() + 1]).long(),
                to_device(self.bank[self.bank_rows[mine]], self.loader.device),
                torch.from_numpy(draws[shard]),
                float(self.words[mine].sum() / (usual_words * len(whole))),
            )

    def _bucket_by_length(self, plan: list[Ids], rng: np.random.Generator) -> list[Ids]:
        alike: list[Ids] = []
        for batches in batched(plan, BUCKET):
            bucket = np.concatenate(batches)
            alike += np.array_split(bucket[self.words[bucket].argsort(kind="stable")], len(batches))
        return [alike[index] for index in rng.permutation(len(alike))]


def _pseudo_pairs(corpus: Corpus, item_of: list[int], texts: list[list[int]]) -> Ids:
    """The training item that best suits each unpaired text. The paired texts come first, and `item_of` has theirs."""

    def regions() -> Iterator[Regions]:
        return map(corpus.regions.take, batched(corpus.rows("train"), AT_ONCE))

    matcher = fit_matcher(regions(), item_of, texts)
    photos = np.concatenate([matcher.photo_vectors(batch) for batch in regions()])
    starts = range(len(item_of), len(texts), AT_ONCE)
    return np.concatenate([(matcher.text_vectors[at : at + AT_ONCE] @ photos.T).argmax(axis=1) for at in starts])
