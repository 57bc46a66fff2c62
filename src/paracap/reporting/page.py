"""Put a run's report together as one HTML file, which loads nothing and reads without its script."""

import base64
import hashlib
import io
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import regex
from jinja2 import Environment, PackageLoader, StrictUndefined

from paracap.core.files import value_digest
from paracap.core.images import UnreadablePhotoError, open_photo
from paracap.core.items import Item
from paracap.encoders.store import Store, photo_rows
from paracap.evaluation.bundle import misplace
from paracap.evaluation.gate import lead
from paracap.inference.attention import attend
from paracap.inference.captioner import Captioner
from paracap.inference.checker import SUPPORTED
from paracap.inference.inputs import Encoded
from paracap.inference.streams import batched
from paracap.metrics import names
from paracap.metrics.base import cider_warnings
from paracap.metrics.scorer import Scorer
from paracap.reporting.curves import draw_curves
from paracap.reporting.model_card import Card
from paracap.reporting.truth import score_notes, untuned_notes
from paracap.reporting.word_graph import draw_graphs

MOST_PHOTOS, FIXED_PARAGRAPH_ITEMS, MOST_BYTES_SEARCHED = 500, 192, 10**9
COMPARED = ("cider", "bleu_4", "rouge_l")
EXAMPLES_EACH, PHOTO_SIDE, MOST_CHARACTERS, MOST_REFERENCES = 4, 560, 1200, 3
# An attention weight is one of these, from nothing to the word's greatest. report.js reads them in base 36.
DIGITS = np.array(list("0123456789abcdefghijklmnopqrstuvwxyz"))


class System(NamedTuple):
    name: str
    about: str
    paragraphs: Sequence[str]


class Rival(NamedTuple):
    name: str
    about: str
    paragraphs: Mapping[str, str]  # By `input_key`, for photos that neither model was trained on.
    trouble: str | None = None  # Why it has fewer than it might.


class Run(NamedTuple):
    model: str
    version: int
    key: str  # Names all that the report was made from.
    bundle: Captioner
    card: Card
    items: Sequence[Item]
    photo_folder: Path
    store: Store
    predictions: Mapping[str, Mapping[str, Any]]  # The rows of val.jsonl, by `input_key`.
    metrics: Mapping[str, Any]
    details: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    kept_epoch: int
    rival: Rival | None

    def prediction(self, item: Item) -> Mapping[str, Any]:
        return self.predictions[input_key(item)]


def input_key(item: Item) -> str:
    """Names all that a paragraph is written from. Variants may share a photo, and a field may be corrected."""
    digests = [photo.digest for photo in item.photos]
    return value_digest([digests, dict(item.fields)]) if item.fields or digests[1:] else digests[0]


def sample(items: Sequence[Item]) -> list[int]:
    """The rows of the items that systems are compared on. They are from val, since people choose by this page."""
    return _by_content(items, "val")[:MOST_PHOTOS]


def render(run: Run) -> str:
    drawn = [run.prediction(run.items[row]) for row in sample(run.items)]
    chosen = choose_examples({row: run.prediction(run.items[row])["cider"] for row in _by_content(run.items, "val")})
    assets = {kind: (files(__package__) / f"templates/report.{kind}").read_text("utf-8") for kind in ("css", "js")}
    options: dict[str, Any] = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    template = Environment(loader=PackageLoader(__package__), autoescape=True, **options).get_template("report.html")
    return template.render(
        run=run,
        names=names,
        compared=COMPARED,
        comparisons=_comparisons(run),
        warnings=cider_warnings(COMPARED, len(drawn)),
        notes=score_notes(run.metrics["val"], run.details["val"])
        + untuned_notes(run.details.get("test", {}), ", on test"),
        curves=draw_curves(run.history, run.kept_epoch),
        gallery={title: list(_examples(run, rows)) for title, rows in chosen.items()},
        graphs=draw_graphs([it["paragraph"] for it in drawn], [it["references"][0] for it in drawn]),
        assets=assets,
        hashes={kind: base64.b64encode(hashlib.sha256(it.encode()).digest()).decode() for kind, it in assets.items()},
    )


def _comparisons(run: Run) -> list[list[dict[str, Any]]]:
    """One table, or two if the rival has not written about every photo."""
    rows = sorted(sample(run.items))  # As evaluate orders them, so that the same photos get the same intervals.
    items, rival = [run.items[row] for row in rows], run.rival

    def model(about: Sequence[Item]) -> System:
        return System(f"Version {run.version}", "this model", [run.prediction(item)["paragraph"] for item in about])

    others = _baselines(run.items, rows, model(items).paragraphs, run.store)
    if rival is None or len(shared := [item for item in items if input_key(item) in rival.paragraphs]) < 2:
        return [_table(items, model(items), *others)]
    theirs = System(rival.name, rival.about, [rival.paragraphs[input_key(item)] for item in shared])
    if len(shared) == len(items):
        return [_table(items, model(items), theirs, *others)]
    return [_table(shared, model(shared), theirs), _table(items, model(items), *others)]


