"""Do the same small jobs on the GPU and on the CPU, and compare. It needs no data and no workspace."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import torch
from torch import Tensor, nn

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import ComputeSettings, DecodeSettings, ModelSettings
from paracap.encoders.pretrained import GridEncoder
from paracap.export.decoder import export_decoder
from paracap.export.encoder import check_encoder
from paracap.export.graphs import write_graph
from paracap.export.parity import check_decoder
from paracap.inference.encoder import OnnxEncoder, Regions
from paracap.inference.inputs import Encoded
from paracap.inference.manifest import ENCODER_GRAPH, OnnxInfo, Preprocessing
from paracap.inference.onnx_backend import Decoder
from paracap.inference.sessions import Device
from paracap.policies.storage import FROM_SCRATCH
from paracap.training.hardware import PRECISION_NAMES, Hardware, explaining_out_of_memory, find_hardware
from paracap.training.parity import LIMITS, measure_disagreement, synthetic_corpus

# Between them, these take every path that the others do.
OBJECTIVES = ("diversity", "crl")


class Finding(NamedTuple):
    job: str
    agrees: bool
    detail: str


def require_gpu() -> Hardware:
    hardware = find_hardware(ComputeSettings())
    if not hardware.on_gpu:
        raise ParacapError(
            "There is no GPU that PyTorch can use.",
            "Follow any advice above, or check `nvidia-smi` and CUDA_VISIBLE_DEVICES.",
        )
    return hardware


def check_training(hardware: Hardware) -> Iterator[Finding]:
    """fp32 shows a fault, and 16 bits what their rounding costs."""
    for dtype, policy, objective in product(dict.fromkeys([torch.float32, hardware.dtype]), FROM_SCRATCH, OBJECTIVES):
        with explaining_out_of_memory():
            found = measure_disagreement(policy, objective, Hardware(hardware.device, dtype))
        detail = ", ".join(f"{name} {share:.0e}" for name, share in found._asdict().items())
        yield Finding(f"{policy}, {objective}, {PRECISION_NAMES[dtype]}", found.within(LIMITS[dtype]), detail)


def check_captioning(device: Device) -> Iterator[Finding]:
    """Stops at the first failure, since the rest would only repeat it."""
    torch.manual_seed(0)
    for job in ("encoder", *FROM_SCRATCH):
        try:
            with TemporaryDirectory() as scratch:
                folder = Path(scratch)
                found = _encode(folder, device) if job == "encoder" else _decode(job, folder, device)
        except ParacapError as error:
            yield Finding(f"ONNX {job}", False, str(error))
            return
        yield Finding(f"ONNX {job}", True, f"outputs {found[0]:.0e}, on {found[1]}")


def _encode(folder: Path, device: Device) -> tuple[float, str]:
    preprocessing = Preprocessing(size=32, mean=(0.5,) * 3, std=(0.25,) * 3)
    module = GridEncoder(_Convolution(), preprocessing, revision=None, grid=2)
    write_graph(module, {"pixels": torch.zeros(2, 3, 32, 32)}, Regions._fields, folder / ENCODER_GRAPH)
    info = OnnxInfo(name="check", revision=None, preprocessing=preprocessing, graph_digest="")
    encoder = OnnxEncoder(folder, info, device)
    photos = list(torch.randint(256, (3, 32, 32, 3), dtype=torch.uint8).numpy())
    return check_encoder(module, encoder, photos), encoder.session.provider


def _decode(policy_name: str, folder: Path, device: Device) -> tuple[float, str]:
    corpus = synthetic_corpus()
    policy = corpus.new_policy(ModelSettings(policy=policy_name, width=40))
    export_decoder(policy, folder)
    decoder, items = Decoder(folder, device), list(map(Encoded, corpus.regions.take(slice(8)).split()))
    return check_decoder(policy, decoder, items, DecodeSettings(max_tokens=40)), decoder.provider


class _Convolution(nn.Conv2d):
    """Enough of an encoder to need cuDNN."""

    def __init__(self) -> None:
        super().__init__(3, 16, kernel_size=8, stride=8)

    def forward(self, pixels: Tensor) -> Tensor:
        return super().forward(pixels).flatten(2).transpose(1, 2)
