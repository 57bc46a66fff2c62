"""How well each paragraph picks out its own photo among the others. Text that would suit any photo scores chance."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.items import Item
from paracap.metrics.base import ImageTextEmbedder, Scores, Stats

# The model is slow on a CPU, and recall falls as the photos grow in number, so this makes large splits comparable too.
MOST_PHOTOS = 500
RECALL_AT = (1, 5)


def try_retrieval(
    model: ImageTextEmbedder, items: Sequence[Item], texts: list[str], encoder: str, warn: Callable[[str], None]
) -> dict[str, Any]:
    """A model that does not load costs only its own scores."""
    try:
        found = measure_retrieval(model, items, texts, encoder)
    except ParacapError as error:
        hint = "Check evaluate.judge and the network, and then run `dvc repro --force --downstream evaluate`."
        warn(f"Whether paragraphs pick out their photos was not measured. {error.cause}\n{hint}")
        return {"judge": model.name, "not_measured": error.cause}
    if not found["independent"]:
        warn(f"The retrieval model {model.name} is the model's own encoder, so its scores are too kind.")
    return found


def measure_retrieval(
    model: ImageTextEmbedder, items: Sequence[Item], texts: list[str], encoder: str
) -> dict[str, Any]:
    """The recall of `texts`, beside that of each item's first reference. `encoder` names the bundle's own."""
    # By content: as good as a random draw, and the same photos for every model.
    rows = sorted(range(len(items)), key=lambda row: items[row].photo.digest)[:MOST_PHOTOS]
    photos = model.embed_photos([items[row] for row in rows])
    chance = {f"recall_at_{most}": 100 * min(most / len(rows), 1.0) for most in RECALL_AT}
    return {
        "judge": "@".join(filter(None, [model.name, model.revision])),
        # A folder keeps only the last part of a model's name.
        "independent": model.name.rpartition("/")[2].lower() != encoder.rpartition("/")[2].lower(),
        "photos": len(rows),
        "paragraphs": _recall(model.embed_texts([texts[row] for row in rows]) @ photos.T),
        "references": _recall(model.embed_texts([items[row].references[0] for row in rows]) @ photos.T),
        "chance": chance | {"median_rank": (len(rows) + 1) / 2},
    }


def _recall(similarity: np.ndarray) -> dict[str, Any]:
    """[texts, photos], with each text's own photo on the diagonal. A tie counts against it."""
    ranks = (similarity >= similarity.diagonal()[:, None]).sum(axis=1)
    stats = {f"recall_at_{most}": Stats.mean_of((ranks <= most).astype(float), 100) for most in RECALL_AT}
    recall = Scores.from_stats(stats, signature="", warnings=[])
    return {**recall.overall, "median_rank": float(np.median(ranks)), "intervals": recall.intervals()}
