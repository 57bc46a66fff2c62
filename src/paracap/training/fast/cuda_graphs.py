"""Capture work on a GPU as a CUDA graph, and replay it inside autograd.

`torch.cuda.make_graphed_callables` does the second, but leaves its graphs in reference cycles, and a graph that is
collected while another is being recorded breaks that one.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


class Recorder:
    """Its graphs share their memory, so only one of them, or one series, can be in use at a time."""

    def __init__(self, device: torch.device) -> None:
        self.devices = [device] if device.type == "cuda" else []
        self.pool = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Libraries set themselves up at their first call on a stream, which a recording must not hold."""
        torch.cuda.synchronize()
        # A resumed run records at other steps than one that was left alone, so this must use up no random numbers.
        with torch.cuda.stream(self.stream), torch.random.fork_rng(self.devices):
            yield
        torch.cuda.synchronize()

    @contextmanager
    def recording(self) -> Iterator[torch.cuda.CUDAGraph]:
        graph, gc_was_on = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()
        try:
            # Other threads, such as NCCL's watchdog, may go on calling CUDA.
            with torch.cuda.graph(graph, self.pool, self.stream, capture_error_mode="thread_local"):
                yield graph
        finally:
            if gc_was_on:
                gc.enable()


class Differentiable:
    """`function`, which reads `inputs`, and its gradients. Called with other tensors, it works on their values."""

    def __init__(self, recorder: Recorder, function: Callable[[], Tensor], inputs: list[Tensor]) -> None:
        self.inputs = inputs
        with recorder.recording() as self.forwards:
            output = function()
        self.output, self.d_output = output.detach(), torch.zeros_like(output)
        leaves = [it for it in inputs if it.requires_grad]
        with recorder.recording() as self.backwards:
            gradients = iter(torch.autograd.grad(output, leaves, self.d_output, allow_unused=True))
        self.d_inputs = [next(gradients) if it.requires_grad else None for it in inputs]

    def __call__(self, *inputs: Tensor) -> Tensor:
        return _Replay.apply(self, *inputs)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, recorded: Differentiable, *inputs: Tensor) -> Tensor:
        for old, new in zip(recorded.inputs, inputs, strict=True):
            if old.data_ptr() != new.data_ptr():
                old.copy_(new)
        recorded.forwards.replay()
        ctx.recorded = recorded
        return recorded.output.detach()

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        ctx.recorded.d_output.copy_(d_output)
        ctx.recorded.backwards.replay()
        return None, *(None if it is None else it.detach() for it in ctx.recorded.d_inputs)


class HostCopy:
    """A tensor on its way to the host."""

    def __init__(self, tensor: Tensor) -> None:
        self.copy = tensor.to("cpu", non_blocking=True, copy=True)
        self.done = torch.cuda.Event()
        self.done.record()

    def wait(self) -> Tensor:
        self.done.synchronize()
        return self.copy
