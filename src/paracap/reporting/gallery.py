"""The report's examples (the CRL paper's Figure 5): which photos are shown, and what is marked on each."""

import base64
import io
import math
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import regex

from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.data.demo.scenes import Scene, score_facts
from paracap.inference.attention import attend
from paracap.inference.captioner import Captioner
from paracap.inference.checker import SUPPORTED
from paracap.inference.inputs import Encoded
from paracap.text.sentences import split_sentences

EXAMPLES_EACH, PHOTO_SIDE, MOST_CHARACTERS, MOST_REFERENCES = 4, 560, 1200, 3
# An attention weight is one of these, from nothing to the word's greatest. report.js reads them in base 36.
DIGITS = np.array(list("0123456789abcdefghijklmnopqrstuvwxyz"))

Prediction = Mapping[str, Any]  # A row of val.jsonl.
Support = Mapping[str, float]  # Of a paragraph's sentences.


def sentence_support(prediction: Prediction, scenes: Mapping[str, Scene] | None) -> Support:
    """What the demo drew is known, so it needs no checker. Empty if truth was not measured."""
    if scenes:
        scene = scenes[prediction["image"]]
        return {it: score_facts([it], [scene])["true"] for it in split_sentences(prediction["paragraph"])}
    return prediction.get("sentences", {}).get("truth", {})


def count_doubtful(support: Support) -> int:
    return sum(it < SUPPORTED for it in support.values())


def choose_examples(ciders: Mapping[int, float], supports: Mapping[int, Support]) -> dict[str, list[int]]:
    """Rows by their rank in truth, or else in CIDEr, under headings that claim no more. No photo comes twice."""
    if not any(supports.values()):
        ranked = sorted(ciders, key=lambda row: -ciders[row])
        return _ends_and_middle(ranked, ranked, ("Closest to the reference", "Typical", "Furthest from the reference"))
    # A paragraph that is true is not among the worst, however it is worded. One that says nothing is.
    faulty = {row for row, it in supports.items() if count_doubtful(it) or not it}
    ranked = sorted(ciders, key=lambda row: (row in faulty, -fmean(supports[row].values() or [0]), -ciders[row]))
    return _ends_and_middle(ranked, faulty, ("Best", "Typical", "Worst"))


def _ends_and_middle(ranked: list[int], may_be_last: Collection[int], titles: Sequence[str]) -> dict[str, list[int]]:
    each = min(EXAMPLES_EACH, max(len(ranked) // 3, 1))
    middle = (len(ranked) - each) // 2
    typical = ranked[middle : middle + each] if len(ranked) > 2 else []
    last = [row for row in ranked[::-1][:each] if row in may_be_last]
    return {title: rows for title, rows in zip(titles, (ranked[:each], typical, last), strict=True) if rows}


def example(bundle: Captioner, row: Prediction, item: Encoded, support: Support, photos: Path) -> dict[str, Any]:
    """The prediction, with its photo and where the model attended for each word."""
    (found,) = attend(bundle, [item], [_clipped(row["paragraph"])])
    digits = [""] * len(found.words)
    if found.weights is not None:
        levels = found.weights / found.weights.max(1, keepdims=True) * (len(DIGITS) - 1)
        digits = ["".join(word) for word in DIGITS[levels.round().astype(int)]]
    return dict(row) | {
        "photo": _data_url(photos / row["image"]),
        "fields": item.fields,
        "references": list(map(_clipped, row["references"][:MOST_REFERENCES])),
        "boxes": found.boxes.astype(float).round(3).tolist(),
        "written": list(zip(found.words, digits, mark_doubtful(found.words, support), strict=True)),
        "doubtful": count_doubtful(support),
        "why_no_attention": found.why_none,
    }


def mark_doubtful(words: Sequence[str], support: Support) -> list[float | None]:
    """For each of a paragraph's `words`, its sentence's support if that is low."""
    paragraph, ends = "".join(words), list(accumulate(map(len, words)))
    marks: list[float | None] = [None] * len(words)
    for sentence in (it for it in support if support[it] < SUPPORTED):
        for found in regex.finditer(r"\s+".join(map(regex.escape, sentence.split())), paragraph):
            for at in range(bisect_right(ends, found.start()), bisect_left(ends, found.end()) + 1):
                marks[at] = support[sentence]
    return marks


def _clipped(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"


def _data_url(path: Path) -> str | None:
    try:
        photo = open_photo(path)
    except UnreadablePhotoError:
        return None
    # A small one is enlarged too, so that the style sheet need only shrink it, which keeps its shape.
    scale = PHOTO_SIDE / max(photo.size)
    photo = photo.resize((math.ceil(photo.width * scale), math.ceil(photo.height * scale)))
    photo.info.clear()  # Pillow would copy a comment across.
    photo.save(file := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
