"""How often the gate's test of truth lets an equal challenger through, and how often a padded one.

As in gate.py, a made-up model takes one real system's paragraph or the other's by the toss of a coin. A padded one adds
sentences that were written about another photo. The real checker scores as many Stanford test photos as the argument
says, and the gate's photos are drawn from those with replacement.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from harness import data_folder

from paracap.core.files import file_digest, read_json
from paracap.core.items import Item
from paracap.core.settings.schema import GateSettings
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.gate import FIRST_ERROR_RATE, Truths, lead, weigh_truth
from paracap.export.models import open_checker
from paracap.metrics.base import Models, Stats
from paracap.metrics.names import MEASURING_MODEL, TRUTH_METRICS
from paracap.metrics.scorer import Scorer
from paracap.text.sentences import split_sentences

SERIES, NIGHTS, PADDING = 500, 30, (0, 1, 2, 3)
DRAW, MARGIN = np.random.default_rng(0), GateSettings().truth_margin
NAMES = ("cider", *TRUTH_METRICS)

System = dict[str, Stats]


def score_systems(count: int) -> dict[int, list[System]]:
    """Both real systems, by the number of sentences added."""
    folder, photos = data_folder() / "scored-predictions", data_folder() / "stanford" / "images"
    systems = [read_json(folder / f"{name}_test.json")["imgToEval"] for name in ("xe", "scst")]
    references = {f"{it['image_id']}": it["paragraph"] for it in read_json(photos.parent / "paragraphs_v1.json")}
    files = [file for file in sorted(photos.glob("*.jpg")) if file.stem in systems[0]][:count]
    items = [Item.of_photo(it.name, file_digest(it), "test", [references[it.stem]]) for it in files]
    scored: dict[int, list[System]] = {added: [] for added in PADDING}
    with TemporaryDirectory() as cache:
        checker = open_checker(MEASURING_MODEL, "the checker", FeatureCache(Path(cache), photos))
        scorer = Scorer(items, NAMES, models=Models(checker))
        for system in systems:
            own = [split_sentences(system[file.stem]["caption"]) for file in files]
            for added in PADDING:
                # Not another photo's first sentence, which names its subject and is easily caught.
                texts = [" ".join([*it, *own[row - 1][1 : 1 + added]]) for row, it in enumerate(own)]
                scored[added].append(dict(scorer.score(texts).stats))
    return scored


def model(systems: list[System], rows: np.ndarray) -> System:
    first, second = systems
    coin = DRAW.random((len(rows), 1)) < 0.5
    return {
        it: first[it]._replace(counts=np.where(coin, first[it].counts[rows], second[it].counts[rows])) for it in NAMES
    }


def passes(challenger: System, champion: System, night: int) -> bool:
    """The guards and the least CIDEr are left out: they can only refuse more."""
    found = weigh_truth(Truths(champion, challenger), None, MARGIN, night)
    gain = lead(challenger["cider"], champion["cider"], error_rate=FIRST_ERROR_RATE / night)
    return found.is_as_true and (gain.interval[0] > 0 or found.is_far_truer)


def main() -> None:
    scored = score_systems(int(sys.argv[1]))
    for added, systems in scored.items():
        print(f"+{added}:", *(f"{name} {np.mean([it[name].overall for it in systems]):.1f}" for name in NAMES))
    print(f"Photos; called as true with {PADDING} sentences added; an equal one promoted in {NIGHTS} nights")
    for photos in (100, 200):
        outcomes = []
        for _ in range(SERIES):
            rows = DRAW.integers(len(scored[0][0]["cider"].counts), size=photos)
            champion = model(scored[0], rows)
            findings = [weigh_truth(Truths(champion, model(it, rows)), None, MARGIN, 1) for it in scored.values()]
            lucky = any(passes(model(scored[0], rows), champion, night + 1) for night in range(NIGHTS))
            outcomes.append([*(it.is_as_true for it in findings), lucky])
        print(photos, *(f"{share:.1%}" for share in np.mean(outcomes, axis=0)))


if __name__ == "__main__":
    main()
