"""A policy's time loops as CUDA graphs, recorded once for each shape of batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from paracap.policies.base import Policy, Tensors
from paracap.text.vocabulary import END, PAD
from paracap.training.fast.overlay import fast_layers
from paracap.training.fast.recording import Differentiable, Recorder
from paracap.training.hardware import Hardware
from paracap.training.sampling import Chance, blank_paragraphs, next_words

# Lengths are rounded up to this, which trades padding against the number of graphs to record.
READING_STEPS = 16
# The words written between two looks at whether every paragraph has ended.
WRITING_STEPS = 8


class ReadingGraphs:
    """Teacher forcing, forwards and backwards. A result and its gradients are good until the next call."""

    def __init__(self, policy: Policy, hardware: Hardware) -> None:
        self.policy = policy
        self.dtype = hardware.dtype
        self.recorder = Recorder(hardware.device)
        self.recordings: dict[tuple[Any, ...], Differentiable] = {}

    def __call__(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        tokens = F.pad(tokens, (0, -tokens.shape[1] % READING_STEPS), value=PAD)
        inputs = [tokens, *memory.values(), *state.values()]
        key = (self.policy.training, *(it.shape for it in inputs))
        if key not in self.recordings:
            self.recordings[key] = self._record(tokens.clone(), _copies(memory), _copies(state))
        return self.recordings[key](*inputs, *self.policy.parameters())

    def _record(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Differentiable:
        # The recording reads the weights where they lie, but must not touch this step's autograd graph.
        weights = {name: it.detach().requires_grad_() for name, it in self.policy.named_parameters()}

        def read(steps: int | None = None) -> Tensor:
            with fast_layers(self.policy, self.dtype):
                return torch.func.functional_call(self.policy, weights, (tokens[:, :steps], memory, state))

        with self.recorder.warming_up():
            torch.autograd.grad(read(2).sum(), list(weights.values()), allow_unused=True)
        return Differentiable(self.recorder, read, [tokens, *memory.values(), *state.values(), *weights.values()])


class WritingGraphs:
    """`sample`, except that a row that has ended stays in the batch and writes padding."""

    def __init__(self, policy: Policy, hardware: Hardware) -> None:
        self.policy = policy
        self.dtype = hardware.dtype
        self.recordings: dict[tuple[Any, ...], _Recording] = {}
        self.recorder = Recorder(hardware.device)

    def __call__(self, memory: Tensors, state: Tensors, chance: Chance, repeat_penalty: float) -> Tensor:
        inputs = [*memory.values(), *state.values(), *chance]
        key = (self.policy.training, repeat_penalty, *(it.shape for it in inputs))
        if key not in self.recordings:
            self.recordings[key] = self._record(memory, state, chance, repeat_penalty)
        return self.recordings[key].replay(inputs)

    def _record(self, memory: Tensors, state: Tensors, chance: Chance, repeat_penalty: float) -> "_Recording":
        memory, state, chance = _copies(memory), _copies(state), Chance(*(it.clone() for it in chance))
        recording = _Recording([*memory.values(), *state.values(), *chance], blank_paragraphs(chance))
        tokens, ended = recording.tokens, recording.ended
        with self.recorder.warming_up(), fast_layers(self.policy, self.dtype):
            next_words(self.policy, tokens[:, :1], memory, state, chance, repeat_penalty)
        # Each graph starts from the last one's state, so a state that grows is recorded like any other.
        with fast_layers(self.policy, self.dtype), _adding_in_any_order():
            for first in range(1, tokens.shape[1], WRITING_STEPS):
                with self.recorder.recording() as graph:
                    for step in range(first, min(first + WRITING_STEPS, tokens.shape[1])):
                        chosen, state = next_words(self.policy, tokens[:, :step], memory, state, chance, repeat_penalty)
                        tokens[:, step] = chosen.masked_fill_(ended, PAD)
                        ended |= chosen == END
                recording.graphs.append(graph)
        return recording


class _Recording:
    def __init__(self, inputs: list[Tensor], tokens: Tensor) -> None:
        self.inputs = inputs
        self.tokens = tokens
        self.ended = torch.zeros_like(tokens[:, 0], dtype=torch.bool)
        self.graphs: list[torch.cuda.CUDAGraph] = []

    def replay(self, inputs: list[Tensor]) -> Tensor:
        for recorded, given in zip(self.inputs, inputs, strict=True):
            recorded.copy_(given)
        self.tokens[:, 1:].fill_(PAD)
        self.ended.zero_()
        earlier = None
        for graph in self.graphs:
            graph.replay()
            latest = _Arriving(self.ended)
            # The host looks one graph behind, so that the card always has work.
            if earlier and earlier.wait().all():
                break
            earlier = latest
        tokens = _Arriving(self.tokens).wait()
        return tokens[:, : (tokens != PAD).sum(1).max()]


class _Arriving:
    """A tensor on its way to the host."""

    def __init__(self, tensor: Tensor) -> None:
        self.copy = tensor.to("cpu", non_blocking=True, copy=True)
        self.done = torch.cuda.Event()
        self.done.record()

    def wait(self) -> Tensor:
        self.done.synchronize()
        return self.copy


@contextmanager
def _adding_in_any_order() -> Iterator[None]:
    """The repeat penalty adds equal numbers, whose order cannot matter. To fix the order, PyTorch would sort them."""
    fixed, warn_only = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(False)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(fixed, warn_only=warn_only)


def _copies(tensors: Tensors) -> Tensors:
    return {name: it.detach().clone().requires_grad_(it.requires_grad) for name, it in tensors.items()}
