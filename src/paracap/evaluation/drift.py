"""Whether some photos differ from those that a model learned from, by SciPy's two-sample t-test.

Two things are tested, with Bonferroni's correction (as in Rabanser et al., 2019): whether the photos are less familiar,
and whether any channel of their residuals has moved. The first finds photos that are strange in many ways, and the
second those that are strange in one way, as another shop's are. The components are left out, since they mostly tell
the training set's own kinds apart. The test needs only means and variances, so a bundle holds no photo's vector.

SciPy is imported where it is used, so that the service does not wait for it as it starts.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paracap.core.items import Item
from paracap.encoders.store import Store, photo_rows
from paracap.inference.backend import Floats
from paracap.inference.familiarity import DriftReference, Subspace, normalise, rank
from paracap.inference.streams import batched

SIGNIFICANCE = 0.05
# With fewer photos, a mean is too far from normal for the test.
MIN_PHOTOS = 20
# Two photos whose directions have this cosine are copies.
COPY_SIMILARITY = 0.95
# Each component sums up this many groups or more, so that none is a photo's vector.
GROUPS_PER_COMPONENT, MAX_COMPONENTS = 10, 32
MIN_GROUPS, MAX_GROUPS = 30, 2000
FOLDS, QUANTILES = 5, 99


def training_reference(items: Sequence[Item], store: Store) -> DriftReference | None:
    """None if there are too few groups. Val and test are left out, so that adding to them changes no bundle."""
    by_group: dict[str, list[int]] = defaultdict(list)
    for item, own in zip(items, photo_rows(items), strict=True):
        if item.split == "train":
            by_group[item.group] += own
    if len(by_group) < MIN_GROUPS:
        return None
    rows = [by_group[group] for group in sorted(by_group)[:MAX_GROUPS]]  # A group's id is a hash.
    vectors = np.concatenate([store.take(batch).pooled() for batch in batched(chain(*rows), 64)])
    return fit_reference(vectors, np.repeat(np.arange(len(rows)), [*map(len, rows)]))


def fit_reference(vectors: Floats, groups: NDArray[np.intp]) -> DriftReference:
    """`groups` numbers the photos that are not independent of each other, from 0."""
    vectors = vectors.astype(float)  # For `_rounded`.
    subspace = _fit_subspace(vectors, groups)
    # A fit explains its own photos better than fresh ones, so each is measured by a fit that has not seen its group.
    explained, residuals = np.empty_like(vectors[:, 0]), np.empty_like(vectors)
    for fold in range(FOLDS):
        held = groups % FOLDS == fold
        fitted = _fit_subspace(vectors[~held], groups[~held], len(subspace.components))
        explained[held], residuals[held] = fitted.split(fitted.directions(vectors[held]))
    quantiles = _rounded(np.quantile(explained, np.linspace(0, 1, QUANTILES + 2)[1:-1]))
    held_out = _columns(explained, residuals, quantiles)
    mean = np.append(held_out[:, 0].mean(), subspace.split(subspace.directions(vectors))[1].mean(axis=0))
    std, effect = _rounded(held_out.std(axis=0)), _rounded(_design_effect(held_out, groups))
    return DriftReference(subspace, quantiles, _rounded(mean), std, effect, len(groups))


def distinct(directions: Floats) -> list[int]:
    """The rows that are left when each photo's copies count once, as the last of them."""
    kept = np.zeros(len(directions), bool)
    for rows in batched(reversed(range(len(directions))), 256):
        for row, is_copy in zip(rows, directions[rows] @ directions.T >= COPY_SIMILARITY, strict=True):
            kept[row] = not (is_copy & kept).any()
    return np.flatnonzero(kept).tolist()


def measures(reference: DriftReference, directions: Floats) -> Floats:
    """[photos, 1 + width]: how unfamiliar each photo is, and then its residual."""
    return _columns(*reference.subspace.split(directions), reference.quantiles)


def p_value(reference: DriftReference, measured: Floats) -> float:
    """At most the chance that fresh photos of the training kind differ as much. It needs MIN_PHOTOS distinct ones."""
    from scipy.stats import ttest_ind_from_stats

    effect = reference.design_effect.astype(float)
    these = measured.mean(axis=0), measured.std(axis=0), (len(measured) / effect).clip(1)
    learned = reference.mean, reference.std.clip(1e-4), (reference.photos / effect).clip(2)
    t, p = ttest_ind_from_stats(*these, *learned)
    unfamiliar = p[0] / 2 if t[0] > 0 else 1  # Photos that are more familiar than usual are no drift.
    return float(min(1, 2 * unfamiliar, 2 * len(p[1:]) * p[1:].min()))


def _columns(explained: Floats, residuals: Floats, quantiles: Floats) -> Floats:
    # The power weighs the least familiar most, which is where a share of strange photos shows.
    return np.column_stack([(1 - rank(explained, quantiles)) ** 4, residuals])


def _fit_subspace(vectors: Floats, groups: NDArray[np.intp], count: int | None = None) -> Subspace:
    from scipy.linalg import eigh

    sizes, width = np.bincount(groups), vectors.shape[1]
    count = count or min(MAX_COMPONENTS, len(sizes) // GROUPS_PER_COMPONENT, (width + 1) // 2)
    # Each group weighs the same, or a product with many variants would get a component to itself.
    weights, normal = 1 / sizes[groups], normalise(vectors)
    centre = np.average(normal, axis=0, weights=weights)
    std = np.sqrt(np.average((normal - centre) ** 2, axis=0, weights=weights))
    # A channel that hardly varies is not blown up.
    plain = Subspace(_rounded(centre), _rounded(std + 0.1 * std.mean() + 1e-6), np.empty((0, width), np.float32))
    weighted = plain.directions(vectors) * np.sqrt(weights)[:, None]
    components = eigh(weighted.T @ weighted, subset_by_index=(width - count, width - 1))[1].T
    return plain._replace(components=_rounded(np.where(components.sum(axis=1)[:, None] < 0, -components, components)))


def _rounded(values: NDArray[Any]) -> Floats:
    """Far more coarsely than double precision errs, so that the number of BLAS threads does not change a bundle."""
    return np.ascontiguousarray(values.round(6) + 0.0, np.float32)  # Adding 0 turns -0 into 0.


def _design_effect(measured: Floats, groups: NDArray[np.intp]) -> Floats:
    """For each column, its mean's variance over what that would be if the photos were independent (Kish, 1965)."""
    centred = measured - measured.mean(axis=0)
    sums = np.zeros((groups.max() + 1, measured.shape[1]))
    np.add.at(sums, groups, centred)
    effect = (sums**2).sum(axis=0) / (centred**2).sum(axis=0).clip(1e-12)
    # New photos may come in larger families than these. The residuals need the wider margin, since the largest of
    # hundreds of t values lies far out in tails that are heavier than the test assumes.
    return np.append(effect[:1].clip(2), 2 * effect[1:].clip(1))
