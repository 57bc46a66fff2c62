"""Put a run's report together as one HTML file, which loads nothing and reads without its script."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from paracap.core.items import Item
from paracap.encoders.store import Store
from paracap.evaluation.significance import lead
from paracap.inference.captioner import Captioner
from paracap.metrics import names
from paracap.metrics.scorer import Scorer
from paracap.metrics.scores import cider_warnings
from paracap.reporting import gallery
from paracap.reporting.baselines import System, baselines, by_content
from paracap.reporting.curves import draw_curves
from paracap.reporting.model_card import Card
from paracap.reporting.word_graph import draw_graphs

MOST_PHOTOS = 500
COMPARED = ("cider", "bleu_4", "rouge_l")


class Rival(NamedTuple):
    name: str
    about: str
    paragraphs: Mapping[str, str]  # By digest, for photos that neither model was trained on.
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
    predictions: Mapping[str, Mapping[str, Any]]  # The rows of val.jsonl, by their photos' digests.
    metrics: Mapping[str, Any]
    details: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    kept_epoch: int
    rival: Rival | None


def sample(items: Sequence[Item]) -> list[int]:
    """The rows of the items that systems are compared on. They are from val, since people choose by this page."""
    return by_content(items, "val")[:MOST_PHOTOS]


def render(run: Run) -> str:
    predictions = {row: run.predictions[run.items[row].photo.digest] for row in by_content(run.items, "val")}
    val, drawn = list(predictions), [predictions[row] for row in sample(run.items)]
    examples = {}
    for title, chosen in gallery.choose([it["cider"] for it in predictions.values()]).items():
        rows = [val[at] for at in chosen]
        shown = gallery.examples(run.bundle, [predictions[row] for row in rows], run.store.take(rows), run.photo_folder)
        examples[title] = list(shown)
    assets = {kind: (files(__package__) / f"templates/report.{kind}").read_text("utf-8") for kind in ("css", "js")}
    options: dict[str, Any] = {"undefined": StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    template = Environment(loader=PackageLoader(__package__), autoescape=True, **options).get_template("report.html")
    return template.render(
        run=run,
        names=names,
        compared=COMPARED,
        comparisons=_comparisons(run),
        warnings=cider_warnings(COMPARED, len(drawn)),
        curves=draw_curves(run.history, run.kept_epoch),
        gallery=examples,
        graphs=draw_graphs([it["paragraph"] for it in drawn], [it["references"][0] for it in drawn]),
        assets=assets,
        hashes={kind: base64.b64encode(hashlib.sha256(it.encode()).digest()).decode() for kind, it in assets.items()},
    )


def _comparisons(run: Run) -> list[list[dict[str, Any]]]:
    """One table, or two if the rival has not written about every photo."""
    rows = sorted(sample(run.items))  # As evaluate orders them, so that the same photos get the same intervals.
    items, rival = [run.items[row] for row in rows], run.rival

    def model(about: Sequence[Item]) -> System:
        paragraphs = [run.predictions[item.photo.digest]["paragraph"] for item in about]
        return System(f"Version {run.version}", "this model", paragraphs)

    others = baselines(run.items, rows, model(items).paragraphs, run.store)
    if rival is None or len(shared := [item for item in items if item.photo.digest in rival.paragraphs]) < 2:
        return [_table(items, model(items), *others)]
    theirs = System(rival.name, rival.about, [rival.paragraphs[item.photo.digest] for item in shared])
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
