"""What training and captioning need from a tokenizer. A policy owns one, and its bundle carries it."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Protocol, Self

from paracap.core.files import read_json
from paracap.text.placeholders import FieldVocabulary
from paracap.text.subwords import SubwordTokenizer
from paracap.text.vocabulary import Role, SpecialIds, Vocabulary


class Tokenizer(Protocol):
    special: SpecialIds
    tokens: tuple[str, ...]  # By id.
    requirements: tuple[str, ...]  # What a bundle that holds it must also have installed.

    def __len__(self) -> int: ...

    def for_item(self, fields: Mapping[str, str]) -> Self:
        """For the texts about one item. Its ids are the same, but a placeholder for a field is that item's words.

        A placeholder that the item does not fill is the token "", and is never written.
        """

    def encode(self, text: str) -> list[int]:
        """Without the start and end tokens."""

    def encode_field(self, name: str, value: str) -> list[int]:
        """A field as the policy reads it."""

    def decode(self, ids: Iterable[int]) -> str:
        """Prose, with special tokens left out."""

    def roles(self) -> list[Role]:
        """By id."""

    def save(self, path: Path) -> None: ...


def load_tokenizer(path: Path) -> Tokenizer:
    stored = read_json(path)
    if stored.get("kind") == "pieces":
        return SubwordTokenizer(stored["base"], stored["tokenizer"], stored["pieces"])
    words = Vocabulary.load(path)
    return FieldVocabulary(words, stored["lower_case_fields"]) if "lower_case_fields" in stored else words
