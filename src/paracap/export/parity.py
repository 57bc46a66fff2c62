"""Check that an exported graph computes what PyTorch does."""

import numpy as np
from numpy.typing import NDArray

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.backend import Backend, Floats, Ids
from paracap.inference.captioner import Captioner
from paracap.inference.encoder import Regions
from paracap.inference.search import search
from paracap.policies.backend import TorchBackend
from paracap.policies.base import Policy

# As a share of the largest value. Vectors are rounded to half precision, which alone costs up to 0.0005.
TOLERANCE = 0.002


def check_decoder(policy: Policy, bundle: Captioner, regions: Regions) -> float:
    """As `check_backends`, under the bundle's beam and penalties."""
    # One photo alone too, in case the graph has fixed its batch size.
    return max(
        check_backends(
            TorchBackend(policy, batch), bundle.decoder.begin(batch), len(batch.mask), bundle.manifest.decode
        )
        for batch in (regions, regions.take(slice(1)))
    )


def check_backends(expected: Backend, exported: Backend, photos: int, settings: DecodeSettings) -> float:
    """The largest difference in logits, over every step of a search. Raises as `check_encoder` does.

    Both follow one search, so a near tie between two words cannot fail a correct export.
    """
    pair = _Lockstep(expected, exported)
    search(pair, photos, settings)
    return pair.worst


class _Lockstep:
    def __init__(self, expected: Backend, exported: Backend) -> None:
        self.expected = expected
        self.exported = exported
        self.worst = 0.0

    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        logits = self.exported.step(tokens, parent_rows)
        self.worst = max(self.worst, difference("decoder's logits", self.expected.step(tokens, parent_rows), logits))
        return logits


def difference(what: str, expected: NDArray[np.generic], actual: NDArray[np.generic]) -> float:
    ours, theirs = expected.astype(np.float32), actual.astype(np.float32)
    scale = max(float(np.abs(ours).max()), 1e-6)
    relative = float(np.abs(ours - theirs).max()) / scale if ours.shape == theirs.shape else np.inf
    if not relative <= TOLERANCE:  # Written so that NaN fails.
        raise ParacapError(
            f"The exported {what} differ from PyTorch's by {relative:.2g} of their size; the limit is {TOLERANCE}.",
            "Nothing was exported. Install the versions in requirements.lock, or try another encoder or policy.",
        )
    return relative
