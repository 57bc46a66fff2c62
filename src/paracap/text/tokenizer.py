"""What training and captioning need from a tokenizer. A policy owns one, and its bundle carries it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from paracap.core.files import read_json
from paracap.text.subwords import SubwordTokenizer
from paracap.text.vocabulary import Role, SpecialIds, Vocabulary


class Tokenizer(Protocol):
    special: SpecialIds
    tokens: tuple[str, ...]  # By id.
    requirements: tuple[str, ...]  # What a bundle that holds it must also have installed.

    def __len__(self) -> int: ...

    def encode(self, text: str) -> list[int]:
        """Without the start and end tokens."""

    def decode(self, ids: Iterable[int]) -> str:
        """Prose, with special tokens left out."""

    def roles(self) -> list[Role]:
        """By id."""

    def save(self, path: Path) -> None: ...


def load_tokenizer(path: Path) -> Tokenizer:
    stored = read_json(path)
    if stored.get("kind") == "pieces":
        return SubwordTokenizer(stored["base"], stored["tokenizer"], stored["pieces"])
    return Vocabulary.load(path)
