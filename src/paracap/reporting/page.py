"""Put a run's report together as one HTML file, which loads nothing and reads without its script."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paracap.core.files import value_digest
from paracap.core.items import Item
from paracap.data.demo.scenes import Scene
from paracap.encoders.store import Store, photo_rows
from paracap.evaluation.bundle import misplace
from paracap.evaluation.controls import leads
from paracap.inference.captioner import Captioner
from paracap.inference.inputs import Encoded
from paracap.inference.streams import batched
from paracap.metrics import names
from paracap.metrics.base import cider_warnings
from paracap.metrics.scorer import Scorer
from paracap.reporting.curves import draw_curves, gap_causes
from paracap.reporting.gallery import choose_examples, count_doubtful, example, sentence_support
from paracap.reporting.markup import templates
from paracap.reporting.model_card import Card
from paracap.reporting.truth import score_notes, untuned_notes
from paracap.reporting.word_graph import draw_graphs

MOST_PHOTOS, FIXED_PARAGRAPH_ITEMS, MOST_BYTES_SEARCHED = 500, 192, 10**9
COMPARED = ("cider", "bleu_4", "rouge_l")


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
    settings: Mapping[str, object]  # Those that it was trained under, by their dotted keys.
    hardware: str  # Such as "the CPU in bf16". Empty if that is not on record.
    scenes: Mapping[str, Scene] | None  # What each photo holds, when the data is the demo.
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
    """With an empty place for `with_verdict`."""
    drawn = [run.prediction(run.items[row]) for row in sample(run.items)]
    assets = {kind: (files(__package__) / f"templates/report.{kind}").read_text("utf-8") for kind in ("css", "js")}
    template = templates().get_template("report.html")
    return template.render(
        run=run,
        names=names,
        compared=COMPARED,
        comparisons=_comparisons(run),
        warnings=cider_warnings(COMPARED, len(drawn)),
        notes=score_notes(run.metrics["val"], run.details["val"])
        + untuned_notes(run.details.get("test", {}), ", on test"),
        curves=draw_curves(run.history, run.kept_epoch),
        gap_causes=gap_causes(run.bundle.manifest, run.items, run.settings, run.hardware),
        gallery=_gallery(run),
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
    gains = [None, *(leads(scores[0], theirs, items)["cider"] for theirs in scores[1:])]
    return [
        {"system": system, "scores": own.overall, "intervals": own.intervals(), "lead": ahead}
        for system, own, ahead in zip(systems, scores, gains, strict=True)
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


def _gallery(run: Run) -> dict[str, Any]:
    predictions = {row: run.prediction(run.items[row]) for row in _by_content(run.items, "val")}
    supports = {row: sentence_support(it, run.scenes) for row, it in predictions.items()}
    photos, most = photo_rows(run.items), run.bundle.manifest.photos

    def shown(row: int) -> dict[str, Any]:
        item = Encoded(run.store.take(photos[row][:most]), fields=run.bundle.known(run.items[row].fields))
        return example(run.bundle, predictions[row], item, supports[row], run.photo_folder)

    chosen = choose_examples({row: it["cider"] for row, it in predictions.items()}, supports)
    return {
        "groups": {title: list(map(shown, rows)) for title, rows in chosen.items()},
        "by_truth": any(supports.values()),
        "doubtful": sum(count_doubtful(it) > 0 for it in supports.values()),
        "fault": "false" if run.scenes else "doubtful",
    }
