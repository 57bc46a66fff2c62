"""How well each paragraph picks out its own photo among the others. Text that would suit any photo scores chance."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from paracap.core.errors import ParacapError
from paracap.core.items import Item
from paracap.metrics.scores import Scores, Tally

# The judge is slow on a processor, and recall falls as the photos grow in number, so large splits compare too.
MOST_PHOTOS = 500
RECALL_AT = (1, 5)


class Judge(Protocol):
    """`features.judge.Judge`, which this layer may not import, since it needs PyTorch."""

    @property
    def name(self) -> str: ...

    @property
    def revision(self) -> str | None: ...

    def embed_photos(self, photos: Sequence[Item]) -> np.ndarray: ...

    def embed_texts(self, texts: Sequence[str]) -> np.ndarray: ...


def ask_judges(
    judges: Sequence[Judge], photos: Sequence[Item], paragraphs: Sequence[str], encoder: str
) -> tuple[dict[str, Any], list[str]]:
    """The figures of the first judge that is to be had, and warnings. If none is, that costs only these figures."""
    hint = "Check evaluate.judge and the network, and then give `dvc repro --force --downstream evaluate`."
    causes = []
    for judge in judges:
        try:
            found = measure_retrieval(judge, photos, paragraphs, encoder)
        except ParacapError as error:
            causes.append(error.cause)
            continue
        warnings = [f"{causes[0]}\n{hint}"] if causes else []
        if not found["independent"]:
            warnings.append(f"The judge {judge.name} is the model's own encoder, so its figures flatter the model.")
        return found, warnings
    warning = f"Whether paragraphs pick out their photos was not measured. {causes[0]}\n{hint}"
    return {"judge": judges[0].name, "not_measured": causes[0]}, [warning]


def measure_retrieval(judge: Judge, photos: Sequence[Item], paragraphs: Sequence[str], encoder: str) -> dict[str, Any]:
    """The paragraphs' figures, beside those of each photo's first reference. `encoder` names the model's own."""
    # By content: as good as a random draw, and the same photos for every model.
    rows = sorted(range(len(photos)), key=lambda row: photos[row].photo.digest)[:MOST_PHOTOS]
    candidates = judge.embed_photos([photos[row] for row in rows])
    writers = {
        "paragraphs": [paragraphs[row] for row in rows],
        "references": [photos[row].references[0] for row in rows],
    }
    chance = {f"recall_at_{most}": 100 * min(most / len(rows), 1.0) for most in RECALL_AT}
    return {
        "judge": "@".join(filter(None, [judge.name, judge.revision])),
        # A folder keeps only the last part of a model's name.
        "independent": judge.name.rpartition("/")[2].lower() != encoder.rpartition("/")[2].lower(),
        "photos": len(rows),
        **{writer: _figures(judge.embed_texts(texts) @ candidates.T) for writer, texts in writers.items()},
        "chance": chance | {"median_rank": (len(rows) + 1) / 2},
    }


def _figures(likeness: np.ndarray) -> dict[str, Any]:
    """[texts, photos], with each text's own photo on the diagonal. A tie counts against it."""
    ranks = (likeness >= likeness.diagonal()[:, None]).sum(axis=1)
    tallies = {f"recall_at_{most}": Tally.mean_of((ranks <= most).astype(float)) for most in RECALL_AT}
    recall = Scores.from_tallies(tallies, signature="", warnings=[])
    return {**recall.overall, "median_rank": float(np.median(ranks)), "intervals": recall.intervals()}
