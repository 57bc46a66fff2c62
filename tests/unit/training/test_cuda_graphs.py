"""The GPU's engine, on a stand-in for CUDA graphs, so that a machine with no GPU still tests what is recorded.

Like the real thing, the stand-in replays operations on the tensors that it first saw, and runs none of the Python.
test_fast.py runs the real thing where there is a GPU.
"""

from contextlib import contextmanager, nullcontext
from unittest.mock import Mock

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from paracap.core.settings.schema import ModelSettings
from paracap.policies.recurrent import RecurrentPolicy
from paracap.policies.storage import FROM_SCRATCH
from paracap.training import parity
from paracap.training.fast import layers
from paracap.training.fast.engines import CudaGraphEngine
from paracap.training.fast.linear import FastLinear, PackedWeights
from paracap.training.hardware import CPU
from paracap.training.parity import LIMITS, measure_disagreement

WAITS_FOR_THE_GPU = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Graph(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert WAITS_FOR_THE_GPU.isdisjoint(operation.tags), operation
        outputs = operation(*args, **kwargs or {})
        self.operations.append((operation, args, kwargs or {}, outputs))
        return outputs

    @torch.no_grad()
    def replay(self):
        Graph.replays += 1
        for operation, args, kwargs, outputs in self.operations:
            for recorded, fresh in zip(tree_leaves(outputs), tree_leaves(operation(*args, **kwargs)), strict=True):
                if isinstance(fresh, torch.Tensor) and fresh.data_ptr() != recorded.data_ptr():
                    recorded.data.copy_(fresh)


@contextmanager
def recording(graph, *args, **kwargs):
    """A real recording draws its random numbers only when it is replayed."""
    with torch.random.fork_rng([]), graph:
        yield


@pytest.fixture(autouse=True)
def stand_in(monkeypatch):
    for name in ("Event", "Stream", "synchronize"):
        monkeypatch.setattr(torch.cuda, name, Mock())
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: (0, 1))
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", recording)
    monkeypatch.setattr(Graph, "replays", 0)
    # The forms that a GPU would get, but for its LSTM kernel, which the CPU lacks.
    monkeypatch.setattr(RecurrentPolicy, "_unroll_packed", RecurrentPolicy._unroll_padded)
    monkeypatch.setattr(PackedWeights, "available", False)
    monkeypatch.setattr(layers, "_fast_form", lambda it, dtype, _: type(it) is nn.Linear and FastLinear(it, dtype))
    monkeypatch.setattr(parity, "fastest_engine", CudaGraphEngine)


@pytest.mark.parametrize(
    ("policy", "objective"), [*((policy, "crl") for policy in FROM_SCRATCH), ("updown", "diversity")]
)
def test_replayed_steps_equal_plain_ones(policy, objective):
    assert measure_disagreement(policy, objective, CPU).within(LIMITS[torch.float32])
    assert Graph.replays > 8


def test_the_step_that_records_drops_the_same_units_as_one_that_only_replays(corpus):
    policy = corpus.new_policy(ModelSettings(width=16, dropout=0.5))
    engine, photos = CudaGraphEngine(policy, CPU), policy.example_inputs(2)

    def read(seed):
        torch.manual_seed(seed)
        return engine.teacher_force(torch.arange(4, 14).view(2, 5), *policy.start(photos)).clone()

    assert torch.equal(read(0), read(0))
    assert not torch.equal(read(0), read(1))
