"""Export an encoder to ONNX, ahead of training, so that the policy learns from the very graph that ships."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from paracap.core.errors import ParacapError
from paracap.core.images import ImageSource
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.depth import GridWithDepth, add_depth
from paracap.encoders.hub import first_line, short_name
from paracap.encoders.pretrained import DetectorEncoder, GridEncoder, load_encoder
from paracap.encoders.vision_tower import VisionTower
from paracap.export.graphs import write_graph
from paracap.export.parity import difference
from paracap.export.quantize import quantize_if_faithful
from paracap.inference.encoder import OnnxEncoder, Pixels, Regions, standardise
from paracap.inference.manifest import ENCODER_GRAPH, OnnxInfo, files_digest, graph_files

# A model's files do not say what it was trained on.
TRAINED_ON = {f"facebook/detr-resnet-{variant}": "COCO 2017" for variant in ("50", "50-dc5", "101", "101-dc5")}
# As a share of the vectors' length. SmolVLM's 0.06 costs its language model 0.004 nats a token.
MOST_ROUNDING_ERROR = 0.1


def export_encoder(settings: FeatureSettings, folder: Path, check_photos: Sequence[ImageSource]) -> float:
    """Write the graph and its description into `folder`. Returns its difference from PyTorch, in fp32."""
    encoder = load_encoder(settings)
    module = add_depth(encoder, settings.encoder, settings.depth) if settings.depth else encoder
    size = module.preprocessing.size
    folder.mkdir(parents=True, exist_ok=True)
    example = {"pixels": torch.zeros(2, 3, size, size)}
    is_large = isinstance(module, GridEncoder) and isinstance(module.backbone, VisionTower)
    try:
        write_graph(module, example, Regions._fields, folder / ENCODER_GRAPH, weights_apart=True)
    except torch.onnx.OnnxExporterError as error:
        models = " with ".join(filter(None, [settings.encoder, settings.depth]))
        raise ParacapError(
            f"The encoder {models} cannot be exported to ONNX: {first_line(error.__cause__ or error)}.",
            "Set features.encoder to another model. A module of your own must not branch on a tensor's values.",
        ) from error
    name = short_name(settings.encoder)
    info = OnnxInfo(
        name=name,
        revision=module.revision,
        trained_on=settings.trained_on or TRAINED_ON.get(name),
        srgb=True,
        preprocessing=module.preprocessing,
        graph_digest="",
        depth=module.depth.label if isinstance(module, GridWithDepth) else None,
    )
    exported = OnnxEncoder(folder, info)
    photos = [exported.read(photo) for photo in check_photos]
    largest = check_encoder(module, exported, photos)
    if is_large:
        _quantize(folder, info, photos)
    info.model_copy(update={"graph_digest": files_digest(graph_files(folder / ENCODER_GRAPH))}).save(folder)
    return largest


def _quantize(folder: Path, info: OnnxInfo, photos: Sequence[Pixels]) -> None:
    def rounding_error(trial: Path) -> float:
        exact, rounded = (OnnxEncoder(it, info).encode(photos).vectors.astype(np.float32) for it in (folder, trial))
        return float(np.linalg.norm(rounded - exact) / np.linalg.norm(exact))

    quantize_if_faithful(folder / ENCODER_GRAPH, rounding_error, MOST_ROUNDING_ERROR, "of the vectors' length")


def check_encoder(
    module: GridEncoder | GridWithDepth | DetectorEncoder, exported: OnnxEncoder, photos: Sequence[Pixels]
) -> float:
    """The largest difference on these photos. Raises if it is over the tolerance."""
    pixels, found = torch.from_numpy(standardise(photos, module.preprocessing)), exported.encode(photos)
    with torch.no_grad():
        if isinstance(module, DetectorEncoder):
            return _check_detector(module, pixels, found)
        expected = module(pixels)
    pairs = zip(Regions._fields, expected, found.named().values(), strict=True)
    return max(difference(f"encoder's {name}", ours.numpy(), theirs) for name, ours, theirs in pairs)


def _check_detector(module: DetectorEncoder, pixels: torch.Tensor, found: Regions) -> float:
    """A near tie may rank two queries either way, so each region is compared with the query that it is nearest to."""
    vectors, boxes, confidence = (it.numpy() for it in module.candidates(pixels))
    nearest = np.abs(found.vectors[:, :, None] - vectors[:, None]).max(3).argmin(2)
    chosen = np.arange(len(nearest))[:, None], nearest
    return max(
        difference("encoder's vectors", vectors[chosen], found.vectors),
        difference("encoder's boxes", boxes[chosen], found.boxes),
        difference("encoder's confidences", -np.sort(-confidence)[:, : module.count], confidence[chosen]),
    )
