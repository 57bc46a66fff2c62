"""Changes to the next word's log-probabilities. Every search applies the same ones."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from paracap.inference.backend import Floats, Ids
from paracap.text.vocabulary import END, NEVER_WRITTEN


class LogitFilter(Protocol):
    def apply(self, log_probs: Floats, written: Ids) -> None:
        """Change log_probs, [rows, vocabulary], in place, given each row's tokens so far, [rows, steps].

        A row is not normalised: its likeliest token had 0 before any filter.
        """
        ...


class Guide(Protocol):
    def apply(self, log_probs: Floats, written: Ids, photos: Ids) -> None:
        """As a filter does, knowing too which photo each row is about."""
        ...


class SuppressTokens:
    """Never write a special token."""

    def apply(self, log_probs: Floats, written: Ids) -> None:
        log_probs[:, NEVER_WRITTEN] = -np.inf


@dataclass(frozen=True)
class ShortestLength:
    tokens: int

    def apply(self, log_probs: Floats, written: Ids) -> None:
        if written.shape[1] < self.tokens:
            log_probs[:, END] = -np.inf


@dataclass(frozen=True)
class RepeatPenalty:
    """Take strength * ln 2 from a word for each earlier use of the trigram that it would complete."""

    strength: float

    def apply(self, log_probs: Floats, written: Ids) -> None:
        same_start = (written[:, :-2] == written[:, -2:-1]) & (written[:, 1:-1] == written[:, -1:])
        rows, positions = np.nonzero(same_start)
        np.subtract.at(log_probs, (rows, written[rows, positions + 2]), self.strength * math.log(2))


def standard_filters(repeat_penalty: float, min_tokens: int = 0) -> list[LogitFilter]:
    """A paragraph is never empty, whatever `min_tokens` is."""
    return [SuppressTokens(), ShortestLength(max(min_tokens, 1)), RepeatPenalty(repeat_penalty)]
