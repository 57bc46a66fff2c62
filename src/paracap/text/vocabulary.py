"""The word tokenizer: a token for each word and punctuation mark that the training texts use often enough."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from paracap.core.files import read_json, write_json
from paracap.text.truecasing import learn_typography
from paracap.text.typography import Typography
from paracap.text.words import SENTENCE_ENDS, WIDE_CLOSERS, is_trailer, join_words, split_words

PAD, START, END, UNKNOWN = range(4)
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unknown>")
NEVER_WRITTEN = (PAD, START, UNKNOWN)


class SpecialIds(NamedTuple):
    """A tokenizer's control tokens. The first three must differ."""

    pad: int
    start: int
    end: int
    never_written: tuple[int, ...]  # Every control token but `end`.


class Role(NamedTuple):
    """A token's part in a sentence."""

    is_word: bool = False  # It begins one.
    is_stop: bool = False
    is_trailer: bool = False  # It may follow a stop within the same sentence, as a closing bracket does.
    is_short: bool = False  # A stop after it may be a decimal point, or an abbreviation's.


class Vocabulary:
    special = SpecialIds(PAD, START, END, NEVER_WRITTEN)
    requirements: tuple[str, ...] = ()

    def __init__(self, words: Sequence[str], typography: Typography | None = None, closers: Iterable[str] = ()) -> None:
        self.words = tuple(words)
        self.typography = typography
        # More words that leave an ended sentence ended. They are stored, since a bundle must go on writing as it did.
        self.closers = tuple(closers)
        self.tokens = SPECIAL_TOKENS + self.words
        self._ids = {word: index for index, word in enumerate(self.words, len(SPECIAL_TOKENS))}

    @classmethod
    def build(cls, texts: Iterable[str], min_count: int) -> Self:
        texts = list(texts)
        words = cls.from_counts(Counter(word for text in texts for word in split_words(text)), min_count).words
        return cls(words, learn_typography(texts, words, min_count), (mark for mark in WIDE_CLOSERS if mark in words))

    @classmethod
    def from_counts(cls, counts: Counter[str], min_count: int) -> Self:
        frequent = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(frequent, key=lambda word: (-counts[word], word)))

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = read_json(path)
        typography = Typography.from_json(stored["typography"]) if "typography" in stored else None
        return cls(stored["words"], typography, stored.get("closers", ()))

    def save(self, path: Path) -> None:
        write_json(path, self.to_json())

    def to_json(self) -> dict[str, Any]:
        learned = {"typography": self.typography and self.typography.to_json(), "closers": self.closers}
        return {"kind": "words", "words": self.words} | {key: it for key, it in learned.items() if it}

    def __len__(self) -> int:
        return len(self.tokens)

    def roles(self) -> list[Role]:
        short = {word for _, word in self.typography.abbreviations} if self.typography else set()
        return [Role()] * len(SPECIAL_TOKENS) + [
            Role(word[:1].isalnum(), word in SENTENCE_ENDS, is_trailer(word) or word in self.closers, word in short)
            for word in self.words
        ]

    def for_item(self, fields: Mapping[str, str]) -> Self:
        return self

    def encode(self, text: str) -> list[int]:
        return self._look_up(split_words(text))

    def encode_field(self, name: str, value: str) -> list[int]:
        return self.encode(value)

    def decode(self, ids: Iterable[int]) -> str:
        tokens = self._words(ids)
        if self.typography:
            return self.typography.write(tokens)
        # Italian, Polish and Swedish have the word "i" too, and keep it small.
        return join_words(tokens, capital_i="the" in self._ids)

    def _look_up(self, words: Iterable[str]) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in words]

    def _words(self, ids: Iterable[int]) -> list[str]:
        return [self.tokens[index] for index in ids if index >= len(SPECIAL_TOKENS)]
