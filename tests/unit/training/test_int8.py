import pytest
import torch

from paracap.training.fast.int8 import Int8Weights
from paracap.training.hardware import cpu_has_int8

pytestmark = pytest.mark.skipif(not cpu_has_int8(), reason="The CPU has no AVX2.")


def drawn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def errors(found, expected):
    return (found - expected).norm(dim=1) / expected.norm(dim=1)


@pytest.mark.parametrize(("inputs", "outputs"), [(192, 80), (48, 32), (7, 130)])
def test_both_ways_a_small_row_is_as_precise_as_a_large_one(inputs, outputs):
    weight, sizes = drawn(outputs, inputs), torch.logspace(-9, 6, 6)[:, None]
    rows, gradients, rounded = sizes * drawn(6, inputs), sizes * drawn(6, outputs), Int8Weights(weight)
    assert errors(rounded.forward(rows), rows @ weight.T).max() < 0.03
    assert errors(rounded.backward(gradients), gradients @ weight).max() < 0.03


def test_a_huge_channel_does_not_drown_the_others():
    rows, weight = drawn(6, 192), drawn(80, 192)
    rows[:, 0], weight[:, 0] = 100, 0
    assert errors(Int8Weights(weight).forward(rows), rows @ weight.T).max() < 0.15  # Unrotated, it is 0.23.


@pytest.mark.parametrize("count", [1, 2, 40])
def test_the_largest_factors_do_not_overflow(count):
    """An odd width is not rotated, so these channels are all at their largest. Only AVX2 without VNNI can fail this."""
    weight = torch.cat([torch.ones(1, 191), drawn(15, 191).sign()])
    rows = weight[torch.arange(count) % 16]
    signs = torch.from_numpy(Int8Weights(weight).forward.signs)
    torch.testing.assert_close(Int8Weights(weight * signs).forward(rows * signs), rows @ weight.T, atol=2, rtol=0)


def test_a_row_does_not_depend_on_its_batch():
    rounded, rows = Int8Weights(drawn(80, 192)), drawn(40, 192)
    assert torch.equal(rounded.forward(rows)[3:4], rounded.forward(rows[3:4]))


def test_zeros_give_zeros_and_a_diverged_row_is_not_hidden():
    rows = torch.zeros(3, 192)
    rows[1, 5], rows[2, 5] = torch.nan, torch.inf
    product = Int8Weights(drawn(80, 192)).forward(rows)
    assert not product[0].any()
    assert not product[1:].isfinite().any()
