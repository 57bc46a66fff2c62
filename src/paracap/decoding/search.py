"""Greedy and beam search. A photo's result never depends on the other photos in its batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from paracap.decoding.backend import Backend, Floats, Ids
from paracap.decoding.filters import LogitFilter, standard_filters
from paracap.settings.schema import DecodeSettings
from paracap.text.vocabulary import END, START


@dataclass(frozen=True)
class Candidate:
    tokens: tuple[int, ...]  # Without the start and end tokens.
    log_prob: float  # After the filters.
    finished: bool  # False if it was cut at the longest length.

    def rank(self, length_penalty: float) -> float:
        return self.log_prob / (len(self.tokens) + self.finished) ** length_penalty


def search(backend: Backend, photos: int, settings: DecodeSettings) -> list[list[Candidate]]:
    """Each photo's candidates, best first."""
    filters = standard_filters(settings.repeat_penalty, settings.min_tokens or 0)
    if settings.beam == 1:
        return greedy_search(backend, photos, filters, settings.max_tokens)
    return beam_search(backend, photos, filters, settings.max_tokens, settings.beam, settings.length_penalty)


def greedy_search(
    backend: Backend, photos: int, filters: Sequence[LogitFilter], max_tokens: int
) -> list[list[Candidate]]:
    rows = _Rows(backend, photos, filters)
    while len(rows.photo) and rows.length < max_tokens:
        totals = rows.score_next()
        tokens = totals.argmax(axis=1)
        for row in np.flatnonzero(tokens == END).tolist():
            rows.finish(row, totals[row, END])
        (going_on,) = np.nonzero(tokens != END)
        rows.extend(going_on, tokens[going_on], totals)
    return rows.candidates()


def beam_search(
    backend: Backend, photos: int, filters: Sequence[LogitFilter], max_tokens: int, beam: int, length_penalty: float
) -> list[list[Candidate]]:
    """Keep each photo's `beam` likeliest openings, until that many ended paragraphs outrank the best of them."""
    rows = _Rows(backend, photos, filters)
    while len(rows.photo) and rows.length < max_tokens:
        totals = rows.score_next()
        kept: list[tuple[int, int]] = []
        for photo, first, count in zip(*np.unique(rows.photo, return_index=True, return_counts=True), strict=True):
            # At most `beam` of the best continuations are ends, so twice that many always fills the beam.
            best = _best_cells(totals[first : first + count], 2 * beam)
            for row, token in best[:beam]:
                if token == END:
                    rows.finish(first + row, totals[first + row, END])
            openings = [(first + row, token) for row, token in best if token != END][:beam]
            ranks = sorted((ended.rank(length_penalty) for ended in rows.finished[photo]), reverse=True)
            if openings and (
                len(ranks) < beam or float(totals[openings[0]]) / (rows.length + 1) ** length_penalty > ranks[beam - 1]
            ):
                kept += openings
        parents, tokens = np.array(kept, dtype=np.int64).reshape(-1, 2).T
        rows.extend(parents, tokens, totals)
    return [sorted(found, key=lambda it: -it.rank(length_penalty)) for found in rows.candidates()]


def _best_cells(totals: Floats, count: int) -> list[tuple[int, int]]:
    """The (row, token) of the highest totals that no filter has ruled out, best first."""
    flat = totals.ravel()
    cells = np.argpartition(-flat, min(count, len(flat)) - 1)[:count]
    cells = cells[np.lexsort((cells, -flat[cells]))]
    return [divmod(int(cell), totals.shape[1]) for cell in cells if flat[cell] > -np.inf]


class _Rows:
    """The paragraphs still being written, in order of their photos, and those that have ended."""

    def __init__(self, backend: Backend, photos: int, filters: Sequence[LogitFilter]) -> None:
        self.backend = backend
        self.filters = filters
        self.photo = self.parents = np.arange(photos, dtype=np.int64)
        self.tokens = np.full((photos, 1), START, dtype=np.int64)
        self.log_prob = np.zeros(photos, dtype=np.float32)
        self.finished: list[list[Candidate]] = [[] for _ in range(photos)]

    @property
    def length(self) -> int:
        return self.tokens.shape[1] - 1

    def score_next(self) -> Floats:
        """[rows, vocabulary]: the log-probability of each row followed by each token."""
        logits = self.backend.step(self.tokens[:, -1].copy(), self.parents)
        log_probs = logits - logits.max(axis=1, keepdims=True)
        log_probs -= np.log(np.exp(log_probs).sum(axis=1, keepdims=True))
        for logit_filter in self.filters:
            logit_filter.apply(log_probs, self.tokens[:, 1:])
        return log_probs + self.log_prob[:, None]

    def finish(self, row: int, log_prob: float) -> None:
        self.finished[self.photo[row]].append(Candidate(tuple(self.tokens[row, 1:].tolist()), float(log_prob), True))

    def extend(self, parents: Ids, tokens: Ids, totals: Floats) -> None:
        self.parents = parents
        self.photo = self.photo[parents]
        self.log_prob = totals[parents, tokens]
        self.tokens = np.column_stack([self.tokens[parents], tokens])

    def candidates(self) -> list[list[Candidate]]:
        """A paragraph that was cut short counts only for a photo with none that ended."""
        cut: list[list[Candidate]] = [[] for _ in self.finished]
        for photo, tokens, log_prob in zip(self.photo, self.tokens, self.log_prob, strict=True):
            cut[photo].append(Candidate(tuple(tokens[1:].tolist()), float(log_prob), False))
        return [ended or unended for ended, unended in zip(self.finished, cut, strict=True)]
