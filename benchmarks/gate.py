"""How often the gate promotes a challenger that is no better, over 30 nights, and how often one that is better.

Two real systems wrote a paragraph for each photo of the Stanford test set. A made-up model takes one or the other by
the toss of a coin for each photo, so any two such models are equally good. A better one has a coin that favours the
better system. As in a workspace, the champion and the photos are the same every night. The guards are left out: they
can only refuse more.
"""

import numpy as np
from harness import data_folder
from numpy.typing import NDArray

from paracap.core.files import read_json
from paracap.evaluation.gate import FIRST_ERROR_RATE, lead
from paracap.metrics.base import Stats

SERIES, NIGHTS = 2000, 30
DRAW = np.random.default_rng(0)


def model(ciders: NDArray[np.float64], bias: float = 0.5) -> Stats:
    chosen = np.where(DRAW.random(len(ciders)) < bias, ciders[:, 1], ciders[:, 0])
    return Stats.mean_of(chosen)


def passes(challenger: Stats, champion: Stats, night: int) -> bool:
    return lead(challenger, champion, error_rate=FIRST_ERROR_RATE / night).interval[0] > 0


def main() -> None:
    folder = data_folder() / "scored-predictions"
    systems = [read_json(folder / f"{name}_test.json")["imgToEval"] for name in ("xe", "scst")]
    everything = np.array([[system[photo]["CIDEr"] for system in systems] for photo in systems[0]])
    gap = 100 * np.diff(everything.mean(axis=0))[0]
    print(f"Photos; an equal one in {NIGHTS} nights; {gap / 2:+.1f} and {gap:+.1f} points, on the first night and last")
    for photos in (30, 100, 200, 1000):
        outcomes = []
        for _ in range(SERIES):
            ciders = DRAW.choice(everything, photos, replace=False)
            champion, worst, best = (model(ciders, bias) for bias in (0.5, 0.0, 1.0))
            lucky = any(passes(model(ciders), champion, night + 1) for night in range(NIGHTS))
            outcomes.append([lucky, *(passes(best, it, night) for it in (champion, worst) for night in (1, NIGHTS))])
        print(photos, *(f"{share:.1%}" for share in np.mean(outcomes, axis=0)))


if __name__ == "__main__":
    main()
