"""Checked decoding: write a sentence at a time, and keep only sentences that a checker finds supported by the photo."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from paracap.inference.candidates import Candidates, Prefix
from paracap.text.content_words import content_words

# A round ends with this many candidates in hand. The longest would take most steps, and are least often true.
ENOUGH = 4
# In choosing among supported candidates: the support that a nat of likelihood is worth, and a new content word.
LIKELIHOOD_WEIGHT, NEW_WORD_WEIGHT = 0.008, 0.025
MOST_NEW_WORDS = 4  # Each further one is likelier to be a guess.
# With this share of its content words in one earlier sentence, a sentence is a repeat.
REPEAT_SHARE = 0.75


class Sentence(NamedTuple):
    paragraph: Prefix  # Up to this sentence's end.
    words: set[str]
    support: float


class CheckedSearch:
    """The search for one photo's paragraph. `support` gives the probability that each sentence is true of it."""

    def __init__(
        self, candidates: Candidates, support: Callable[[Sequence[str]], Sequence[float]], min_support: float
    ) -> None:
        self._candidates, self._support, self._min_support = candidates, support, min_support
        self._said: list[set[str]] = []  # Each sentence's content words.

    def run(self) -> tuple[int, ...]:
        """The paragraph's tokens."""
        while not self._candidates.is_over and (sentence := self._next_sentence()):
            self._said.append(sentence.words)
            self._candidates.accept(sentence.paragraph)
        return self._candidates.paragraph.tokens

    def _next_sentence(self) -> Sentence | None:
        """The best supported candidate of up to three rounds. One that is only just supported must face the second."""
        least, checked = self._min_support, []
        for bar in (least ** (1 / 3), least, least):
            checked += self._round()
            if supported := [it for it in checked if it.support >= bar]:
                return max(supported, key=self._merit)
        # Every photo gets a text, and its support tells the reader when that is a guess.
        return None if self._said else max(checked, key=self._merit, default=None)

    def _round(self) -> list[Sentence]:
        drawn: dict[str, Prefix] = {}
        for text, candidate in self._candidates.draw():
            if self._is_repeat(content_words(text)):
                self._candidates.reject(candidate)
            else:
                drawn[text] = candidate
            if self._said and len(drawn) == ENOUGH:
                break
        checked = list(map(Sentence, drawn.values(), map(content_words, drawn), self._support(list(drawn))))
        for sentence in checked:
            if sentence.support < self._min_support:
                self._candidates.reject(sentence.paragraph)
        return checked

    def _merit(self, sentence: Sentence) -> float:
        """Support alone would choose what is safe to say of any photo."""
        new = min(len(sentence.words.difference(*self._said)), MOST_NEW_WORDS)
        return sentence.support + LIKELIHOOD_WEIGHT * sentence.paragraph.log_prob + NEW_WORD_WEIGHT * new

    def _is_repeat(self, words: set[str]) -> bool:
        """Whether one earlier sentence has most of these words, or the paragraph has them all."""
        is_echo = any(len(words & earlier) >= REPEAT_SHARE * len(words) for earlier in self._said)
        return is_echo or (bool(self._said) and not words.difference(*self._said))
