"""Each fast form against the plain one: outputs and gradients."""

import pytest
import torch
from torch import nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import PolicyConfig, take_rows
from paracap.policies.recurrent import Attention, LstmCell
from paracap.policies.storage import FROM_SCRATCH, new_policy
from paracap.text.vocabulary import PAD, Vocabulary
from paracap.training.fast import kernels, linear
from paracap.training.fast.engines import fastest_engine, fastest_threads
from paracap.training.fast.layers import fast_layers
from paracap.training.fast.linear import FEW_ROWS, OneDnnWeights, PackedWeights, Weights
from paracap.training.hardware import Hardware
from paracap.training.parity import LIMITS, measure_disagreement

VOCABULARY = Vocabulary(list("abcdef"))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_bf16 = pytest.mark.skipif(not torch.ops.mkldnn._is_mkldnn_bf16_supported(), reason="oneDNN has no bf16 here")
HARDWARE = [
    Hardware(torch.device("cpu"), torch.float32),
    pytest.param(Hardware(torch.device("cpu"), torch.bfloat16), marks=needs_bf16),
    *(pytest.param(Hardware(torch.device("cuda", 0), dtype), marks=needs_gpu) for dtype in LIMITS),
]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def results(compute, leaves):
    """The outputs, and the gradients of a loss in which every output has its own weight."""
    outputs = torch.cat([it.flatten() for it in compute()])
    weights = torch.randn(len(outputs), generator=torch.Generator().manual_seed(1))
    return outputs, *torch.autograd.grad(outputs @ weights, leaves)


def assert_fast_equals_plain(network, compute, *inputs):
    leaves = [*inputs, *network.parameters()]
    plain = results(compute, leaves)
    with fast_layers(network, torch.float32):
        torch.testing.assert_close(results(compute, leaves), plain, atol=1e-4, rtol=1e-4)
        with torch.no_grad():
            torch.testing.assert_close(torch.cat([it.flatten() for it in compute()]), plain[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", [Weights, PackedWeights, OneDnnWeights] if PackedWeights.available else [Weights])
@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shapes", [[(1,)], [(5,), (5,), (2,)], [(FEW_ROWS + 3,)], [(3, FEW_ROWS), (4,)]])
def test_linear(shapes, bias, kind, monkeypatch):
    monkeypatch.setattr(linear, "prepare", kind)
    layer, inputs = nn.Linear(19, 37, bias), [torch.randn(*shape, 19, requires_grad=True) for shape in shapes]
    assert_fast_equals_plain(layer, lambda: [layer(it) for it in inputs], *inputs)


@pytest.mark.parametrize("scale", [0.01, 1, 50])
def test_lstm(scale):
    network = nn.ModuleDict({"gates": nn.Linear(37, 4 * 37), "lstm": LstmCell()})
    first = (scale * torch.randn(5, 4 * 37)).requires_grad_(), torch.randn(5, 37, requires_grad=True)

    def two_steps():
        hidden, cell = network["lstm"](*first)
        return network["lstm"](network["gates"](hidden), cell)

    assert_fast_equals_plain(network, two_steps, *first)


def test_the_plain_lstm_is_pytorchs():
    theirs, given, cell = nn.LSTMCell(3, 5, bias=False), torch.randn(2, 3), torch.randn(2, 5)
    torch.testing.assert_close(LstmCell()(given @ theirs.weight_ih.T, cell), theirs(given, (torch.zeros(2, 5), cell)))


def test_attention_as_rows_leave_and_the_photos_change():
    layer, mask = Attention(21, 35), torch.arange(6) < torch.tensor([[6], [1], [4], [6]])
    hidden, *photos = (torch.randn(shape, requires_grad=True) for shape in [(4, 21), (4, 6, 21), (4, 6, 21)])

    def steps():
        seen = []
        for regions in photos:
            memory, state = {"keys": layer.keys(regions), "regions": regions, "mask": mask}, hidden
            for rows in (4, 4, 3, 1):
                state, weights = layer(state[:rows], take_rows(memory, slice(rows)))
                seen += [state, weights.detach()]
        return seen

    assert_fast_equals_plain(layer, steps, hidden, *photos)


def test_the_kernels_tanh_is_close_everywhere_and_keeps_nan():
    content = torch.cat([torch.linspace(-20, 20, 4001), torch.tensor([torch.inf, -torch.inf, torch.nan])])
    gates = torch.stack([torch.zeros_like(content), torch.zeros_like(content), content, torch.zeros_like(content)])
    _, cell = kernels.lstm(gates[None].numpy(), torch.zeros(1, len(content)).numpy())
    torch.testing.assert_close(2 * torch.from_numpy(cell[0]), content.tanh(), atol=5e-6, rtol=0, equal_nan=True)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_dropout_drops_its_share_of_every_column_and_keeps_the_mean(share):
    network, ones = nn.Sequential(nn.Dropout(share), nn.LayerNorm(1)), torch.ones(40_001, 4, requires_grad=True)
    with fast_layers(network, torch.float32):
        dropped = network[0](ones)
        assert network[0].eval()(ones) is ones
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - share)], rel=1e-4)
    assert (dropped == 0).float().mean(0).tolist() == pytest.approx([share] * 4, abs=0.01)
    assert torch.equal(torch.autograd.grad(dropped.sum(), ones)[0], dropped)


