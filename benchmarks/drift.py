"""How often `paracap drift` and the service find a drift: `python benchmarks/drift.py WORKSPACE OTHER [SEED]`.

Both workspaces have run `features`, with one encoder. Each in turn is the training set, and the other the drift. Whole
groups are drawn, so an item's photos and its variants come together, and none is both learned from and fresh.

Trials of one split share their photos, so each interval is over the splits: exact where each gives one outcome, and
otherwise a bootstrap. In a day, every look has a new window of the split's fresh photos. Those are few, so the windows
overlap more than a busy service's would.
"""

import sys
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest, bootstrap

from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.encoders.store import Store, photo_rows
from paracap.evaluation.drift import SIGNIFICANCE, distinct, fit_reference, measures, p_value
from paracap.inference.backend import Floats
from paracap.inference.familiarity import DriftReference
from paracap.inference.manifest import read_encoder_info
from paracap.inference.streams import batched
from paracap.serving.monitor import LOOKS_A_DAY, WINDOW, DriftWindow

Rows = NDArray[np.intp]
Photos = tuple[Floats, Rows]  # Their vectors, and their groups' numbers.

SPLITS, TRIALS, PHOTOS = 75, 4, 200
FRESH_SHARE, MIN_FRESH = 0.3, 220
OTHER_SHARES = {"fresh": 0.0, "30% mix": 0.3, "other": 1.0}
LOOKS_IN_FULL = 5


def load(workspace: Workspace) -> Photos:
    items, store = load_items(workspace.photos_file), Store(workspace.features)
    groups, numbers = np.empty(len(store), np.intp), np.unique([it.group for it in items], return_inverse=True)[1]
    for rows, number in zip(photo_rows(items), numbers, strict=True):
        groups[rows] = number
    return np.concatenate([store.take(rows).pooled() for rows in batched(range(len(store)), 64)]), groups


def draw(random: np.random.Generator, groups: Rows, count: int) -> Rows:
    return np.argsort(random.random(groups.max() + 1)[groups], kind="stable")[:count]


def mix(random: np.random.Generator, fresh: Photos, other: Photos, share: float, count: int) -> Floats:
    foreign = other[0][draw(random, other[1], round(share * count))]
    return random.permutation(np.vstack([fresh[0][draw(random, fresh[1], count - len(foreign))], foreign]))


def service_alarms(reference: DriftReference, vectors: Floats) -> bool:
    window = DriftWindow(reference)
    window.waiting.extend(vectors)
    return window.look()


def day_alarms(random: np.random.Generator, reference: DriftReference, vectors: Floats, groups: Rows) -> bool:
    """To save time, only the looks that have moved furthest, in familiarity or in a residual, are tested in full."""
    directions = reference.subspace.directions(vectors)
    kept = distinct(directions)
    measured, windows = measures(reference, directions[kept]), np.zeros((LOOKS_A_DAY, len(kept)), np.float32)
    assert len(kept) >= WINDOW
    for window in windows:
        window[draw(random, groups[kept], WINDOW)] = 1
    moved = (windows @ measured / WINDOW - reference.mean) / reference.std / np.sqrt(reference.design_effect)
    furthest = np.argsort([moved[:, 0], abs(moved[:, 1:]).max(axis=1)])[:, -LOOKS_IN_FULL:]
    return any(service_alarms(reference, vectors[kept][windows[look] > 0]) for look in furthest.flat)


def measure(own: Photos, other: Photos, seed: int) -> None:
    random, (vectors, groups), shares = np.random.default_rng(seed), own, defaultdict(list)
    for _ in range(SPLITS):
        held = np.isin(groups, groups[draw(random, groups, max(MIN_FRESH, round(FRESH_SHARE * len(groups))))])
        reference = fit_reference(vectors[~held], np.unique(groups[~held], return_inverse=True)[1])
        fresh = vectors[held], groups[held]
        sample = partial(mix, random, fresh, other)
        for name, share in OTHER_SHARES.items():
            found = []
            for _ in range(TRIALS):
                directions = reference.subspace.directions(sample(share, PHOTOS))
                found.append(p_value(reference, measures(reference, directions[distinct(directions)])) < SIGNIFICANCE)
            shares[f"command, {name}"].append(sum(found) / TRIALS)
            if share:  # More than the window, which copies do not fill.
                shares[f"service, {name}, one look"].append(service_alarms(reference, sample(share, 3 * WINDOW // 2)))
        shares["service, fresh, a day"].append(day_alarms(random, reference, *fresh))
    print(f"  The last split learned from {reference.photos} photos, and had {held.sum()} fresh ones.")
    for name, values in shares.items():
        print(f"  {name}: {np.mean(values):.1%}, 95% interval {interval(np.array(values, float))}")


def interval(values: NDArray[np.float64]) -> str:
    if np.isin(values, (0, 1)).all():
        low, high = binomtest(int(values.sum()), len(values)).proportion_ci()
    else:
        low, high = bootstrap([values], np.mean, method="percentile", random_state=0).confidence_interval
    return f"{low:.1%} to {high:.1%}"


def main(first: str, second: str, seed: str = "0") -> None:
    workspaces = [Workspace.find(Path(folder)) for folder in (first, second)]
    if len({read_encoder_info(it.encoder).digest for it in workspaces}) > 1:
        sys.exit("The two workspaces have different encoders.")
    data = list(map(load, workspaces))
    for name, own, other in zip((first, second), data, data[::-1], strict=True):
        print(f"Trained on {name}, with seed {seed}. Drift was found in:")
        measure(own, other, int(seed))


if __name__ == "__main__":
    main(*sys.argv[1:])
