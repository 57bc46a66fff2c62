"""Checked decoding: write a sentence at a time, and keep only sentences that a checker finds supported by the photo.

A sentence's first candidate is the greedy one. Each further candidate goes back to the likeliest prefix that has not
been tried, and is greedy from there. The policy's state is kept at those prefixes, so it reads none twice.

One photo is searched at a time, because each goes back at places of its own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.backend import Floats, ForkableBackend
from paracap.inference.filters import Flags, LogitFilter
from paracap.text.sentences import split_sentences
from paracap.text.tokenizer import Tokenizer
from paracap.text.words import split_words

# A sentence that is only just supported waits for FIRST_CANDIDATES. A paragraph ends only once CANDIDATES have failed.
FIRST_CANDIDATES, CANDIDATES = 4, 16
# A checker is not a judge of grammar, so it is never shown a sentence that the policy would hardly begin.
LEAST_LOG_PROB = math.log(0.001)
# Each rejected sentence takes this from its words. That changes those that the policy was unsure of, and no others.
REJECTED_WORD_COST = math.log(4)
# With this share of its content words in one earlier sentence, a sentence is a repeat.
REPEAT_SHARE = 0.75
_EMPTY_WORDS = """a an the this that these those there here it its it's he his him she her they their them some both
    is are was were be been being has have had can also very and or but as of to in on at by for from with which who
    photo picture image scene seen shown visible color colored"""
EMPTY_WORDS = frozenset(_EMPTY_WORDS.split())  # English, as the checkers are.

ONLY_ROW = np.zeros(1, np.int64)


class Prefix(NamedTuple):
    """The start of a paragraph, which `backend` has read."""

    tokens: tuple[int, ...]
    backend: ForkableBackend
    scores: Floats  # [vocabulary]: the next token's logits, after the filters.


class Branch(NamedTuple):
    prefix: Prefix
    token: int
    log_prob: float  # Of the sentence so far, with the token.


class Sentence(NamedTuple):
    paragraph: Prefix  # Up to this sentence's end.
    words: frozenset[str]
    support: float


class CheckedSearch:
    """The search for one photo's paragraph. `support` gives the probability that a sentence is true of that photo."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        is_word: Flags,
        settings: DecodeSettings,
        filters: Sequence[LogitFilter],
        support: Callable[[str], float],
    ) -> None:
        self._tokenizer, self._settings, self._filters, self._support = tokenizer, settings, filters, support
        self._is_word = is_word
        self._said: list[Sentence] = []
        self._costs = np.zeros(len(tokenizer), np.float32)

    def run(self, backend: ForkableBackend) -> tuple[int, ...]:
        """The paragraph's tokens. `backend` has one row, and has read nothing."""
        paragraph = self._read(backend, ())
        while sentence := self._next_sentence(paragraph):
            self._said.append(sentence)
            paragraph = sentence.paragraph
            self._costs[list(paragraph.tokens)] = 0
        return paragraph.tokens

    def _next_sentence(self, paragraph: Prefix) -> Sentence | None:
        """The likeliest candidate whose support clears a bar, which falls to decode.min_support as more are drawn."""
        least, drawn = self._settings.min_support, []
        bars = np.interp(range(1, CANDIDATES + 1), [1, FIRST_CANDIDATES], [least**0.5, least])
        for bar, candidate in zip(bars, self._draw(paragraph), strict=False):
            tokens = candidate.tokens[len(paragraph.tokens) :]
            words = content_words(text := self._tokenizer.decode(tokens))
            if not (is_repeat := self._is_repeat(words)):
                drawn.append(Sentence(candidate, words, self._support(text)))
            if is_repeat or drawn[-1].support < least:
                self._steer_away(set(tokens) - set(paragraph.tokens))
            if chosen := next((it for it in drawn if it.support >= bar), None):
                return chosen
        best = max(drawn, key=attrgetter("support"), default=None)
        # Every photo gets a text, and its support tells the reader when that is a guess.
        return best if best and (best.support >= least or not self._said) else None

    def _draw(self, paragraph: Prefix) -> Iterator[Prefix]:
        """The paragraph with each candidate for its next sentence, until the policy would rather end it."""
        longest, untried = self._settings.max_tokens, self._branches(paragraph, 0.0)
        while untried and untried[0].token != self._tokenizer.special.end:
            branch, *untried = untried
            while len(branch.prefix.tokens) < longest:
                prefix = self._read(branch.prefix.backend.fork(), (*branch.prefix.tokens, branch.token))
                branch, *others = self._branches(prefix, branch.log_prob)
                if self._leaves_sentence(branch, paragraph):
                    yield prefix
                    break
                untried += [it for it in others if not self._leaves_sentence(it, paragraph)]
                untried = nlargest(CANDIDATES, untried, key=attrgetter("log_prob"))
            else:  # Out of room. A broken sentence is only better than none.
                yield from [] if self._said else [branch.prefix]
                return

    def _read(self, backend: ForkableBackend, tokens: tuple[int, ...]) -> Prefix:
        """`backend` has read all but the last of the tokens."""
        logits = backend.step(np.array(tokens[-1:] or [self._tokenizer.special.start], np.int64), ONLY_ROW)
        scores, written = logits - logits.max(), np.array([tokens], np.int64)
        for logit_filter in self._filters:
            logit_filter.apply(scores, written, ONLY_ROW)
        return Prefix(tokens, backend, scores[0])

    def _branches(self, prefix: Prefix, log_prob: float) -> list[Branch]:
        """The best next token, and then those that are likely enough to come back to."""
        scores = prefix.scores - self._costs
        scores -= scores.max()
        totals = log_prob + scores - np.log(np.exp(scores).sum())
        likely = np.flatnonzero(totals >= min(LEAST_LOG_PROB, totals.max())).tolist()
        return [Branch(prefix, it, float(totals[it])) for it in nlargest(CANDIDATES, likely, key=totals.item)]

    def _leaves_sentence(self, branch: Branch, paragraph: Prefix) -> bool:
        """Only the next token shows whether a stop ends a sentence, or belongs to 2.5 or Mr. Smith."""
        text = self._tokenizer.decode((*branch.prefix.tokens[len(paragraph.tokens) :], branch.token))
        # A sentence that so far has only its opening quote or dash counts too.
        begun = text if text[-1:].isalnum() else f"{text}A"
        return branch.token == self._tokenizer.special.end or len(split_sentences(begun)) > 1

    def _is_repeat(self, words: frozenset[str]) -> bool:
        """Whether one earlier sentence has most of these words, or the paragraph has them all."""
        said = [sentence.words for sentence in self._said]
        is_echo = any(len(words & earlier) >= REPEAT_SHARE * len(words) for earlier in said)
        return is_echo or (bool(said) and words <= frozenset().union(*said))

    def _steer_away(self, tokens: set[int]) -> None:
        """Or the policy, which never said the rejected sentence, would offer it again after each one that it did."""
        # Only a word's first subword pays, since a cost on the rest would misspell it.
        words = [it for it in tokens if self._is_word[it] and content_words(self._tokenizer.decode([it]))]
        self._costs[words] += REJECTED_WORD_COST


def content_words(text: str) -> frozenset[str]:
    """Without their plural endings, roughly."""
    words = (word for word in split_words(text) if word[0].isalnum() and word not in EMPTY_WORDS)
    return frozenset(word.removesuffix("s").removesuffix("'") for word in words)
