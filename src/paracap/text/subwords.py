"""The subword tokenizer: a pretrained language model's own.

Its ids are paracap's four control tokens, and then those of the model's subwords that may be written.
"""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

from paracap.core.files import write_json
from paracap.text.vocabulary import SPECIAL_TOKENS, UNKNOWN, Role, Vocabulary
from paracap.text.words import CLOSERS, SENTENCE_ENDS, is_trailer, is_unspaced


class SubwordTokenizer:
    special = Vocabulary.special
    requirements: tuple[str, ...] = ("tokenizers>=0.22",)

    def __init__(self, base: str, tokenizer: str, base_ids: Sequence[int]) -> None:
        """`tokenizer` is the text of the tokenizer.json of the model `base`, and `base_ids` are the subwords kept."""
        from tokenizers import Tokenizer  # Only a bundle with subwords requires it.

        self.base = base
        self.base_ids = tuple(base_ids)
        self._source = tokenizer
        self._tokenizer = Tokenizer.from_str(tokenizer)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A text that spells out a control token, such as <|endoftext|>, is still only text.
        self._tokenizer.encode_special_tokens = True
        self._own_ids = {subword: index for index, subword in enumerate(self.base_ids, len(SPECIAL_TOKENS))}
        self.tokens = (*SPECIAL_TOKENS, *(str(self._tokenizer.id_to_token(subword)) for subword in self.base_ids))

    def save(self, path: Path) -> None:
        write_json(path, {"kind": "pieces", "base": self.base, "pieces": self.base_ids, "tokenizer": self._source})

    def __len__(self) -> int:
        return len(self.tokens)

    def base_encode(self, text: str) -> list[int]:
        """The base's own ids. A space goes first, so that the first word is split as it is anywhere else."""
        return self._tokenizer.encode("".join(f" {word}" for word in text.split()), add_special_tokens=False).ids

    def for_item(self, fields: Mapping[str, str]) -> Self:
        """Subwords can spell anything already."""
        return self

    def encode(self, text: str) -> list[int]:
        return [self._own_ids.get(subword, UNKNOWN) for subword in self.base_encode(text)]

    def encode_field(self, name: str, value: str) -> list[int]:
        """A line of the prompt. The value is split as it is in a text, which makes it easy to copy."""
        label = self._tokenizer.encode(f"\n{name}:", add_special_tokens=False).ids
        return [self._own_ids.get(subword, UNKNOWN) for subword in label] + self.encode(value)

    def decode(self, ids: Iterable[int]) -> str:
        subwords = [self.base_ids[index - len(SPECIAL_TOKENS)] for index in ids if index >= len(SPECIAL_TOKENS)]
        # A subword may be some of a character's bytes, and the policy may not write the rest.
        return " ".join(self._tokenizer.decode(subwords).replace("\ufffd", "").split())

    def roles(self) -> list[Role]:
        # Each after another subword, since SentencePiece drops the space that opens a text.
        first = self.base_encode("a")
        texts = self._tokenizer.decode_batch([[*first, subword] for subword in self.base_ids])
        opening = len(self._tokenizer.decode(first))
        return [Role()] * len(SPECIAL_TOKENS) + [_role(text[opening:]) for text in texts]


def _role(subword: str) -> Role:
    bare = subword.removeprefix(" ")
    return Role(
        is_word=bare[:1].isalnum() and (bare != subword or is_unspaced(bare)),
        is_stop=subword.rstrip(CLOSERS)[-1:] in SENTENCE_ENDS,
        is_trailer=is_trailer(subword),
        is_short=bare[-1:].isdigit() or (len(bare) == 1 and bare.isupper()),
    )
