"""Cut prose into the lower-case words and punctuation that a policy writes, and join them into prose again."""

from collections.abc import Iterable

import regex

# These scripts put no spaces between words, so each character is a token.
_SPACED_BY_PHRASE = r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
UNSPACED_SCRIPTS = rf"\p{{Han}}\p{{Hiragana}}\p{{Katakana}}ー{_SPACED_BY_PHRASE}"
# In Thai and its like a space ends a phrase, as a comma would, so it is a token too.
_PHRASE_BREAK = rf"(?<=[{_SPACED_BY_PHRASE}]) (?=[{_SPACED_BY_PHRASE}])"
_LETTERS = rf"[\w--[{UNSPACED_SCRIPTS}]]+"
_INITIALS = r"(?:\p{Ll}\.){2,}(?!\w)"
_WORD = rf"{_LETTERS}(?:(?:['-]|(?<=\d)[.,:/](?=\d)){_LETTERS})*(?:(?<=s)')?"
_TOKEN = regex.compile(rf"(?V1){_INITIALS}|{_WORD}|\X")
_TYPED_TOKEN = regex.compile(rf"(?V1i-f)(\s*+)({_INITIALS}|{_WORD}|\X)")
_OTHER_SPACE = regex.compile(rf"(?!{_PHRASE_BREAK}) ")
_TAKES_NO_SPACE = regex.compile(rf"[ {UNSPACED_SCRIPTS}\u3000-\u303f\uff00-\uff65]")
_PLAIN_QUOTES = str.maketrans("‘’“”", "''\"\"")

SENTENCE_ENDS = frozenset(".!?。！？।؟۔։።။។")
CLOSERS = "\"'”’»)]"  # They may follow a sentence's stop.
WIDE_CLOSERS = "」』）】》〉〕］｣"  # So may these, in Chinese and Japanese.
# Thai and Lao have no full stop. A sentence ends at a space, or with the text.
UNMARKED_END = r"(?<=[\p{Thai}\p{Lao}])(?=\s+[\p{Thai}\p{Lao}]|\s*$)"
CLOSING = SENTENCE_ENDS | frozenset(",;:)]%/،؛")
OPENING = frozenset("([$£#/¿¡")
# U+FFFD is a symbol too, but stands for part of any character.
_TRAILER = regex.compile(rf"(?V1)[[{regex.escape(CLOSERS)}\p{{So}}\p{{Sk}}\u200d\ufe0f]--\ufffd]+")


def split_words(text: str) -> list[str]:
    chunks = _OTHER_SPACE.split(" ".join(text.lower().translate(_PLAIN_QUOTES).split()))
    return [token for chunk in chunks for token in _TOKEN.findall(chunk)]


def split_as_typed(text: str) -> list[tuple[str, str, str]]:
    """Each token, after the white space before it and the form that it was typed in."""
    found = _TYPED_TOKEN.finditer(text.translate(_PLAIN_QUOTES))
    return [(it[1], text[it.start(2) : it.end()], it[2].lower()) for it in found]


def is_unspaced(token: str) -> bool:
    return _TAKES_NO_SPACE.match(token) is not None


def is_trailer(token: str) -> bool:
    """A closing quotation mark, a bracket or an emoji, which leaves an ended sentence ended."""
    return _TRAILER.fullmatch(token) is not None


def join_words(tokens: Iterable[str], capital_i: bool = True) -> str:
    """By fixed rules, for a vocabulary that has no typography."""
    pieces: list[str] = []
    sentence_start, in_quotes, glued = True, False, True
    for token in tokens:
        if token == '"':
            in_quotes = not in_quotes
        unspaced = is_unspaced(token)
        if not (glued or unspaced or token in CLOSING or (token == '"' and not in_quotes)):
            pieces.append(" ")
        glued = unspaced or token in OPENING or (token == '"' and in_quotes)
        pieces.append(token.capitalize() if sentence_start or (capital_i and token == "i") else token)
        sentence_start = token in SENTENCE_ENDS or (sentence_start and not token[0].isalnum())
    return "".join(pieces)
