"""How often the gate calls a challenger better when it is not.

Two real systems' paragraphs for the Stanford test set are dealt out, a coin for each photo, to two made-up models,
which are therefore equally good. The guards are left out: they can only refuse more.
"""

import numpy as np
from harness import data_folder

from paracap.evaluation.gate import METRIC, is_better, lead
from paracap.files import read_json
from paracap.metrics.scores import Scores, Tally

TRIALS = 1000


def main() -> None:
    systems = [
        read_json(data_folder() / "scored-predictions" / f"{name}_test.json")["imgToEval"] for name in ("xe", "scst")
    ]
    ciders = np.array([[system[photo]["CIDEr"] for system in systems] for photo in systems[0]])
    draw = np.random.default_rng(0)
    for photos in (30, 200):
        passed = 0
        for _ in range(TRIALS):
            dealt = draw.permuted(draw.choice(ciders, photos, replace=False), axis=1)
            champion, challenger = (Scores.from_tallies({METRIC: Tally.mean_of(it)}, "", []) for it in dealt.T)
            passed += is_better(lead(challenger, champion))
        print(f"With {photos} photos, {passed} of {TRIALS:,} challengers are called better.")


if __name__ == "__main__":
    main()
