import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from paracap.export.quantize import _rotation, quantize
from paracap.inference.sessions import Session

RNG = np.random.default_rng(0)
WEIGHTS, ROWS = RNG.standard_normal((192, 80), np.float32), RNG.standard_normal((1, 6, 192), np.float32)


def quantized(folder, weights, **norm):
    """With a `gain` and a `bias`, a layer norm comes before the product."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 3) for name in "xy")
    nodes = [helper.make_node("LayerNormalization", ["x", *norm], ["normed"])] if norm else []
    nodes.append(helper.make_node("MatMul", ["normed" if norm else "x", "w"], ["y"]))
    stored = [numpy_helper.from_array(np.full(len(weights), value, np.float32), name) for name, value in norm.items()]
    graph = helper.make_graph(nodes, "linear", [x], [y], [*stored, numpy_helper.from_array(weights, "w")])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    onnx.save(onnx.shape_inference.infer_shapes(model), folder / "g.onnx")
    quantize(folder / "g.onnx")
    return folder / "g.onnx"


def product(graph, rows):
    return Session(graph, "cpu").run({"x": rows}, fetch=["y"])[0][0]


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@pytest.mark.parametrize("inputs", [192, 48, 7])
def test_each_row_keeps_its_precision_however_large_the_others_are(tmp_path, inputs):
    rows, weights = ROWS[..., :inputs] * np.logspace(-6, 6, 6, dtype=np.float32)[:, None], WEIGHTS[:inputs]
    assert 0 < max(map(error, product(quantized(tmp_path, weights), rows)[0], rows[0] @ weights)) < 0.03


def test_one_huge_channel_leaves_the_others_their_precision(tmp_path):
    rows, weights = ROWS.copy(), WEIGHTS.copy()
    rows[..., 0], weights[0] = 60, 0
    assert error(product(quantized(tmp_path, weights), rows), rows @ weights) < 0.09  # Unrotated, it is 0.14.


@pytest.mark.parametrize(("gain", "bias", "has_one_scale"), [(1, 0, True), (9, 0, False), (1, 9, False)])
def test_rows_share_a_scale_only_after_a_layer_norm_with_no_gain_or_bias(tmp_path, gain, bias, has_one_scale):
    graph, rows = quantized(tmp_path, WEIGHTS, gain=gain, bias=bias), 50 * ROWS + 3
    normed = (rows - rows.mean(2, keepdims=True)) / rows.std(2, keepdims=True) * gain + bias
    assert 0 < error(product(graph, rows), normed @ WEIGHTS) < 0.03
    assert ("Mul" not in {node.op_type for node in onnx.load(graph).graph.node}) == has_one_scale


def test_weights_use_all_8_bits_but_no_pair_of_products_overflows_the_16_bits_of_avx2(tmp_path):
    stored = map(numpy_helper.to_array, onnx.load(quantized(tmp_path, WEIGHTS)).graph.initializer)
    (weights,) = (it.astype(int) for it in stored if it.shape == WEIGHTS.shape)
    assert np.abs(weights).max() > 100
    assert 255 * np.abs(weights[::2] + weights[1::2]).max() < 2**15


@pytest.mark.parametrize("count", [1, 2, 7])
def test_the_largest_rows_times_the_largest_weights_are_exact(tmp_path, count):
    """Every rotated channel is 255 or 1. Only a CPU with AVX2 and no VNNI can fail this."""
    unrotate, signs = np.kron(np.eye(6), _rotation(32)), np.where(np.arange(count) % 3 == 2, -1, 1)[:, None]
    columns = np.c_[np.ones(192), -np.ones(192), np.resize([1, -1], 192), np.resize([1, 1, -1, -1], 192)]
    rows = (signs * np.ones(192) @ unrotate.T).astype(np.float32)[None]
    weights = (unrotate @ np.c_[columns, WEIGHTS]).astype(np.float32)
    graph, plain = quantized(tmp_path, weights), onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (exact,) = onnxruntime.InferenceSession(graph, plain, providers=["CPUExecutionProvider"]).run(None, {"x": rows})
    assert error(product(graph, rows), exact) < 1e-5


def test_zeros_stay_zeros(tmp_path):
    assert not product(quantized(tmp_path, WEIGHTS), np.zeros_like(ROWS)).any()
    assert not product(quantized(tmp_path, np.zeros_like(WEIGHTS)), ROWS).any()


def test_a_cpu_runs_it_in_integers_and_gets_what_the_graph_as_written_gives(tmp_path):
    graph, fusing, plain = quantized(tmp_path, WEIGHTS), onnxruntime.SessionOptions(), onnxruntime.SessionOptions()
    fusing.optimized_model_filepath = str(tmp_path / "fused.onnx")
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    sessions = [onnxruntime.InferenceSession(graph, it, providers=["CPUExecutionProvider"]) for it in (fusing, plain)]
    assert error(*(it.run(None, {"x": ROWS})[0] for it in sessions)) < 1e-5
    assert "MatMulIntegerToFloat" in {node.op_type for node in onnx.load(tmp_path / "fused.onnx").graph.node}
