"""Give an ONNX graph 8-bit weights."""

import logging
from pathlib import Path

import onnx

from paracap.inference.manifest import weights_file

BLOCK_SIZE = 32


def quantize(graph: Path) -> None:
    """Rewrite the graph's matrix products in place, with all weights in its one file.

    Weights and activations are scaled a block at a time, so one outlier costs little and a row's result does not depend
    on its batch. That speeds up a few rows, which wait on memory. Hundreds of rows, as in a vision tower, slow down.
    """
    from onnxruntime.quantization import matmul_nbits_quantizer  # It configures logging on import.

    matmul_nbits_quantizer.logger.setLevel(logging.ERROR)
    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        str(graph), bits=8, block_size=BLOCK_SIZE, is_symmetric=True, accuracy_level=4
    )
    quantizer.process()
    onnx.save(quantizer.model.model, graph)
    weights_file(graph).unlink(missing_ok=True)
