"""A pretrained language model's tokenizer, in the place of a vocabulary of words.

It keeps only the pieces that the training texts use. An output layer over all the others would be a fifth of the work.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tokenizers import Tokenizer

from paracap.core.files import write_json
from paracap.text.vocabulary import SPECIAL_TOKENS, UNKNOWN, Role, Vocabulary
from paracap.text.words import CLOSERS, SENTENCE_ENDS, is_trailer, is_unspaced


class PieceVocabulary(Vocabulary):
    requirements = ("tokenizers>=0.22",)

    def __init__(self, base: str, tokenizer: str, pieces: Sequence[int]) -> None:
        """`tokenizer` is the text of the tokenizer.json of the model `base`, and `pieces` are that model's ids."""
        self.base = base
        self.pieces = tuple(pieces)
        self._source = tokenizer
        self._tokenizer = Tokenizer.from_str(tokenizer)
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A text that spells out a control token, such as <|endoftext|>, is still only text.
        self._tokenizer.encode_special_tokens = True
        self._own_ids = {piece: index for index, piece in enumerate(self.pieces, len(SPECIAL_TOKENS))}
        super().__init__([str(self._tokenizer.id_to_token(piece)) for piece in self.pieces])

    @classmethod
    def of_texts(cls, base: str, tokenizer: str, texts: Iterable[str]) -> Self:
        cut = cls(base, tokenizer, ()).cut
        return cls(base, tokenizer, sorted({piece for text in texts for piece in cut(text)}))

    def save(self, path: Path) -> None:
        write_json(path, {"kind": "pieces", "base": self.base, "pieces": self.pieces, "tokenizer": self._source})

    def cut(self, text: str) -> list[int]:
        """The base's own ids. A space goes first, so that the first word is cut as it would be anywhere else."""
        return self._tokenizer.encode("".join(f" {word}" for word in text.split()), add_special_tokens=False).ids

    def encode(self, text: str) -> list[int]:
        return [self._own_ids.get(piece, UNKNOWN) for piece in self.cut(text)]

    def decode(self, ids: Iterable[int]) -> str:
        pieces = [self.pieces[index - len(SPECIAL_TOKENS)] for index in ids if index >= len(SPECIAL_TOKENS)]
        # A piece may be some of a character's bytes, and the policy may not write the rest.
        return " ".join(self._tokenizer.decode(pieces).replace("\ufffd", "").split())

    def roles(self) -> list[Role]:
        # Each after another piece, since SentencePiece drops the space that opens a text.
        first = self.cut("a")
        texts = self._tokenizer.decode_batch([[*first, piece] for piece in self.pieces])
        opening = len(self._tokenizer.decode(first))
        return [_role(text[opening:]) for text in texts]


def _role(piece: str) -> Role:
    bare = piece.removeprefix(" ")
    return Role(
        is_word=bare[:1].isalnum() and (bare != piece or is_unspaced(bare)),
        is_stop=piece.rstrip(CLOSERS)[-1:] in SENTENCE_ENDS,
        is_trailer=is_trailer(piece),
        is_short=bare[-1:].isdigit() or (len(bare) == 1 and bare.isupper()),
    )
