"""Turn an ONNX graph's linear layers into products of 8-bit integers, which a CPU does about twice as fast.

A transformer's activations have a few huge channels, which would leave the others no precision. So activations and
weights are first rotated by one Hadamard matrix, which spreads those out and leaves their product as it was (QuaRot;
Ashkboos et al., 2024, arXiv 2404.00456). Each row of activations has its own scale, so none depends on its batch.
A layer norm with no gain or bias needs neither: `VisionTower` has rotated its rows, and they all have one length.

The result is in ONNX's QDQ form. ONNX Runtime fuses that into integer products on a CPU, and a GPU runs it as written.
"""

import math
import shutil
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import NDArray
from onnx_ir.passes.common import CommonSubexpressionEliminationPass, RemoveUnusedNodesPass
from scipy.linalg import hadamard

from paracap.core.progress import note
from paracap.inference.manifest import graph_files, weights_file

BLOCK_SIZE = 32  # The channels that are mixed together. More cost time, and gain little.
NORMAL_LIMIT = 4.0  # In standard deviations. One normal number in 16,000 is clipped.


def quantize_if_faithful(
    graph: Path, error_of: Callable[[Path], float], limit: float, unit: str, beside: Sequence[str] = ()
) -> None:
    """`error_of` is given a folder that holds the quantized graph, and copies of the files named in `beside`."""
    with TemporaryDirectory(dir=graph.parent) as name:
        for file in (*graph_files(graph), *map(graph.with_name, beside)):
            shutil.copy(file, name)
        quantize(rounded := Path(name, graph.name))
        if is_faithful := (error := error_of(Path(name))) <= limit:
            weights_file(graph).unlink(missing_ok=True)
            for file in graph_files(rounded):
                file.replace(graph.with_name(file.name))
    outcome = "kept" if is_faithful else "dropped"
    note(f"Tried 8-bit weights, and {outcome} them. They cost {error:.4f} {unit}; the limit is {limit}.")


def quantize(graph: Path) -> None:
    """Rewrite the graph in place. Weights that were in a second file stay there, since that is quicker to load."""
    apart = weights_file(graph).exists()
    model = ir.external_data.load_to_model(ir.load(graph))
    builder = _Builder(model.graph)
    layers: dict[ir.Value, dict[ir.Node, NDArray[Any]]] = defaultdict(dict)  # By their input.
    for node in [it for it in model.graph if it.op_type == "MatMul"]:
        activations, weights = node.inputs
        if activations and weights and weights.const_value and weights.const_value.shape.rank() == 2:
            layers[activations][node] = weights.const_value.numpy()
    for by_node in layers.values():
        nodes = list(by_node)
        shared = nodes[0].inputs[0]  # As it is now, since it may have been another layer's product.
        assert shared
        rounded = builder.products(shared, list(by_node.values()))
        exact = [it.outputs[0] for it in nodes]
        ir.convenience.replace_nodes_and_values(model.graph, nodes[0], nodes, builder.take(), exact, rounded)
    RemoveUnusedNodesPass()(model)
    CommonSubexpressionEliminationPass()(model)
    weights_file(graph).unlink(missing_ok=True)
    ir.save(model, graph, external_data=weights_file(graph).name if apart else None)


class _Builder:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._nodes: list[ir.Node] = []
        self._unit = self._constant(np.float32(1 / 127)), self._constant(np.uint8(128))
        self._normal = self._constant(np.float32(NORMAL_LIMIT / 127)), self._unit[1]

    def take(self) -> list[ir.Node]:
        """The nodes that were built since the last call."""
        nodes, self._nodes = self._nodes, []
        return nodes

    def products(self, activations: ir.Value, weights: Sequence[NDArray[Any]]) -> Sequence[ir.Value]:
        """Of layers that share their input, as queries, keys and values do."""
        if _is_standardised(activations):
            # Apart, since one wide product would have to be split, and the rows are many.
            rows = self._op("QuantizeLinear", activations, *self._normal)
            return [self._integer_product(rows, self._normal, it) for it in weights]
        joined = self._product(activations, np.concatenate(weights, axis=1))
        if len(weights) == 1:
            return [joined]
        widths = self._constant(np.array([it.shape[1] for it in weights]))
        self._nodes.append(ir.node("Split", [joined, widths], {"axis": -1}, num_outputs=len(weights)))
        return self._nodes[-1].outputs

    def _product(self, activations: ir.Value, weights: NDArray[Any]) -> ir.Value:
        """[..., inputs] times [inputs, outputs]."""
        rotation = _rotation(math.gcd(len(weights), BLOCK_SIZE))
        rows, row_scales = self._round(activations, len(weights), rotation)
        rotated = (rotation.T @ weights.reshape(-1, len(rotation), weights.shape[1])).reshape(weights.shape)
        return self._op("Mul", self._integer_product(rows, self._unit, rotated), row_scales)

    def _integer_product(self, rows: ir.Value, scale_and_zero: Sequence[ir.Value], weights: NDArray[Any]) -> ir.Value:
        scales = _column_scales(weights)
        stored = (weights / scales).round().astype(np.int8), scales.astype(np.float32), np.zeros(len(scales), np.int8)
        columns = self._op("DequantizeLinear", *map(self._constant, stored), axis=1)
        return self._op("MatMul", self._op("DequantizeLinear", rows, *scale_and_zero), columns)

    def _round(self, activations: ir.Value, width: int, rotation: NDArray[Any]) -> tuple[ir.Value, ir.Value]:
        """The rotated rows as integers, and their scales [..., 1]."""
        op, constant = self._op, self._constant
        assert activations.shape
        kept, size = [0] * (activations.shape.rank() - 1), len(rotation)
        blocks = op("Reshape", activations, constant(np.array([*kept, width // size, size])))
        mixed = op("MatMul", blocks, constant(rotation.astype(np.float32)))
        rotated = op("Reshape", mixed, constant(np.array([*kept, width])))
        largest = op("ReduceMax", op("Abs", rotated), constant(np.array([-1])))
        scales = op("Max", largest, constant(np.float32(1e-20)))
        return op("QuantizeLinear", op("Div", rotated, scales), *self._unit), scales

    def _op(self, operator: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
        self._nodes.append(ir.node(operator, inputs, attributes))
        return self._nodes[-1].outputs[0]

    def _constant(self, array: Any) -> ir.Value:
        value = ir.val(f"quantized.{len(self._graph.initializers)}", const_value=ir.tensor(np.asarray(array)))
        self._graph.register_initializer(value)
        return value


def _is_standardised(activations: ir.Value) -> bool:
    if not (norm := activations.producer()) or norm.op_type != "LayerNormalization":
        return False
    learned = zip(norm.inputs[1:], (1, 0), strict=False)  # The gain, and any bias.
    return all(it and it.const_value and (it.const_value.numpy() == neutral).all() for it, neutral in learned)


def _column_scales(weights: NDArray[Any]) -> NDArray[Any]:
    """AVX2 adds the products of rows 2i and 2i + 1 in 16 bits, so their sum must fit in 8 bits as each of them does."""
    pairs = weights[:-1:2] + weights[1::2]
    return np.abs(np.concatenate([weights, pairs])).max(axis=0).clip(1e-20) / 127


def _rotation(size: int) -> NDArray[np.float64]:
    """Without the random signs, channels that are all alike would be gathered into one."""
    return hadamard(size) * np.random.default_rng(0).choice([-1, 1], (size, 1)) / math.sqrt(size)
