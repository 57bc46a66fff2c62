"""MERGED: Changes to the next word's log-probabilities. Every search applies the same ones.

Filters that know words from punctuation, and where a sentence ends.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.backend import Floats, Ids
from paracap.text.tokenizer import Tokenizer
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


# About half a sentence. A paragraph that is this near to its length would miss it by more with another.
NEAR_ENOUGH = 3

Flags = NDArray[np.bool_]


class Punctuation(NamedTuple):
    """Each token's `Role`, as a table for each field, [vocabulary]."""

    is_word: Flags
    is_stop: Flags
    is_trailer: Flags
    is_short: Flags

    @classmethod
    def of(cls, vocabulary: Tokenizer) -> Self:
        return cls(*np.array(vocabulary.roles()).T)

    def ends(self, written: Ids, surely: bool = False) -> Flags:
        """[rows, steps]: whether a sentence has ended with each token, which is a stop or trails one."""
        stops = self.is_stop[written]
        if surely:
            stops[:, 1:] &= ~self.is_short[written[:, :-1]]
        trailed = np.maximum.accumulate(np.where(self.is_trailer[written], 0, np.arange(written.shape[1])), axis=1)
        return np.take_along_axis(stops, trailed, axis=1)

    def whole_sentences(self, tokens: Sequence[int]) -> Sequence[int]:
        """Without the broken sentence that a paragraph cut short ends in, unless that is all there is."""
        ends = np.flatnonzero(self.ends(np.array([tokens], np.int64), surely=True))
        return tokens[: ends[-1] + 1] if len(ends) else tokens


@dataclass(frozen=True)
class EchoPenalty:
    """Take strength * ln 2 from each word already used. Only once, so that "the" is still said where it must be."""

    punctuation: Punctuation
    strength: float

    def apply(self, log_probs: Floats, written: Ids) -> None:
        used = np.zeros(log_probs.shape, bool)
        np.put_along_axis(used, written, True, axis=1)
        log_probs[used & self.punctuation.is_word] -= self.strength * math.log(2)


@dataclass(frozen=True)
class WholeSentences:
    """End only after a stop, and never close a sentence that the paragraph already has."""

    punctuation: Punctuation

    def apply(self, log_probs: Floats, written: Ids) -> None:
        if not written.size:
            return
        stops, places = self.punctuation.is_stop[written], np.arange(written.shape[1])
        log_probs[~self.punctuation.ends(written)[:, -1], END] = -np.inf
        # [rows, steps]: where the sentence after each token starts, and then where each token's own does.
        next_start = np.maximum.accumulate(np.where(stops, places + 1, 0), axis=1)
        start = np.concatenate([np.zeros_like(next_start[:, :1]), next_start[:, :-1]], axis=1)
        open_length = len(places) - next_start[:, -1:]
        alike = stops & (places - start == open_length) & (np.roll(written, 1, axis=1) == written[:, -1:])
        for row, stop in np.argwhere(alike).tolist():
            if np.array_equal(written[row, start[row, stop] : stop], written[row, next_start[row, -1] :]):
                log_probs[row, self.punctuation.is_stop] = -np.inf


@dataclass(frozen=True)
class Length:
    """Go on until the paragraph has this many words, and then end with the sentence."""

    punctuation: Punctuation
    words: int

    def apply(self, log_probs: Floats, written: Ids) -> None:
        if not written.size:
            return
        enough = self.punctuation.is_word[written].sum(axis=1) >= self.words
        log_probs[~enough, END] = -np.inf
        done = enough & self.punctuation.ends(written, surely=True)[:, -1]
        closing = self.punctuation.is_trailer[log_probs.argmax(axis=1)]
        log_probs[np.ix_(done & closing, ~self.punctuation.is_trailer)] = -np.inf
        log_probs[done & ~closing] = -np.inf
        log_probs[done & ~closing, END] = 0


def sentence_filters(punctuation: Punctuation, settings: DecodeSettings) -> list[LogitFilter]:
    filters: list[LogitFilter] = [EchoPenalty(punctuation, settings.echo_penalty)] if settings.echo_penalty else []
    if settings.whole_sentences:
        filters.append(WholeSentences(punctuation))
    if settings.length:
        filters.append(Length(punctuation, settings.length - min(NEAR_ENOUGH, settings.length // 4)))
    return filters
