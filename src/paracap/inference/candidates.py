"""Write several different candidates for a paragraph's next sentence, side by side.

This is diverse beam search with groups of one (Vijayakumar et al., 2016, arXiv 1610.02424): the first candidate is
greedy, and each other pays for what those before it chose. A large policy's step waits on memory, so six rows cost
about twice as much as one.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from paracap.inference.backend import Floats, ForkableBackend
from paracap.inference.filters import Flags, LogitFilter
from paracap.text.content_words import content_words
from paracap.text.sentences import split_sentences
from paracap.text.tokenizer import Tokenizer

CANDIDATES = 6
# A checker is no judge of grammar, so no candidate takes a token that is this much less likely than the best.
MOST_LOG_PROB_GAP = math.log(50)
# Each rejected sentence takes this from its words. That changes those that the policy was unsure of, and no others.
REJECTED_WORD_COST = math.log(4)


class Prefix(NamedTuple):
    """The start of a paragraph, which is `row` of `backend`."""

    tokens: tuple[int, ...]
    log_prob: float
    backend: ForkableBackend
    row: int
    next_log_probs: Floats  # [vocabulary], after the filters.


class Candidates:
    """For one photo. `backend` has one row, and has read nothing."""

    def __init__(
        self,
        backend: ForkableBackend,
        tokenizer: Tokenizer,
        is_word: Flags,
        filters: Sequence[LogitFilter],
        max_tokens: int,
    ) -> None:
        self._tokenizer, self._filters, self._max_tokens = tokenizer, filters, max_tokens
        # Only a word's first subword ever pays, since a cost on the rest would misspell it.
        self._is_content = cache(lambda token: bool(is_word[token] and content_words(tokenizer.decode([token]))))
        self._costs = np.zeros(len(tokenizer), np.float32)
        self._begun: Counter[tuple[int, ...]] = Counter()  # How many candidates, of any round, began with these tokens.
        logits = backend.step(np.array([tokenizer.special.start], np.int64), np.zeros(1, np.int64))
        self.paragraph = Prefix((), 0.0, backend, 0, self._log_probs(logits, [()])[0])

    @property
    def is_over(self) -> bool:
        return bool(self.paragraph.next_log_probs.argmax() == self._tokenizer.special.end)

    def draw(self) -> Iterator[tuple[str, Prefix]]:
        """Each candidate's text, and the paragraph with it, shortest first. The next call gives others."""
        going, any_ended = [self.paragraph] * CANDIDATES, False
        uses: Counter[int] = Counter()  # Of content words, in this round.
        while going and len(going[0].tokens) < self._max_tokens:
            going = self._read([(prefix, self._choose(prefix, uses)) for prefix in going])
            ended = {it.tokens: it for it in going if self._leaves_sentence(it, int(it.next_log_probs.argmax()))}
            yield from ((self._text(it.tokens), it) for it in ended.values())
            going, any_ended = [it for it in going if it.tokens not in ended], any_ended or bool(ended)
        if (
            not self.paragraph.tokens and not any_ended
        ):  # These are out of room. A broken sentence is only better than none.
            yield from ((self._text(it.tokens), it) for it in going)

    def accept(self, candidate: Prefix) -> None:
        self.paragraph = candidate
        self._costs[list(candidate.tokens)] = 0

    def reject(self, candidate: Prefix) -> None:
        """Make its new words less likely. The policy never said it, and would otherwise offer it again and again."""
        unsaid = set(candidate.tokens) - set(self.paragraph.tokens)
        self._costs[list(filter(self._is_content, unsaid))] += REJECTED_WORD_COST

    def _choose(self, prefix: Prefix, uses: Counter[int]) -> int:
        log_probs = prefix.next_log_probs

        def score(token: int) -> float:
            # Dividing by 1, 3, 5 and so on shares a prefix's candidates among its tokens by their probabilities.
            divisor = 1 + 2 * max(self._begun[(*prefix.tokens, token)], uses[token])
            return float(log_probs[token] - self._costs[token]) - math.log(divisor)

        ranked = sorted(
            np.flatnonzero(log_probs >= log_probs.max() - MOST_LOG_PROB_GAP).tolist(), key=score, reverse=True
        )
        token: int = next((it for it in ranked if not self._leaves_sentence(prefix, it)), int(log_probs.argmax()))
        self._begun[(*prefix.tokens, token)] += 1
        uses[token] += self._is_content(token)
        return token

    def _read(self, chosen: Sequence[tuple[Prefix, int]]) -> list[Prefix]:
        """Each prefix with its token. They share a back end, and those that are alike share a row of it."""
        different = {(*prefix.tokens, token): prefix for prefix, token in chosen}
        backend, parents = chosen[0][0].backend.fork(), np.array([it.row for it in different.values()], np.int64)
        logits = backend.step(np.array([tokens[-1] for tokens in different], np.int64), parents)
        log_probs = self._log_probs(logits, list(different))
        read = {
            tokens: Prefix(tokens, it.log_prob + float(it.next_log_probs[tokens[-1]]), backend, row, log_probs[row])
            for row, (tokens, it) in enumerate(different.items())
        }
        return [read[(*prefix.tokens, token)] for prefix, token in chosen]

    def _log_probs(self, logits: Floats, written: Sequence[tuple[int, ...]]) -> Floats:
        scores = logits - logits.max(axis=1, keepdims=True)
        for logit_filter in self._filters:
            logit_filter.apply(scores, np.array(written, np.int64), np.zeros(len(written), np.int64))
        scores -= scores.max(axis=1, keepdims=True)
        return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))

    def _leaves_sentence(self, prefix: Prefix, token: int) -> bool:
        """Only the next token shows whether a stop ends a sentence, or belongs to 2.5 or Mr. Smith."""
        text = self._text((*prefix.tokens, token))
        # Carried on, since a sentence may so far have only its first word, or its opening quote or dash.
        begun = f"{text} a" if text[-1:].isalnum() else f"{text}A"
        return token == self._tokenizer.special.end or len(split_sentences(begun)) > 1

    def _text(self, tokens: tuple[int, ...]) -> str:
        return self._tokenizer.decode(tokens[len(self.paragraph.tokens) :])
