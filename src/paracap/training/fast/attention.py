"""`Attention` on the processor: one kernel each way, and one gradient for the memory that all the steps read."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from paracap.policies.base import Tensors
from paracap.policies.layers import Attention
from paracap.training.fast import kernels
from paracap.training.fast.arrays import as_array
from paracap.training.fast.deferral import defer


class FastAttention:
    """Its weights are for reading: no gradient passes through them."""

    def __init__(self, layer: Attention) -> None:
        self.layer = layer
        self.held: tuple[Tensor, Tensor, _Memory, Tensor] | None = None

    def __call__(self, hidden: Tensor, photos: Tensors) -> tuple[Tensor, Tensor]:
        keys, regions, mask = photos["keys"], photos["regions"], photos["mask"]
        query, score = self.layer.query(hidden), self.layer.score.weight
        if not torch.is_grad_enabled():
            return _Memory(keys, regions, score).attend(query, mask)
        if self.held is None or not (_is_prefix(keys, self.held[0]) and _is_prefix(regions, self.held[1])):
            memory = _Memory(keys, regions, score)
            self.held = keys, regions, memory, defer(memory.gradients, keys, regions, score)
        return _Step.apply(query, mask, *self.held[2:])


def _is_prefix(part: Tensor, whole: Tensor) -> bool:
    """Rows leave a batch from its end, which moves nothing."""
    return part.data_ptr() == whole.data_ptr() and len(part) <= len(whole) and part.stride() == whole.stride()


class _Memory:
    def __init__(self, keys: Tensor, regions: Tensor, score: Tensor) -> None:
        self.arrays = as_array(keys), as_array(regions), as_array(score)[0]

    def attend(self, query: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        attended, weights = kernels.attend(as_array(query), self.arrays, mask.contiguous().numpy())
        return torch.from_numpy(attended), torch.from_numpy(weights)

    @cached_property
    def d_arrays(self) -> kernels.Memory:
        keys, regions, score = map(np.zeros_like, self.arrays)
        return keys, regions, score

    def gradients(self) -> tuple[Tensor, Tensor, Tensor]:
        d_keys, d_regions, d_score = map(torch.from_numpy, self.d_arrays)
        del self.d_arrays
        return d_keys, d_regions, d_score.unsqueeze(0)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, mask: Tensor, memory: _Memory, stand_in: Tensor) -> tuple[Tensor, Tensor]:
        attended, weights = memory.attend(query, mask)
        ctx.memory = memory
        ctx.save_for_backward(query, weights)
        ctx.mark_non_differentiable(weights)
        return attended, weights

    @staticmethod
    def backward(ctx: Any, d_attended: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        memory, (query, weights) = ctx.memory, map(as_array, ctx.saved_tensors)
        d_query = kernels.attend_backward(query, memory.arrays, weights, as_array(d_attended), memory.d_arrays)
        return torch.from_numpy(d_query), None, None, None
