"""Check that an exported graph computes what PyTorch does."""

import numpy as np
import torch
from numpy.typing import NDArray

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.backend import Backend, Floats, Ids
from paracap.inference.encoder import Regions
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.policies.base import Policy, take_rows, widen_floats

# As a share of the largest value. Vectors are rounded to half precision, which alone costs up to 0.0005.
TOLERANCE = 0.002


def check_decoder(policy: Policy, decoder: Decoder, regions: Regions, settings: DecodeSettings) -> float:
    """The largest difference in logits, over every step of a search. Raises if it is over the tolerance."""
    worst = 0.0
    # One photo alone too, in case the graph has fixed its batch size.
    for batch in (regions, regions.take(slice(1))):
        pair = _Lockstep(TorchBackend(policy, batch), decoder.begin(batch.named()))
        search(pair, len(batch.mask), settings, policy.tokenizer.special)
        worst = max(worst, pair.worst)
    return worst


class TorchBackend:
    """The searches' back end for a PyTorch policy on the CPU."""

    @torch.no_grad()
    def __init__(self, policy: Policy, regions: Regions) -> None:
        self.policy = policy
        inputs = {name: torch.tensor(array) for name, array in regions.named().items()}
        self.memory, self.state = policy.start(widen_floats(inputs))

    @torch.no_grad()
    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        self.memory, state = (take_rows(it, torch.tensor(parent_rows)) for it in (self.memory, self.state))
        logits, self.state, _ = self.policy.next_logits(torch.tensor(tokens), self.memory, state)
        return logits.numpy()


class _Lockstep:
    """Two back ends follow one search, so a near tie between two words cannot fail a correct export."""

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
