"""Where a bundle looked as it wrote each word, found by feeding it the paragraph again."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from paracap.inference.backend import Floats
from paracap.inference.captioner import Captioner
from paracap.inference.inputs import Encoded
from paracap.text.tokenizer import Tokenizer
from paracap.text.words import split_as_typed

NO_ATTENTION = "This model sees a photo only as a whole, so it has no attention to show."
NO_OUTPUT = "This model does not say where in the photo it looked, so it has no attention to show."
NO_BOXES = "This model's regions do not say where in the photo they are, so its attention cannot be shown."


class Attended(NamedTuple):
    words: list[str]  # Each with its punctuation and the space after it, so that "".join(words) is the paragraph.
    boxes: Floats  # [regions, 4]: left, top, right and bottom of the upright photo, from 0 to 1. No padding.
    weights: Floats | None  # [words, regions], each row summing to 1
    why_none: str | None = None  # A sentence for the user, where there are no weights.


def attend(captioner: Captioner, items: Sequence[Encoded], paragraphs: Sequence[str]) -> list[Attended]:
    """For each item, the attention on its main photo behind each word of its paragraph."""
    shown = [np.flatnonzero(item.regions.mask[0]) for item in items]
    boxes = [item.regions.boxes[0, regions] for item, regions in zip(items, shown, strict=True)]
    if "attention" not in captioner.decoder.step.outputs:
        return [Attended(split_for_pointing(it)[0], boxes[row], None, NO_OUTPUT) for row, it in enumerate(paragraphs)]
    special, tokenizers = captioner.vocabulary.special, [captioner.vocabulary.for_item(it.fields) for it in items]
    encoded = [tokenizer.encode(paragraph) for tokenizer, paragraph in zip(tokenizers, paragraphs, strict=True)]
    # The step that reads one token is the one that writes the next.
    fed = np.full((max(map(len, encoded)) + 1, len(encoded)), special.pad)
    for row, ids in enumerate(encoded):
        fed[: len(ids) + 1, row] = [special.start, *ids]
    backend, rows = captioner.begin(items), np.arange(len(encoded))
    steps = np.stack([backend.step(tokens, rows, "attention") for tokens in fed], axis=1)
    return [
        _by_word(tokenizers[row], paragraphs[row], boxes[row], steps[row][: len(ids) + 1, shown[row]])
        for row, ids in enumerate(encoded)
    ]


def _by_word(tokenizer: Tokenizer, text: str, boxes: Floats, by_token: Floats) -> Attended:
    words, spans = split_for_pointing(text)
    if (boxes == boxes[0]).all():
        return Attended(words, boxes, None, NO_BOXES)
    if (by_token == by_token[:, :1]).all():
        return Attended(words, boxes, None, NO_ATTENTION)
    weights = np.empty((len(words), len(boxes)), np.float32)
    for row, (start, end) in enumerate(spans):
        # Counting the tokens before a place works for any tokenizer. A subword may hold two words, as in Chinese.
        after = int(np.clip(len(tokenizer.encode(text[:end])), 1, len(by_token)))
        first = min(len(tokenizer.encode(text[:start])), after - 1)
        weights[row] = by_token[first:after].sum(0)
    return Attended(words, boxes, weights / weights.sum(1, keepdims=True))


def split_for_pointing(text: str) -> tuple[list[str], list[tuple[int, int]]]:
    """The text cut into words with their punctuation and spaces, and where each word's own letters are."""
    spans, at = [], 0
    for gap, typed, _ in split_as_typed(text):
        at += len(gap) + len(typed)
        if typed[0].isalnum():
            spans.append((at - len(typed), at))
    if not spans:
        return ([text], [(0, len(text))]) if text else ([], [])
    cuts = [text.rfind(" ", end, start) + 1 or start for (_, end), (start, _) in pairwise(spans)]
    return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])], spans
