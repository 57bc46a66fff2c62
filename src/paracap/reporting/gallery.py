"""The best, the typical and the worst photos, each with its texts and its attention: the CRL paper's Figure 5."""

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.inference.attention import Attended, attend
from paracap.inference.captioner import Captioner
from paracap.inference.encoder import Regions

EACH = 4
PHOTO_SIDE = 560
MOST_CHARACTERS, MOST_REFERENCES = 1200, 3
# A weight is one of these, from nothing to the word's greatest. report.js reads them in base 36.
DIGITS = np.array(list("0123456789abcdefghijklmnopqrstuvwxyz"))


class Exhibit(NamedTuple):
    name: str
    cider: float
    photo: str | None  # A data URL. None if the file cannot be read now.
    references: list[str]
    unsupported: list[str]
    boxes: list[list[float]]
    words: list[tuple[str, str]]  # Each with a digit for each box, or with none.
    why_no_attention: str | None


def choose(ciders: Sequence[float]) -> dict[str, list[int]]:
    """By rank alone. No photo comes twice."""
    ranked = sorted(range(len(ciders)), key=lambda row: -ciders[row])
    each = min(EACH, max(len(ranked) // 3, 1))
    middle = (len(ranked) - each) // 2
    typical = ranked[middle : middle + each] if len(ranked) > 2 else []
    groups = {"Best": ranked[:each], "Typical": typical, "Worst": ranked[::-1][:each]}
    return {title: rows for title, rows in groups.items() if rows}


def exhibit(
    bundle: Captioner, predictions: Sequence[Mapping[str, Any]], regions: Regions, folder: Path
) -> list[Exhibit]:
    """`predictions` are rows of a file in reports/predictions, and `regions` are their photos'."""
    attended = attend(bundle, regions, [_clipped(row["paragraph"]) for row in predictions])
    return [
        Exhibit(
            name=row["image"],
            cider=row["cider"],
            photo=_thumbnail(folder / row["image"]),
            references=[_clipped(text) for text in row["references"][:MOST_REFERENCES]],
            unsupported=row.get("unsupported", []),
            boxes=found.boxes.astype(float).round(3).tolist(),
            words=list(zip(found.words, _digits(found), strict=True)),
            why_no_attention=found.why_none,
        )
        for row, found in zip(predictions, attended, strict=True)
    ]


def _digits(found: Attended) -> list[str]:
    if found.weights is None:
        return [""] * len(found.words)
    levels = (found.weights / found.weights.max(1, keepdims=True) * (len(DIGITS) - 1)).round().astype(int)
    return ["".join(row) for row in DIGITS[levels]]


def _clipped(text: str) -> str:
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}…"


def _thumbnail(path: Path) -> str | None:
    try:
        photo = open_photo(path)
    except UnreadablePhotoError:
        return None
    photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    photo.info.clear()  # Pillow would copy a comment across.
    photo.save(file := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
