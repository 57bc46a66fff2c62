"""MERGED: Work out at export what a step computes from the word alone.

A linear layer straight after the embedding has one answer for each word, so the two become one wider table. For
Up-Down that is an eighth of a step's arithmetic, and of the weights that a step has to read.

Export any policy as three graphs, `start`, `step` and `select`, named as `paracap.inference.onnx_backend` expects.
"""

from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from paracap.export.graphs import write_graph
from paracap.inference.manifest import SELECT_GRAPH, START_GRAPH, STEP_GRAPH
from paracap.inference.onnx_backend import MEMORY, NEXT, STATE
from paracap.policies.base import Policy, Tensors
from paracap.text.vocabulary import START


def fold_word_table(path: Path) -> None:
    """Rewrite the graph in place. One with no such layer is left as it is."""
    model = onnx.load(path)
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    lookup = next((it for it in graph.node if it.op_type == "Gather" and it.input[1] == "token"), None)
    if lookup is None or lookup.input[0] not in weights:
        return
    linear, *other_readers = (node for node in graph.node if lookup.output[0] in node.input)
    if other_readers or linear.op_type != "Gemm" or not weights.keys() >= set(linear.input[1:]):
        return
    options = {option.name: helper.get_attribute_value(option) for option in linear.attribute}
    if options.get("transA") or options.get("alpha", 1) != 1 or options.get("beta", 1) != 1:
        return

    replaced = [lookup.input[0], *linear.input[1:]]
    # In double precision, so that the bytes hardly depend on the order in which a machine adds.
    embedding, matrix, *bias = (numpy_helper.to_array(weights[name]).astype(np.float64) for name in replaced)
    table = embedding @ (matrix.T if options.get("transB") else matrix) + sum(bias)
    graph.initializer.append(numpy_helper.from_array(table.astype(np.float32), "word_table"))
    lookup.input[0], lookup.output[0] = "word_table", linear.output[0]
    graph.node.remove(linear)
    for name in replaced:
        if not any(name in node.input for node in graph.node):
            graph.initializer.remove(weights[name])
    onnx.save(model, path)


# Different from each other and from 1, so that the exporter can neither fix an axis nor take two for one.
EXAMPLE_ROWS, EXAMPLE_REGIONS, EXAMPLE_STEPS = 3, 11, 5


def export_decoder(policy: Policy, folder: Path) -> None:
    policy = policy.eval().for_export()
    regions = {
        "vectors": torch.zeros(EXAMPLE_ROWS, EXAMPLE_REGIONS, policy.shape.vector_width),
        "boxes": torch.zeros(EXAMPLE_ROWS, EXAMPLE_REGIONS, 4),
        "mask": torch.ones(EXAMPLE_ROWS, EXAMPLE_REGIONS, dtype=torch.bool),
    }
    token = torch.full((EXAMPLE_ROWS,), START)
    with torch.no_grad():
        memory, state = policy.start(*regions.values())
        first = state
        # A key-value cache starts empty, so its example is taken a few steps in. A prefix is empty by then.
        for _ in range(EXAMPLE_STEPS):
            _, state, _ = policy.step(token, memory, state)
    state = {name: it if it.numel() else first[name] for name, it in state.items()}
    tensors = {MEMORY + name: it for name, it in memory.items()} | {STATE + name: it for name, it in state.items()}
    write_graph(_Start(policy), regions, list(tensors), folder / START_GRAPH, axes=[1])
    outputs = ["logits", "attention", *(NEXT + STATE + name for name in state)]
    step = _Step(policy, list(memory), list(state))
    # A step's rows are as many as its tokens and its memory, but the state that they are taken from may have others.
    rows = torch.arange(EXAMPLE_ROWS)
    more_state = {STATE + name: torch.cat([it, it[:1]]) for name, it in state.items()}
    inputs = {"token": token, "rows": rows, **tensors, **more_state}
    write_graph(step, inputs, outputs, folder / STEP_GRAPH, axes=[1, 2, 3])
    fold_word_table(folder / STEP_GRAPH)
    _write_select({MEMORY + name: it for name, it in memory.items()}, folder / SELECT_GRAPH)


def _write_select(memory: Tensors, path: Path) -> None:
    """One Gather a tensor. Written directly, since PyTorch's exporter takes seconds over any graph."""
    inputs = [helper.make_tensor_value_info("rows", TensorProto.INT64, [None])]
    outputs, nodes = [], []
    for name, example in memory.items():
        element, free = helper.np_dtype_to_tensor_dtype(example.numpy().dtype), [None] * example.ndim
        inputs.append(helper.make_tensor_value_info(name, element, free))
        outputs.append(helper.make_tensor_value_info(NEXT + name, element, free))
        nodes.append(helper.make_node("Gather", [name, "rows"], [NEXT + name], axis=0))
    graph = helper.make_graph(nodes, "select", inputs, outputs)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 18)])
    path.write_bytes(model.SerializeToString())


class _Start(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, vectors: Tensor, boxes: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        memory, state = self.policy.start(vectors, boxes, mask)
        # Cloned, because an output that is also an input, or another output, would lose its name.
        return tuple(tensor.clone() for tensor in (*memory.values(), *state.values()))


class _Step(nn.Module):
    def __init__(self, policy: Policy, memory_names: list[str], state_names: list[str]) -> None:
        super().__init__()
        self.policy = policy
        self.memory_names = memory_names
        self.state_names = state_names

    def forward(self, token: Tensor, rows: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        memory = dict(zip(self.memory_names, tensors, strict=False))
        earlier = zip(self.state_names, tensors[len(memory) :], strict=True)
        state = {name: tensor.index_select(0, rows) for name, tensor in earlier}
        logits, state, attention = self.policy.step(token, memory, state)
        return logits, attention, *(state[name] for name in self.state_names)
