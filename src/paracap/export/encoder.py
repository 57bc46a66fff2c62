"""Export a pretrained encoder, ahead of training, so that the policy learns from the very graph that ships."""

from collections.abc import Sequence
from pathlib import Path

import torch

from paracap.core.errors import ParacapError
from paracap.core.files import write_json
from paracap.core.images import ImageSource
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.detector import TRAINED_ON
from paracap.encoders.pretrained import load_encoder
from paracap.export.graphs import write_graph
from paracap.export.parity import check_encoder
from paracap.inference.encoder import Encoder, Regions
from paracap.inference.manifest import ENCODER_GRAPH, ENCODER_INFO, EncoderInfo, files_digest, graph_files

HINT = "Set features.encoder to another model."


def export_encoder(settings: FeatureSettings, folder: Path, check_photos: Sequence[ImageSource]) -> float:
    """Write the graph and its description into `folder`. Returns its difference from PyTorch on `check_photos`."""
    module = load_encoder(settings)
    size = module.preprocessing.size
    folder.mkdir(parents=True, exist_ok=True)
    example = {"pixels": torch.zeros(2, 3, size, size)}
    try:
        write_graph(module, example, Regions._fields, folder / ENCODER_GRAPH, weights_apart=True)
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ParacapError(f"The encoder {settings.encoder} cannot be exported to ONNX: {reason}", HINT) from error
    # A local folder's path says nothing on the machine that a bundle is copied to.
    name = settings.encoder.partition("@")[0] if module.revision else Path(settings.encoder).resolve().name
    info = EncoderInfo(
        name=name,
        revision=module.revision,
        trained_on=settings.trained_on or TRAINED_ON.get(name),
        srgb=True,
        preprocessing=module.preprocessing,
        graph_digest=files_digest(graph_files(folder / ENCODER_GRAPH)),
    )
    write_json(folder / ENCODER_INFO, info.model_dump())
    exported = Encoder(folder / ENCODER_GRAPH, info)
    return check_encoder(module, exported, [exported.read(photo) for photo in check_photos])
