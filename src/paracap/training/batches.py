"""Draw batches from the training paragraphs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import TrainSettings
from paracap.text.vocabulary import END, PAD, START
from paracap.training.corpus import Corpus
from paracap.training.feed import Feed, Photos
from paracap.training.hardware import send
from paracap.training.process_group import ALONE, Team
from paracap.training.pseudo_pairs import lend_photos
from paracap.training.recipes import phase_of

# This many batches are sorted by length together. More would pad less, but mix the paragraphs less.
POOL = 16

Plan = list[NDArray[np.int64]]  # Each batch's paragraphs.


class Batch(NamedTuple):
    """One process's share of a batch. Tokens stay on the host, which can then count them without asking a card."""

    photos: list[int]  # Each paragraph's photo, counted within the training split.
    regions: Photos
    tokens: Tensor  # [B, T]: the start token, the words, the end token, padding.
    teb: Tensor  # [B, teb_width]: the true paragraph vectors.
    draws: Tensor  # [B, samples, max_tokens]: the random numbers, from 0 to 1, that choose the samples' words.
    # Its words over the usual number. Without this, a word in a batch of short paragraphs would count for more.
    word_weight: float


class Batches:
    """Each training paragraph once an epoch. Only the seed and the epoch decide the order and the draws."""

    def __init__(self, corpus: Corpus, settings: TrainSettings, feed: Feed, team: Team = ALONE) -> None:
        self.bank = corpus.bank
        self.settings = settings
        self.feed = feed
        self.team = team
        self.store_rows = np.array(corpus.rows("train"))
        texts = [(photo, text) for photo, own in enumerate(corpus.references("train")) for text in own]
        self.photos = np.array([photo for photo, _ in texts])
        self.paired, self.bank_rows = len(texts), np.arange(len(texts))
        if settings.unpaired_epochs and corpus.unpaired:
            lent = lend_photos(corpus)
            texts += zip(lent.tolist(), corpus.unpaired, strict=True)
            # TEB' is what a photo says of its text, so its target stays the photo's own.
            self.bank_rows = np.concatenate([self.bank_rows, self.photos.searchsorted(lent)])
            self.photos = np.concatenate([self.photos, lent])
        self.tokens = np.full((len(texts), settings.max_tokens + 1), PAD, np.int32)
        for row, (_, text) in zip(self.tokens, texts, strict=True):
            # A text that is cut loses its end token, so that the policy is not taught to stop in mid-sentence.
            tokens = [START, *corpus.vocabulary.encode(text), END][: len(row)]
            row[: len(tokens)] = tokens
        self.words = (self.tokens != PAD).sum(1) - 1
        self.cut = int((self.tokens != END).all(1).sum())
        if (smallest := min(self._texts(it) // self.steps(it) for it in (0, settings.epochs - 1))) < team.size:
            raise ParacapError(
                f"A batch of {smallest} paragraphs cannot be shared among {team.size} processes.",
                "Raise train.batch_size, or lower compute.processes.",
            )

    def steps(self, epoch: int) -> int:
        return -(-self._texts(epoch) // self.settings.batch_size)

    def _texts(self, epoch: int) -> int:
        return len(self.tokens) if epoch < self.settings.unpaired_epochs else self.paired

    def shuffled(self, epoch: int) -> Iterator[Batch]:
        settings, share = self.settings, self.team.share
        rng = np.random.default_rng([settings.seed, epoch])
        # Sizes differ by one at most, so no batch is a small remainder.
        plan = np.array_split(rng.permutation(self._texts(epoch)), self.steps(epoch))
        # With samples in it, a batch runs for as long as the longest of those, whatever its references are.
        if not phase_of(epoch, settings).reinforces:
            plan = self._of_like_length(plan, rng)
        regions = self.feed(self.store_rows[self.photos[whole[share]]].tolist() for whole in plan)
        usual_words = self.words[: self._texts(epoch)].mean() / self.team.size
        for whole, photos in zip(plan, regions, strict=True):
            mine = whole[share]
            draws = rng.random((len(whole), settings.samples, settings.max_tokens), np.float32)
            yield Batch(
                self.photos[mine].tolist(),
                photos,
                torch.from_numpy(self.tokens[mine, : self.words[mine].max() + 1]).long(),
                send(self.bank[self.bank_rows[mine]], self.feed.device),
                torch.from_numpy(draws[share]),
                float(self.words[mine].sum() / (usual_words * len(whole))),
            )

    def _of_like_length(self, batches: Plan, rng: np.random.Generator) -> Plan:
        alike: Plan = []
        for start in range(0, len(batches), POOL):
            pool = np.concatenate(batches[start : start + POOL])
            alike += np.array_split(pool[self.words[pool].argsort(kind="stable")], min(POOL, len(batches) - start))
        return [alike[index] for index in rng.permutation(len(alike))]
