"""Export a pretrained encoder, ahead of training, so that the policy learns from the very graph that ships."""

from collections.abc import Sequence
from pathlib import Path

import torch

from paracap.errors import ParacapError
from paracap.export.agreement import check_encoder
from paracap.export.graphs import write_graph
from paracap.features.pretrained import load_encoder
from paracap.files import file_digest, write_json
from paracap.images import ImageSource
from paracap.runtime.encoder import Encoder, Regions
from paracap.runtime.manifest import ENCODER_GRAPH, ENCODER_INFO, EncoderInfo
from paracap.settings.schema import FeatureSettings

MAX_GRAPH_BYTES = 2**31
MEND = "Set features.encoder to another model."


def export_encoder(settings: FeatureSettings, folder: Path, check_photos: Sequence[ImageSource]) -> float:
    """Write the graph and its description into `folder`. Returns its difference from PyTorch on `check_photos`."""
    module = load_encoder(settings)
    if sum(weights.nbytes for weights in module.state_dict().values()) >= MAX_GRAPH_BYTES:
        raise ParacapError(f"The encoder {settings.encoder} is over the 2 GB that one ONNX file can hold.", MEND)
    size = module.preprocessing.size
    folder.mkdir(parents=True, exist_ok=True)
    try:
        write_graph(module, {"pixels": torch.zeros(2, 3, size, size)}, Regions._fields, folder / ENCODER_GRAPH)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ParacapError(f"The encoder {settings.encoder} cannot be exported to ONNX: {reason}", MEND) from error
    info = EncoderInfo(
        # A local folder's path says nothing on the machine that a bundle is copied to.
        name=settings.encoder.partition("@")[0] if module.revision else Path(settings.encoder).resolve().name,
        revision=module.revision,
        preprocessing=module.preprocessing,
        graph_digest=file_digest(folder / ENCODER_GRAPH),
    )
    write_json(folder / ENCODER_INFO, info.model_dump())
    exported = open_encoder(folder)
    return check_encoder(module, exported, [exported.read(photo) for photo in check_photos])


def open_encoder(folder: Path) -> Encoder:
    return Encoder(folder / ENCODER_GRAPH, EncoderInfo.model_validate_json((folder / ENCODER_INFO).read_bytes()))
