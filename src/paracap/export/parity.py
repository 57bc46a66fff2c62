"""Check that an exported graph computes what PyTorch does."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DecodeSettings
from paracap.inference.backend import Backend, Floats, Ids
from paracap.inference.encoder import Arrays
from paracap.inference.inputs import Encoded, policy_inputs
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.policies.base import Policy, take_rows, widen_floats
from paracap.text.vocabulary import SpecialIds

# As a share of the largest value. Vectors are rounded to half precision, which alone costs up to 0.0005.
TOLERANCE = 0.002
# A large policy's search is cut short. A wrong graph shows in its first steps.
BRIEF = DecodeSettings(beam=2, max_tokens=8)


def check_decoder(policy: Policy, decoder: Decoder, items: Sequence[Encoded], settings: DecodeSettings) -> float:
    """The largest difference in logits, over every step of a search. Raises if it is over the tolerance."""
    if policy.is_large:
        settings = BRIEF
    worst, compare = 0.0, partial(difference, "decoder's logits")
    # One bare photo too, in case the graph has fixed the number of items, of photos or of their fields' tokens.
    for batch in (items, [Encoded(items[0].regions.take(slice(1)))]):
        inputs = policy_inputs(batch, policy.tokenizer, policy.config.fields)
        pair = _Lockstep(TorchBackend(policy, inputs), decoder.begin(inputs), compare)
        search(pair, len(batch), settings, policy.tokenizer.special)
        worst = max(worst, *pair.found)
    return worst


def divergence(exact: Decoder, rounded: Decoder, inputs: Arrays, special: SpecialIds) -> float:
    """How much less likely `rounded` finds what `exact` would write: their KL divergence, in nats a token."""

    def compare(expected: Floats, actual: Floats) -> Floats:
        ours, theirs = log_softmax(expected, axis=1), log_softmax(actual, axis=1)
        return (np.exp(ours) * (ours - theirs)).sum(axis=1)

    pair = _Lockstep(exact.begin(inputs), rounded.begin(inputs), compare)
    search(pair, len(inputs["mask"]), DecodeSettings(beam=1, max_tokens=48), special)
    return float(np.concatenate(pair.found).mean())


class TorchBackend:
    """The searches' back end for a PyTorch policy on the CPU."""

    @torch.no_grad()
    def __init__(self, policy: Policy, inputs: Arrays) -> None:
        self.policy = policy
        self.memory, self.state = policy.start(widen_floats({name: torch.tensor(it) for name, it in inputs.items()}))

    @torch.no_grad()
    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        self.memory, state = (take_rows(it, torch.tensor(parent_rows)) for it in (self.memory, self.state))
        logits, self.state, _ = self.policy.next_logits(torch.tensor(tokens), self.memory, state)
        return logits.numpy()


class _Lockstep:
    """Two back ends follow one search, so a near tie between two words cannot fail a correct export."""

    def __init__(self, expected: Backend, exported: Backend, compare: Callable[[Floats, Floats], Any]) -> None:
        self.expected, self.exported, self.compare = expected, exported, compare
        self.found: list[Any] = []  # What `compare` made of each step's logits.

    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        logits = self.exported.step(tokens, parent_rows)
        self.found.append(self.compare(self.expected.step(tokens, parent_rows), logits))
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
