"""How familiar a photo is to a model: how much of its vector the training photos' principal components explain.

Shapes: N photos, D the encoder's width, K components, Q quantiles.
"""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from paracap.core.errors import ParacapError
from paracap.inference.backend import Floats
from paracap.inference.captioner import Captioner
from paracap.inference.manifest import DRIFT_REFERENCE

REFERENCE_FORMAT = 1


def normalise(vectors: Floats) -> Floats:
    """Power normalisation (Perronnin et al., 2010), so that a few large channels do not drown the rest."""
    return _unit(np.sign(vectors) * np.sqrt(np.abs(vectors)))


class Subspace(NamedTuple):
    centre: Floats  # [D]
    scale: Floats  # [D]
    components: Floats  # [K, D]

    def directions(self, vectors: Floats) -> Floats:
        """[N, D]: the way that each of `Regions.pooled()` differs from the average training photo."""
        return _unit((normalise(vectors) - self.centre) / self.scale)

    def split(self, directions: Floats) -> tuple[Floats, Floats]:
        """The share of each that the components explain [N], and the residuals [N, D]."""
        along = directions @ self.components.T
        return (along**2).sum(axis=1), directions - along @ self.components


class DriftReference(NamedTuple):
    """Statistics of the training photos. It holds no photo's vector, and its size does not grow with their number."""

    subspace: Subspace
    quantiles: Floats  # [Q], of the explained share of photos that a fit has not seen.
    # The rest are [1 + D], for the columns of `evaluation.drift.measures`.
    mean: Floats
    std: Floats
    design_effect: Floats  # How many photos are worth one independent draw, since an item's photos are alike.
    photos: int

    @classmethod
    def of(cls, captioner: Captioner) -> Self:
        if DRIFT_REFERENCE not in captioner.manifest.files:
            raise ParacapError(
                f"{captioner.name} has no statistics of its training photos: it is older, or learned from too few.",
                "Run `dvc repro --force --single-item export`, which says if it needs more photos, and `paracap run`. "
                "Then promote the new version, or name it with --model.",
            )
        with np.load(captioner.encoder.folder / DRIFT_REFERENCE, allow_pickle=False) as file:
            arrays = dict(file)
        if arrays.pop("format") > REFERENCE_FORMAT:
            raise ParacapError(f"{captioner.name} has drift statistics from a newer paracap.", "Upgrade paracap.")
        subspace = Subspace(*map(arrays.pop, Subspace._fields))
        return cls(subspace, photos=int(arrays.pop("photos")), **arrays)

    def save(self, bundle: Path) -> None:
        arrays = self._asdict()
        np.savez(bundle / DRIFT_REFERENCE, format=REFERENCE_FORMAT, **arrays.pop("subspace")._asdict(), **arrays)

    def familiarity(self, vectors: Floats) -> Floats:
        """For each of `Regions.pooled()`, the share of fresh photos of the training kind that are less familiar."""
        explained, _ = self.subspace.split(self.subspace.directions(vectors))
        return rank(explained, self.quantiles)


def rank(explained: Floats, quantiles: Floats) -> Floats:
    """From 0 to 1. The two ends are added so that photos beyond every quantile still have an order."""
    return np.interp(explained, [0, *quantiles, 1], np.linspace(0, 1, len(quantiles) + 2)).astype(np.float32)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
