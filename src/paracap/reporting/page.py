"""Put a run's report together as one HTML file, which loads nothing and reads without its script."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from paracap.core.items import Item
from paracap.encoders.store import Store
from paracap.inference.captioner import Captioner
from paracap.metrics.caveats import cider_warnings
from paracap.metrics.names import DEMO_LABELS, LABELS, STYLE_ROWS
from paracap.reporting import gallery
from paracap.reporting.baselines import METRICS, Standing, Writer, by_content, compare, yardsticks
from paracap.reporting.curves import draw_curves
from paracap.reporting.model_card import Card
from paracap.reporting.word_graph import draw_graphs

MOST_PHOTOS = 500


class Rival(NamedTuple):
    name: str
    about: str
    paragraphs: Mapping[str, str]  # By digest, for photos that neither model was trained on.
    trouble: str | None = None  # Why it has fewer than it might.


@dataclass(frozen=True)
class Run:
    model: str
    version: int
    key: str  # Names all that the report was made from.
    bundle: Captioner
    card: Card
    photos: Sequence[Item]
    photo_folder: Path
    store: Store
    predictions: Mapping[str, Mapping[str, Any]]  # The rows of val.jsonl, by their photos' digests.
    metrics: Mapping[str, Any]
    details: Mapping[str, Any]
    history: Sequence[Mapping[str, float]]
    kept_epoch: int
    rival: Rival | None


def sample(photos: Sequence[Item]) -> list[int]:
    """The rows of the photos that writers are compared on. They are from val, since people choose by this page."""
    return by_content(photos, "val")[:MOST_PHOTOS]


def render(run: Run) -> str:
    drawn = [run.photos[row] for row in sample(run.photos)]
    rows = sorted(sample(run.photos))  # As evaluate orders them, so that the same photos get the same intervals.
    photos = [run.photos[row] for row in rows]
    paragraphs = [run.predictions[item.photo.digest]["paragraph"] for item in photos]
    model = Writer(f"Version {run.version}", "this model", paragraphs)
    assets = {
        kind: files(__package__).joinpath(f"templates/report.{kind}").read_text("utf-8") for kind in ("css", "js")
    }
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html").render(
        run=run,
        labels=LABELS | DEMO_LABELS,
        style_rows=STYLE_ROWS,
        compared=METRICS,
        comparisons=_comparisons(photos, model, run.rival, yardsticks(run.photos, rows, paragraphs, run.store)),
        warnings=cider_warnings(METRICS, len(photos)),
        curves=draw_curves(run.history, run.kept_epoch),
        gallery=_gallery(run),
        graphs=draw_graphs(
            [run.predictions[it.photo.digest]["paragraph"] for it in drawn], [it.references[0] for it in drawn]
        ),
        assets={kind: Markup(text) for kind, text in assets.items()},
        hashes={
            kind: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for kind, text in assets.items()
        },
    )


def _comparisons(photos: list[Item], model: Writer, rival: Rival | None, others: list[Writer]) -> list[list[Standing]]:
    """One table, or two if the rival cannot be judged on every photo."""
    shared = [row for row, item in enumerate(photos) if rival and item.photo.digest in rival.paragraphs]
    if rival is None or len(shared) < 2:
        return [compare(photos, [model, *others])]
    theirs = Writer(rival.name, rival.about, [rival.paragraphs[photos[row].photo.digest] for row in shared])
    if len(shared) == len(photos):
        return [compare(photos, [model, theirs, *others])]
    ours = model._replace(paragraphs=[model.paragraphs[row] for row in shared])
    return [compare([photos[row] for row in shared], [ours, theirs]), compare(photos, [model, *others])]


def _gallery(run: Run) -> dict[str, list[gallery.Exhibit]]:
    rows = by_content(run.photos, "val")
    predictions = [run.predictions[run.photos[row].photo.digest] for row in rows]
    return {
        title: gallery.exhibit(
            run.bundle,
            [predictions[it] for it in chosen],
            run.store.take([rows[it] for it in chosen]),
            run.photo_folder,
        )
        for title, chosen in gallery.choose([row["cider"] for row in predictions]).items()
    }
