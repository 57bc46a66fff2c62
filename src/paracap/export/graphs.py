"""Write a PyTorch module as an ONNX graph."""

import logging
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

Function = Callable[..., tuple[Tensor, ...]]
ATTENTION_OPSET = 23  # The first with one operator for attention, which is quicker than its parts.


def write_graph(
    module: nn.Module,
    inputs: Mapping[str, Tensor],
    outputs: Sequence[str],
    path: Path,
    axes: Collection[int] = (),
    weights_apart: bool = False,
    function: Function | None = None,
    opset: int | None = None,
) -> None:
    """The first axis of each input is left free, and so is each of `axes` that the module's weights do not fix.

    `module.forward`, or a `function` that uses its weights, takes the inputs as positional arguments. `weights_apart`
    puts the weights in a second file, which is written and loaded without a copy of them in memory.
    """
    for name, example in inputs.items():
        # The exporter silently fixes an axis whose example has size 0 or 1.
        if len(example) < 2:
            raise ValueError(f"the example for {name} needs at least two rows")
    # Cloned, because one tensor given for two inputs silently exports a graph that reads only one of them.
    examples = tuple(example.clone() for example in inputs.values())
    free = torch.export.Dim
    shapes = [{0: free.DYNAMIC} | {axis: free.AUTO for axis in axes if axis < it.ndim} for it in examples]
    for logger in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(logger).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Positional(module, function).eval(),
            examples,
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes={"tensors": tuple(shapes)},
            opset_version=opset,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    # The exporter's notes hold source paths, which would leak and would make one model's bytes differ by machine.
    graph = program.model.graph
    graph.metadata_props.clear()
    for node in graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=weights_apart)


class _Positional(nn.Module):
    """Gives every module one signature, which the exporter's description of free axes has to mirror."""

    def __init__(self, module: nn.Module, function: Function | None) -> None:
        super().__init__()
        self.module = module
        self.function = function

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return (self.function or self.module)(*tensors)
