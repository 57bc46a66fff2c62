"""The tokenizer that ships in a bundle: text to ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from paracap.files import read_json, write_json
from paracap.text.habits import learn_typography
from paracap.text.typography import Typography
from paracap.text.words import SENTENCE_ENDS, is_trailer, join_words, split_words

PAD, START, END, UNKNOWN = range(4)
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unknown>")
NEVER_WRITTEN = (PAD, START, UNKNOWN)


class Role(NamedTuple):
    is_word: bool = False  # It begins one.
    is_stop: bool = False
    is_trailer: bool = False
    is_short: bool = False  # A stop after it may be a decimal point, or an abbreviation's.


class Vocabulary:
    requirements: tuple[str, ...] = ()  # What a bundle that holds it must also have installed.

    def __init__(self, words: Sequence[str], typography: Typography | None = None) -> None:
        self.words = tuple(words)
        self.typography = typography
        self._tokens = SPECIAL_TOKENS + self.words
        self._ids = {word: index for index, word in enumerate(self.words, len(SPECIAL_TOKENS))}

    @classmethod
    def build(cls, texts: Iterable[str], min_count: int) -> Self:
        texts = list(texts)
        words = cls.from_counts(Counter(word for text in texts for word in split_words(text)), min_count).words
        return cls(words, learn_typography(texts, words, min_count))

    @classmethod
    def from_counts(cls, counts: Counter[str], min_count: int) -> Self:
        frequent = [word for word, count in counts.items() if count >= min_count]
        return cls(sorted(frequent, key=lambda word: (-counts[word], word)))

    @classmethod
    def load(cls, path: Path) -> "Vocabulary":
        stored = read_json(path)
        if stored.get("kind") == "pieces":
            from paracap.text.pieces import PieceVocabulary  # Only such a bundle needs the tokenizers package.

            return PieceVocabulary(stored["base"], stored["tokenizer"], stored["pieces"])
        return cls(stored["words"], Typography.from_json(stored["typography"]) if "typography" in stored else None)

    def save(self, path: Path) -> None:
        learned = {"typography": self.typography.to_json()} if self.typography else {}
        write_json(path, {"kind": "words", "words": self.words} | learned)

    def __len__(self) -> int:
        return len(self._tokens)

    def roles(self) -> list[Role]:
        """For each of `words`."""
        short = {word for _, word in self.typography.abbreviations} if self.typography else set()
        return [Role(word[:1].isalnum(), word in SENTENCE_ENDS, is_trailer(word), word in short) for word in self.words]

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(word, UNKNOWN) for word in split_words(text)]

    def decode(self, ids: Iterable[int]) -> str:
        tokens = [self._tokens[index] for index in ids if index >= len(SPECIAL_TOKENS)]
        if self.typography:
            return self.typography.write(tokens)
        # Italian, Polish and Swedish have the word "i" too, and keep it small.
        return join_words(tokens, capital_i="the" in self._ids)
