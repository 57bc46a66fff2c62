"""The best, the typical and the worst photos, each with its texts and its attention: the CRL paper's Figure 5."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.inference.attention import attend
from paracap.inference.captioner import Captioner
from paracap.inference.encoder import Regions

EACH, PHOTO_SIDE, MOST_CHARACTERS, MOST_REFERENCES = 4, 560, 1200, 3
# A weight is one of these, from nothing to the word's greatest. report.js reads them in base 36.
DIGITS = np.array(list("0123456789abcdefghijklmnopqrstuvwxyz"))


def choose(scores: Sequence[float]) -> dict[str, list[int]]:
    """By rank alone. No photo comes twice."""
    ranked = sorted(range(len(scores)), key=lambda row: -scores[row])
    each = min(EACH, max(len(ranked) // 3, 1))
    middle = (len(ranked) - each) // 2
    typical = ranked[middle : middle + each] if len(ranked) > 2 else []
    groups = {"Best": ranked[:each], "Typical": typical, "Worst": ranked[::-1][:each]}
    return {title: rows for title, rows in groups.items() if rows}


def examples(
    bundle: Captioner, predictions: Sequence[Mapping[str, Any]], regions: Regions, folder: Path
) -> Iterator[dict[str, Any]]:
    """Rows of a file in reports/predictions, with what the template draws of each. `regions` are their photos'."""
    attended = attend(bundle, regions, [_clipped(row["paragraph"]) for row in predictions])
    for row, found in zip(predictions, attended, strict=True):
        digits = [""] * len(found.words)
        if found.weights is not None:
            levels = found.weights / found.weights.max(1, keepdims=True) * (len(DIGITS) - 1)
            digits = ["".join(word) for word in DIGITS[levels.round().astype(int)]]
        yield dict(row) | {
            "photo": _data_url(folder / row["image"]),
            "references": list(map(_clipped, row["references"][:MOST_REFERENCES])),
            "boxes": found.boxes.astype(float).round(3).tolist(),
            "words": list(zip(found.words, digits, strict=True)),
            "why_no_attention": found.why_none,
        }


def _clipped(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"


def _data_url(path: Path) -> str | None:
    try:
        photo = open_photo(path)
    except UnreadablePhotoError:
        return None
    photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    photo.info.clear()  # Pillow would copy a comment across.
    photo.save(file := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
