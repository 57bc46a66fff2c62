"""Products with frozen weights in 8-bit integers, both ways, for an x86 CPU that has no bf16.

As in `paracap.export.quantize`, both factors are first rotated by a Hadamard matrix, so that a few huge channels leave
the others their precision, and each row has its own scale.
"""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from paracap.core.jit import compiled
from paracap.training.fast.linear import transposed

MIXED = 32  # The channels that are rotated together.
LARGEST, ZERO_POINT = 127, 128


class Int8Weights:
    """W [out, in], which has no bias. It stands in for `Weights`, and takes and gives fp32."""

    def __init__(self, weight: Tensor) -> None:
        self.forward, self.backward = _Product(weight), _Product(transposed(weight))


class _Product:
    """Rows [N, in] times weights [out, in], through the oneDNN operators that PyTorch's own compiler calls."""

    def __init__(self, weights: Tensor) -> None:
        self.mixed = math.gcd(weights.shape[1], MIXED)
        # Without them, channels that are all alike would be gathered into one.
        self.signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), weights.shape[1])
        integers, scales = self._rounded(weights, in_pairs=True)
        packed = torch.ops.onednn.qlinear_prepack((integers - ZERO_POINT).view(torch.int8), None)
        self.weights = packed, scales / self.mixed, torch.zeros(1, dtype=torch.long)

    def __call__(self, rows: Tensor) -> Tensor:
        integers, scales = self._rounded(rows, in_pairs=False)
        no_bias_and_fp32: tuple[object, ...] = None, 1.0, 0, torch.float32, "none", [], ""
        product = torch.ops.onednn.qlinear_pointwise.default(
            integers, 1.0, ZERO_POINT, *self.weights, *no_bias_and_fp32
        )
        return product.mul_(scales[:, None])

    def _rounded(self, rows: Tensor, in_pairs: bool) -> tuple[Tensor, Tensor]:
        integers, scales = _rotate_and_round(rows.detach().contiguous().numpy(), self.signs, self.mixed, in_pairs)
        return torch.from_numpy(integers), torch.from_numpy(scales)


@partial(compiled, error_model="numpy")
def _rotate_and_round(rows: np.ndarray, signs: np.ndarray, mixed: int, in_pairs: bool) -> tuple[np.ndarray, np.ndarray]:
    """[N, width] -> unsigned integers [N, width] and their scales [N]. It lengthens a row by sqrt(`mixed`).

    AVX2 adds the products of channels 2i and 2i + 1 in 16 bits, so with `in_pairs` their sum fits in 8 bits too.
    """
    width = rows.shape[1]
    integers, scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    rotated = np.zeros(width + in_pairs * (width // 2), np.float32)  # The row, and then its pairs' sums.
    bits = rotated.view(np.int32)
    for row in range(len(rows)):
        for i in range(width):
            rotated[i] = rows[row, i] * signs[i]
        # The fast Walsh-Hadamard transform. It mixes channels that lie far apart, which suits vector instructions.
        half = width // 2
        while half * mixed >= width:
            for start in range(0, width, 2 * half):
                left, right = rotated[start : start + half], rotated[start + half : start + 2 * half]
                for i in range(half):
                    left[i], right[i] = left[i] + right[i], left[i] - right[i]
            half //= 2
        for i in range(len(rotated) - width):
            rotated[width + i] = rotated[2 * i] + rotated[2 * i + 1]
        # Without their signs, floats are in the order of their bits, and NaN is last. A maximum of floats is slow.
        largest = np.float32(1e-30).view(np.int32)
        for i in range(len(bits)):
            largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
        scales[row] = np.int32(largest).view(np.float32) / np.float32(LARGEST)
        inverse = np.float32(1) / scales[row]
        for i in range(width):
            integers[row, i] = np.int32(rotated[i] * inverse + np.float32(ZERO_POINT + 0.5))
    return integers, scales
