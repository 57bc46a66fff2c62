"""`nn.Linear` for a time loop: its weights are prepared once, and their gradient is one product after the loop.

Autograd would build a whole gradient for a weight at each step, and then add them up.
"""

import platform
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Calls = list[tuple[Tensor, Tensor]]  # Each call's inputs, and the gradient of its outputs.

# Up to here, rearranging the weights is a large part of a product's cost. It is also what row counts are rounded up to.
FEW_ROWS = 128
# With fewer weights than this, a call of oneDNN costs more than its kernel saves.
FEW_WEIGHTS = 2**17


class Weights:
    """W [out, in] and its bias. Factors are rounded to `dtype`, and so are results, as under autocast."""

    def __init__(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> None:
        self.dtype = dtype
        self.weight = weight.detach().to(dtype)
        self.bias = None if bias is None else bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        """[N, in] -> [N, out]."""
        return F.linear(inputs, self.weight, self.bias)

    def backward(self, d_outputs: Tensor) -> Tensor:
        """[N, out] -> [N, in]."""
        return d_outputs @ self.weight

    def gradient(self, calls: Calls) -> tuple[Tensor, Tensor | None]:
        """Of the weight and the bias, over all these calls, which it uses up."""
        inputs, d_outputs = map(list, zip(*calls, strict=True))
        calls.clear()
        joined = self.join(d_outputs)
        d_bias = None if self.bias is None else joined.sum(0)
        return self.sum_of_outer_products(joined, self.join(inputs)), d_bias

    def factor(self, rows: Tensor) -> Tensor:
        """What the other methods take in place of `rows`. It may have rows of zeros added."""
        return rows.to(self.dtype)

    def result(self, product: Tensor, rows: int) -> Tensor:
        return product

    def join(self, factors: list[Tensor]) -> Tensor:
        return factors[0] if len(factors) == 1 else torch.cat(factors)

    def sum_of_outer_products(self, left: Tensor, right: Tensor) -> Tensor:
        """[N, A] and [N, B] -> [A, B]."""
        return left.T @ right


class PackedWeights(Weights):
    """For x86 CPUs, through the oneDNN operators that PyTorch's own compiler calls.

    PyTorch's `linear` rearranges the weights at every call. Here that is done once, for the products with few rows.
    """

    available = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")

    def forward(self, inputs: Tensor) -> Tensor:
        return _linear(inputs, self._packed, self.bias) if len(inputs) <= FEW_ROWS else super().forward(inputs)

    def backward(self, d_outputs: Tensor) -> Tensor:
        return _linear(d_outputs, self._packed_transpose) if len(d_outputs) <= FEW_ROWS else super().backward(d_outputs)

    def factor(self, rows: Tensor) -> Tensor:
        return rows.to(self.dtype).contiguous()

    @cached_property
    def _packed(self) -> Tensor:
        return _pack(self.weight)

    @cached_property
    def _packed_transpose(self) -> Tensor:
        return _pack(transposed(self.weight))


class OneDnnWeights(PackedWeights):
    """oneDNN for the large products too. In fp32 PyTorch would use MKL, which leaves an AMD's AVX-512 unused.

    oneDNN compiles and keeps a kernel for each shape, so large row counts are rounded up to keep the shapes few.
    """

    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs) if len(inputs) <= FEW_ROWS else _linear(inputs, self.weight, self.bias)

    def backward(self, d_outputs: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return _linear(d_outputs, self._packed_transpose)
        return super().backward(d_outputs)

    def factor(self, rows: Tensor) -> Tensor:
        return super().factor(rows) if len(rows) <= FEW_ROWS else self._rounded_up([rows])

    def result(self, product: Tensor, rows: int) -> Tensor:
        """In fp32, since the CPU does everything but products in that anyway."""
        return (product if product.shape[0] == rows else product[:rows]).float()

    def join(self, factors: list[Tensor]) -> Tensor:
        return factors[0] if len(factors) == 1 else self._rounded_up(factors)

    def sum_of_outer_products(self, left: Tensor, right: Tensor) -> Tensor:
        if self.dtype == torch.float32:
            return _linear(transposed(left), _pack(transposed(right)))
        return left.T @ right

    def _rounded_up(self, parts: list[Tensor]) -> Tensor:
        rows = sum(part.shape[0] for part in parts)
        whole = parts[0].new_empty(rows + -rows % FEW_ROWS, parts[0].shape[1], dtype=self.dtype)
        whole[rows:] = 0
        if len(parts) == 1:
            whole[:rows] = parts[0]
        else:
            torch.cat(parts, out=whole[:rows])
        return whole


def prepare(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Weights:
    is_small = dtype == torch.float32 and weight.numel() < FEW_WEIGHTS
    if is_small or not (weight.is_cpu and PackedWeights.available):
        return Weights(weight, bias, dtype)
    # With AVX2 alone, MKL's large products are a fifth faster than oneDNN's.
    by_mkl = dtype == torch.float32 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return (PackedWeights if by_mkl else OneDnnWeights)(weight, bias, dtype)


def _linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, bias, "none", [], "")


def _pack(weight: Tensor) -> Tensor:
    """In the blocks that oneDNN's kernels read. Those for 16 rows suit any number above one."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, 16)


def transposed(matrix: Tensor) -> Tensor:
    """`matrix.T.contiguous()`. Shuffling one pixel's channels is the same, and in fp32 three times as fast."""
    if matrix.dtype != torch.float32:
        return matrix.T.contiguous()
    rows, columns = matrix.shape
    return F.channel_shuffle(matrix.reshape(1, 1, 1, -1).permute(0, 3, 1, 2), rows).view(columns, rows)


class Deferred(torch.autograd.Function):
    """A placeholder for `tensors`. Once every step that took it has run backwards, `gradients` is asked for theirs."""

    @staticmethod
    def forward(ctx: Any, gradients: Callable[[], Sequence[Tensor | None]], *tensors: Tensor) -> Tensor:
        ctx.gradients = gradients
        ctx.set_materialize_grads(False)
        return tensors[0].new_empty(0)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor | None, ...]:
        return None, *ctx.gradients()


class FastLinear:
    """Good until the weights next change."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        self.layer = layer
        self.dtype = dtype
        self.calls: Calls = []

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 2:
            return self(inputs.flatten(0, -2)).unflatten(0, inputs.shape[:-1])
        if torch.is_grad_enabled():
            return _Call.apply(inputs, self.placeholder, self.weights, self.calls)
        return self.weights.result(self.weights.forward(self.weights.factor(inputs)), inputs.shape[0])

    @cached_property
    def weights(self) -> Weights:
        return prepare(self.layer.weight, self.layer.bias, self.dtype)

    @cached_property
    def placeholder(self) -> Tensor:
        return Deferred.apply(partial(self.weights.gradient, self.calls), self.layer.weight, self.layer.bias)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, placeholder: Tensor, weights: Weights, calls: Calls) -> Tensor:
        factor = weights.factor(inputs)
        ctx.save_for_backward(factor)
        ctx.weights, ctx.calls = weights, calls
        return weights.result(weights.forward(factor), inputs.shape[0])

    @staticmethod
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor | None, ...]:
        weights, factor = ctx.weights, ctx.weights.factor(d_outputs)
        ctx.calls.append((ctx.saved_tensors[0], factor))
        d_inputs = weights.result(weights.backward(factor), d_outputs.shape[0]) if ctx.needs_input_grad[0] else None
        return d_inputs, None, None, None