def test_leaving_padding_out_changes_nothing():
    policy = new_policy(PolicyConfig(ModelSettings(width=16, dropout=0), VOCABULARY, 6, 4))
    tokens = torch.tensor([[1, 5, 6, PAD, PAD], [1, 7, 8, 9, 4], [1, 4, PAD, PAD, PAD]])
    photos = {"vectors": torch.randn(3, 5, 6), "boxes": torch.rand(3, 5, 4), "mask": torch.ones(3, 5) > 0}

    def through(unroll):
        def logits():
            return [policy.logits(unroll(tokens, *policy.start(photos)))[tokens != PAD]]

        return results(logits, list(policy.parameters()))

    torch.testing.assert_close(through(policy._unroll_packed), through(policy._unroll_padded))


@pytest.mark.parametrize(("batch_size", "expected"), [(16, 1), (4096, 2)])
def test_only_a_small_step_has_one_thread_and_the_others_come_back(batch_size, expected):
    policy, before = new_policy(PolicyConfig(ModelSettings(width=16), VOCABULARY, 6, 4)), torch.get_num_threads()
    torch.set_num_threads(2)
    with fastest_threads(policy, batch_size):
        inside = torch.get_num_threads()
    after = torch.get_num_threads()
    torch.set_num_threads(before)
    assert (inside, after) == (expected, 2)


def test_the_plain_forms_come_back_after_an_error():
    layer = nn.Linear(2, 2)
    with pytest.raises(RuntimeError), fast_layers(layer, torch.float32):
        layer(torch.zeros(1, 3))
    assert layer.forward.__func__ is nn.Linear.forward


@pytest.mark.parametrize("hardware", HARDWARE, ids=lambda it: f"{it.device.type}-{it.dtype}")
@pytest.mark.parametrize(
    ("policy", "objective"), [*((policy, "crl") for policy in FROM_SCRATCH), ("updown", "xe"), ("updown", "diversity")]
)
def test_whole_steps(policy, objective, hardware):
    assert measure_disagreement(policy, objective, hardware).within(LIMITS[hardware.dtype])


@needs_gpu
def test_each_replay_drops_other_units():
    gpu = Hardware(torch.device("cuda", 0), torch.float32)
    policy = new_policy(PolicyConfig(ModelSettings(width=16), VOCABULARY, 6, 4)).to(gpu.device)
    photos = {name: it.to(gpu.device) for name, it in policy.example_inputs(3).items()}
    engine, started = fastest_engine(policy, gpu), policy.start(photos)
    assert not torch.equal(*(engine.teacher_force(torch.full((3, 4), 5), *started).clone() for _ in range(2)))


def test_that_check_notices_a_wrong_gradient(monkeypatch):
    right = kernels.attend_backward
    monkeypatch.setattr(kernels, "attend_backward", lambda *arrays: 0.9 * right(*arrays))
    assert not measure_disagreement("updown", "xe", HARDWARE[0]).within(LIMITS[torch.float32])