def _table(items: Sequence[Item], *systems: System) -> list[dict[str, Any]]:
    """Each system's scores, and the first one's lead over each of the others."""
    scorer = Scorer(items, COMPARED)
    scores = [scorer.score(system.paragraphs) for system in systems]
    leads = [None, *(lead(scores[0]["cider"], theirs["cider"]) for theirs in scores[1:])]
    return [
        {"system": system, "scores": own.overall, "intervals": own.intervals(), "lead": ahead}
        for system, own, ahead in zip(systems, scores, leads, strict=True)
    ]


def _baselines(items: Sequence[Item], rows: Sequence[int], paragraphs: Sequence[str], store: Store) -> list[System]:
    """Three ways to write about the `rows` of `items` and `store` with no model. `paragraphs` are the model's."""
    training = _by_content(items, "train")
    searched = training[: max(MOST_BYTES_SEARCHED // store.take([0]).vectors.nbytes, 1)]
    nearest = [items[searched[it]].references[0] for it in _nearest(store, rows, searched)]
    fixed = fixed_paragraph([items[row] for row in training[:FIXED_PARAGRAPH_ITEMS]])
    return [
        System("Nearest photo", f"the text of the most alike of {len(searched):,} training photos", nearest),
        System("Fixed paragraph", "one typical training text for every photo", [fixed] * len(rows)),
        System("Wrong photo", "the model's paragraphs, each moved to another photo", misplace(paragraphs)),
    ]


def _by_content(items: Sequence[Item], split: str) -> list[int]:
    """A split's rows, in an order whose start is as good as a random draw and is the same for every model."""
    return sorted((row for row, it in enumerate(items) if it.split == split), key=lambda row: items[row].photo.digest)


def fixed_paragraph(training: Sequence[Item]) -> str:
    """Of the first third's texts, the one that scores the best CIDEr on the other items."""
    count = max(len(training) // 3, 1)
    candidates, scorer = [it.references[0] for it in training[:count]], Scorer(training[count:] or training, ["cider"])
    return max(candidates, key=lambda text: scorer.score([text] * len(scorer.items))["cider"].overall)


def _nearest(store: Store, rows: Sequence[int], searched: Sequence[int]) -> list[int]:
    """For each of `rows`, its nearest's place in `searched`: by the cosine, once what all photos share is removed."""
    sought, known = (np.vstack([store.take(batch).pooled() for batch in batched(it, 64)]) for it in (rows, searched))
    centre = known.mean(0)
    known = known - centre
    return ((sought - centre) @ known.T / np.linalg.norm(known, axis=1).clip(1e-9)).argmax(1).tolist()


def choose_examples(scores: Mapping[int, float]) -> dict[str, list[int]]:
    """Rows for the gallery (the CRL paper's Figure 5), by rank alone. No photo comes twice."""
    ranked = sorted(scores, key=lambda row: -scores[row])
    each = min(EXAMPLES_EACH, max(len(ranked) // 3, 1))
    middle = (len(ranked) - each) // 2
    typical = ranked[middle : middle + each] if len(ranked) > 2 else []
    groups = {"Best": ranked[:each], "Typical": typical, "Worst": ranked[::-1][:each]}
    return {title: rows for title, rows in groups.items() if rows}


def _examples(run: Run, rows: list[int]) -> Iterator[dict[str, Any]]:
    """Each row's prediction, with its photo and where the model attended for each word."""
    predictions = [run.prediction(run.items[row]) for row in rows]
    photos, most = photo_rows(run.items), run.bundle.manifest.photos
    read = [Encoded(run.store.take(photos[row][:most]), fields=run.bundle.known(run.items[row].fields)) for row in rows]
    attended = attend(run.bundle, read, [_clipped(row["paragraph"]) for row in predictions])
    for row, item, found in zip(predictions, read, attended, strict=True):
        digits, support = [""] * len(found.words), row.get("sentences", {}).get("truth", {})
        if found.weights is not None:
            levels = found.weights / found.weights.max(1, keepdims=True) * (len(DIGITS) - 1)
            digits = ["".join(word) for word in DIGITS[levels.round().astype(int)]]
        yield dict(row) | {
            "photo": _data_url(run.photo_folder / row["image"]),
            "fields": item.fields,
            "references": list(map(_clipped, row["references"][:MOST_REFERENCES])),
            "boxes": found.boxes.astype(float).round(3).tolist(),
            "written": list(zip(found.words, digits, mark_doubtful(found.words, support), strict=True)),
            "why_no_attention": found.why_none,
        }


def mark_doubtful(words: Sequence[str], support: Mapping[str, float]) -> list[float | None]:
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
    photo.thumbnail((PHOTO_SIDE, PHOTO_SIDE))
    photo.info.clear()  # Pillow would copy a comment across.
    photo.save(file := io.BytesIO(), "JPEG", quality=82)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
