"""Give an ONNX graph 8-bit weights."""

import logging
from pathlib import Path

import onnx

from paracap.inference.manifest import graph_files, weights_file

BLOCK_SIZE = 32
# An ONNX file holds 2 GB, and a graph shrinks to a third or so.
MOST_BYTES_FOR_ONE_FILE = 4 * 2**30


def quantize(graph: Path) -> None:
    """Rewrite the graph's matrix products in place, with all weights in its one file unless they are too many.

    Weights and activations are scaled a block at a time, so one outlier costs little and a row's result does not depend
    on its batch. That speeds up a few rows, which wait on memory. Hundreds of rows, as in a vision tower, slow down.
    """
    # On import it would turn on every library's log, unless that seems to be set up already.
    logging.root.addHandler(placeholder := logging.NullHandler())
    from onnxruntime.quantization import matmul_nbits_quantizer

    logging.root.removeHandler(placeholder)
    matmul_nbits_quantizer.logger.setLevel(logging.ERROR)
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        str(graph), bits=8, block_size=BLOCK_SIZE, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    apart = sum(file.stat().st_size for file in graph_files(graph)) > MOST_BYTES_FOR_ONE_FILE
    weights_file(graph).unlink(missing_ok=True)
    onnx.save(quantizer.model.model, graph, save_as_external_data=apart, location=weights_file(graph).name)
