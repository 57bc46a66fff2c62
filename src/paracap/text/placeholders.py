"""A word vocabulary with a placeholder for each field, so that a policy can write a name that it never saw.

Where a training text has the whole of one of its item's fields, the policy learns that field's placeholder. In
decoding, the placeholder is the words of the item at hand.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from paracap.text.vocabulary import Vocabulary
from paracap.text.words import split_as_typed, split_words

MOST_FIELD_CHARACTERS = 200  # A policy reads no further, and a longer field is never copied whole.
LEAST_ITEMS = 5  # A word that only fields have is learned if this many items have it.
POSSESSIVE = ("'", "s")


class FieldVocabulary(Vocabulary):
    def __init__(self, words: Vocabulary, lower_case: Mapping[str, bool]) -> None:
        """`lower_case` says of each field whether the texts write it in small letters, as they do a colour."""
        extra = [*POSSESSIVE, *map(_placeholder, lower_case)]
        super().__init__(list(dict.fromkeys([*words.words, *extra])), words.typography, words.closers)
        self.lower_case = dict(lower_case)
        self._written: dict[int, list[str]] = {}  # For one item, the words that each placeholder stands for.
        self._phrases: dict[tuple[str, ...], list[int]] = {}  # And the other way round, the longest first.

    @classmethod
    def learn(cls, words: Vocabulary, names: Sequence[str], examples: Sequence[tuple[Mapping[str, str], str]]) -> Self:
        """`examples` are the training items' fields and texts."""
        counts, small, as_given = Counter[str](), Counter[str](), Counter[str]()
        for fields, text in examples:
            values, typed = _copyable(fields), _spaced(text)
            counts.update({word for value in fields.values() for word in split_words(value[:MOST_FIELD_CHARACTERS])})
            for name, value in values.items():
                if (given := _spaced(value)) != given.lower():
                    small[name] += typed.count(given.lower())
                    as_given[name] += typed.count(given)
        more = Vocabulary.from_counts(counts, LEAST_ITEMS).words
        # Short of a majority, since any word has a capital at the start of a sentence.
        lower_case = {name: 2 * small[name] > as_given[name] for name in names}
        return cls(Vocabulary([*words.words, *more], words.typography, words.closers), lower_case)

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"lower_case_fields": self.lower_case}

    def for_item(self, fields: Mapping[str, str]) -> Self:
        item, values, tokens = copy.copy(self), _copyable(fields), list(self.tokens)
        written, phrases = dict[int, list[str]](), dict[tuple[str, ...], list[int]]()
        for name, is_lower_case in self.lower_case.items():
            token = self._ids[_placeholder(name)]
            tokens[token], written[token] = values.get(name, ""), []
            if words := split_words(tokens[token]):
                # A word that training never saw may be a name, even in such a field.
                is_common = is_lower_case and all(word in self._ids for word in words)
                written[token] = words if is_common else [tokens[token]]
                phrases.setdefault(tuple(words), [token])
                phrases.setdefault((*words[:-1], f"{words[-1]}'s"), [token, *(self._ids[it] for it in POSSESSIVE)])
        item.tokens, item._written = tuple(tokens), written
        item._phrases = dict(sorted(phrases.items(), key=lambda it: -len(it[0])))
        unfilled = (token for token, words in written.items() if not words)
        item.special = self.special._replace(never_written=(*Vocabulary.special.never_written, *unfilled))
        return item

    def encode(self, text: str) -> list[int]:
        words, ids, at = tuple(split_words(text)), [], 0
        while at < len(words):
            phrase = next((it for it in self._phrases if words[at : at + len(it)] == it), None)
            ids += self._phrases[phrase] if phrase else self._look_up([words[at]])
            at += len(phrase) if phrase else 1
        return ids

    def encode_field(self, name: str, value: str) -> list[int]:
        return self._look_up([_placeholder(name), *split_words(value)])

    def _words(self, ids: Iterable[int]) -> list[str]:
        as_words = super()._words
        return [word for token in ids for word in self._written.get(token, as_words([token]))]


def _placeholder(name: str) -> str:
    """It begins as a word does, and no word has a space."""
    return f"field {name}"


def _copyable(fields: Mapping[str, str]) -> dict[str, str]:
    fitting = {name: value for name, value in fields.items() if len(value) <= MOST_FIELD_CHARACTERS}
    return {name: " ".join(value.split()) for name, value in fitting.items() if any(map(str.isalnum, value))}


def _spaced(text: str) -> str:
    """With a space on each side of each token, so that a substring is a run of whole ones."""
    return "".join(f" {form} " for _, form, _ in split_as_typed(text))
