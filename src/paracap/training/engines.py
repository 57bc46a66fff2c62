"""The ways to run a policy's two time loops: reading given paragraphs, and writing new ones."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from paracap.policies.base import Policy, Tensors
from paracap.training.fast.graphs import ReadingGraphs, WritingGraphs
from paracap.training.fast.overlay import fast_layers
from paracap.training.hardware import Hardware, send
from paracap.training.sampling import Chance, sample


class Engine:
    """Plain fp32 PyTorch: what the others are tested against. Tokens come and go on the host."""

    def __init__(self, policy: Policy, hardware: Hardware) -> None:
        self.policy = policy
        self.hardware = hardware

    def running(self, network: nn.Module) -> AbstractContextManager[None]:
        """Goes around all the work of one step on `network`, which is the policy or holds it."""
        return nullcontext()

    def read(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        """[B, T] -> [B, T or more, S], as `Policy.forward`."""
        return self.policy(send(tokens, self.hardware.device), memory, state)

    def write(self, memory: Tensors, state: Tensors, chance: Chance, repeat_penalty: float) -> Tensor:
        """As `sample`. The caller turns gradients off."""
        return sample(self.policy, memory, state, self._sent(chance), repeat_penalty).cpu()

    def _sent(self, chance: Chance) -> Chance:
        return Chance(*(send(it, self.hardware.device) for it in chance))


class ProcessorEngine(Engine):
    def running(self, network: nn.Module) -> AbstractContextManager[None]:
        return fast_layers(network, self.hardware.dtype)


class AutocastEngine(Engine):
    """For a card, and a policy so deep that a recording for each length would fill it."""

    @contextmanager
    def running(self, network: nn.Module) -> Iterator[None]:
        dtype = self.hardware.dtype
        # A cached cast would be recorded as a constant.
        with torch.autocast(self.hardware.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False):
            yield


class CardEngine(AutocastEngine):
    """A step's kernels take less time to run than to launch, so the loops are recorded once and replayed."""

    def __init__(self, policy: Policy, hardware: Hardware) -> None:
        super().__init__(policy, hardware)
        self.reading = ReadingGraphs(policy, hardware)
        self.writing = WritingGraphs(policy, hardware)

    def read(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        return self.reading(send(tokens, self.hardware.device), memory, state)

    def write(self, memory: Tensors, state: Tensors, chance: Chance, repeat_penalty: float) -> Tensor:
        return self.writing(memory, state, self._sent(chance), repeat_penalty)


def fastest_engine(policy: Policy, hardware: Hardware) -> Engine:
    if not hardware.on_card:
        return ProcessorEngine(policy, hardware)
    return (CardEngine if policy.replayable else AutocastEngine)(policy, hardware)
