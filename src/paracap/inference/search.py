"""Greedy and beam search, over a `Backend` and under `LogitFilter`s.

A search is a function of `Hypotheses`, which run the back end and the filters for it. A step works on all rows at once,
and a photo's result never depends on the other photos in its batch.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.backend import Backend, Floats, Ids
from paracap.inference.filters import LogitFilter, token_filters
from paracap.text.vocabulary import SpecialIds


class Candidate(NamedTuple):
    tokens: tuple[int, ...]  # Without the start and end tokens.
    log_prob: float  # After the filters.
    finished: bool  # False if it was cut at the longest length.

    def rank(self, length_penalty: float) -> float:
        return self.log_prob / (len(self.tokens) + self.finished) ** length_penalty


class Hypotheses:
    """The paragraphs still being written, a row each in order of their photos, and those that have ended."""

    def __init__(self, backend: Backend, photos: int, special: SpecialIds, filters: Sequence[LogitFilter]) -> None:
        self.backend, self.end, self.filters = backend, special.end, filters
        self.photo = self.parents = np.arange(photos, dtype=np.int64)
        self.tokens = np.full((photos, 1), special.start, dtype=np.int64)
        self.log_prob = np.zeros(photos, dtype=np.float32)
        self.length = 0
        self.finished: list[list[Candidate]] = [[] for _ in range(photos)]

    def continuations(self, words: int) -> tuple[Ids, Floats]:
        """Tokens, and each row's log-probability with them, both [rows, 1 + words]: the end, then the best words."""
        logits = self.backend.step(self.tokens[:, -1].copy(), self.parents)
        scores = logits - logits.max(axis=1, keepdims=True)
        # What a filter takes away is not shared out again, so only the chosen tokens need to be normalised.
        log_sum = np.log(np.exp(scores).sum(axis=1, keepdims=True))
        for logit_filter in self.filters:
            logit_filter.apply(scores, self.tokens[:, 1:], self.photo)
        every_row = np.arange(len(scores))
        tokens = np.full((len(scores), 1 + words), self.end, dtype=np.int64)
        chosen = np.empty(tokens.shape, dtype=np.float32)
        # For the few words that a beam needs, argmax again and again is many times faster than a partition.
        for place in range(1 + words):
            if place:
                tokens[:, place] = scores.argmax(axis=1)
            chosen[:, place] = scores[every_row, tokens[:, place]]
            scores[every_row, tokens[:, place]] = -np.inf
        return tokens, chosen - log_sum + self.log_prob[:, None]

    def finish(self, row: int, log_prob: float) -> Candidate:
        ended = Candidate(tuple(self.tokens[row, 1:].tolist()), float(log_prob), True)
        self.finished[self.photo[row]].append(ended)
        return ended

    def extend(self, parents: Ids, tokens: Ids, log_prob: Floats) -> None:
        self.parents, self.photo, self.log_prob = parents, self.photo[parents], log_prob
        self.tokens = np.concatenate([self.tokens[parents], tokens[:, None]], axis=1)
        self.length += 1

    def candidates(self) -> list[list[Candidate]]:
        """A paragraph that was cut short counts only for a photo with none that ended."""
        cut: list[list[Candidate]] = [[] for _ in self.finished]
        for photo, tokens, log_prob in zip(self.photo, self.tokens, self.log_prob, strict=True):
            # A beam's spare rows are left out, but never a photo's only row.
            if log_prob > -np.inf or not cut[photo]:
                cut[photo].append(Candidate(tuple(tokens[1:].tolist()), float(log_prob), False))
        return [ended or unended for ended, unended in zip(self.finished, cut, strict=True)]


def search(
    backend: Backend,
    photos: int,
    settings: DecodeSettings,
    special: SpecialIds,
    filters: Sequence[LogitFilter] | None = None,
) -> list[list[Candidate]]:
    """Each photo's candidates, best first. By default, under the filters that know nothing of sentences."""
    rows = Hypotheses(backend, photos, special, token_filters(special, settings) if filters is None else filters)
    (greedy_search if settings.beam == 1 else beam_search)(rows, settings)
    return [sorted(found, key=lambda it: -it.rank(settings.length_penalty)) for found in rows.candidates()]


def greedy_search(rows: Hypotheses, settings: DecodeSettings) -> None:
    while len(rows.photo) and rows.length < settings.max_tokens:
        tokens, totals = rows.continuations(words=1)
        ends = totals[:, 0] >= totals[:, 1]
        for row in np.flatnonzero(ends).tolist():
            rows.finish(row, totals[row, 0])
        rows.extend(np.flatnonzero(~ends), tokens[~ends, 1], totals[~ends, 1])


def beam_search(rows: Hypotheses, settings: DecodeSettings) -> None:
    """Keep each photo's `beam` likeliest prefixes, until that many ended paragraphs outrank the best of them.

    Every photo still being searched has as many rows as the others. If it lacks prefixes, the spare rows score -inf.
    """
    beam, searched = settings.beam, rows.photo
    ended_ranks = np.full((len(searched), beam), -np.inf)  # Each photo's best, lowest first.
    while len(searched) and rows.length < settings.max_tokens:
        tokens, totals = (table.ravel() for table in rows.continuations(words=beam))
        # [searched photos, their rows * (1 + beam)]: places in `tokens` and `totals`, best first.
        by_photo = totals.reshape(len(searched), -1)
        cells = np.argsort(-by_photo, axis=1, kind="stable") + np.arange(0, totals.size, by_photo.shape[1])[:, None]
        parents, choices = np.divmod(np.arange(totals.size), 1 + beam)

        best = cells[:, :beam]
        for cell in best[(choices[best] == 0) & (totals[best] > -np.inf)].tolist():
            ranks = ended_ranks[rows.photo[parents[cell]]]
            ranks[0] = max(ranks[0], rows.finish(parents[cell], totals[cell]).rank(settings.length_penalty))
            ranks.sort()

        prefixes = cells[choices[cells] != 0].reshape(len(searched), -1)[:, :beam]
        best_rank = totals[prefixes[:, 0]].astype(np.float64) / (rows.length + 1) ** settings.length_penalty
        going_on = best_rank > ended_ranks[searched, 0]
        searched, kept = searched[going_on], prefixes[going_on].ravel()
        rows.extend(parents[kept], tokens[kept], totals[kept])
