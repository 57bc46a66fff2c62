"""MERGED: DETR, or a transformers detector of its family, as a module that gives a photo's most confident regions.

A timm or transformers vision model, as a module that gives a grid of vectors a photo.
"""

import inspect
import math
from pathlib import Path
from textwrap import shorten

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.hub import locate
from paracap.encoders.processor import quieten_transformers, read_preprocessing
from paracap.inference.manifest import Preprocessing

# A model's files do not say what it was trained on.
TRAINED_ON = {f"facebook/detr-resnet-{variant}": "COCO 2017" for variant in ("50", "50-dc5", "101", "101-dc5")}


class DetectorEncoder(nn.Module):
    """A region is one of the detector's queries: its last hidden state, and the box that is predicted from that."""

    def __init__(self, folder: Path, revision: str | None, settings: FeatureSettings) -> None:
        import transformers

        super().__init__()
        self.model = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        ).eval()
        self.preprocessing, self.takes_bgr = read_preprocessing(folder, settings.size)
        self.revision = revision
        with torch.no_grad():
            vectors, _, _ = self.candidates(torch.zeros(1, 3, self.preprocessing.size, self.preprocessing.size))
        self.count = min(settings.regions, vectors.shape[1])

    def candidates(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, size, size] -> every query's vector [B, Q, D], box [B, Q, 4] and confidence [B, Q]."""
        found = self.model(pixel_values=pixels.flip(1) if self.takes_bgr else pixels)
        centres, sides = found.pred_boxes.chunk(2, dim=2)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=2).clamp(0, 1)
        # DETR's last class is "no object". Its descendants have none, and judge each class by itself.
        has_background = found.logits.shape[2] > self.model.config.num_labels
        odds = found.logits.softmax(2)[..., :-1] if has_background else found.logits.sigmoid()
        return found.last_hidden_state[:, -boxes.shape[1] :], boxes, odds.amax(2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, size, size] -> vectors [B, R, D], boxes [B, R, 4], mask [B, R], the most confident first."""
        vectors, boxes, confidence = self.candidates(pixels)
        best = confidence.topk(self.count, dim=1).indices
        vectors, boxes = (it.gather(1, best.unsqueeze(2).expand(-1, -1, it.shape[2])) for it in (vectors, boxes))
        return vectors, boxes, torch.ones_like(best, dtype=torch.bool)


class GridEncoder(nn.Module):
    """Pools a backbone's feature map to a grid, whose cells are the photo's regions."""

    pooling: Tensor
    boxes: Tensor

    def __init__(self, backbone: nn.Module, preprocessing: Preprocessing, revision: str | None, grid: int) -> None:
        super().__init__()
        self.backbone = backbone.eval()
        self.preprocessing = preprocessing
        self.revision = revision
        with torch.no_grad():
            side = math.isqrt(backbone(torch.zeros(1, 3, preprocessing.size, preprocessing.size)).shape[1])
        grid = min(grid, side)
        # Adaptive pooling as a matrix, since ONNX has no operator for it when the grid does not divide the map.
        one_cell_each = torch.eye(side * side).reshape(-1, side, side)
        self.register_buffer("pooling", F.adaptive_avg_pool2d(one_cell_each, grid).flatten(1).T.contiguous())
        corners = [[x, y, x + 1, y + 1] for y in range(grid) for x in range(grid)]
        self.register_buffer("boxes", torch.tensor(corners) / grid)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, size, size] -> vectors [B, R, D], boxes [B, R, 4], mask [B, R]."""
        # Class and register tokens come first, and belong to no cell.
        cells = self.backbone(pixels)[:, -self.pooling.shape[1] :]
        vectors = self.pooling @ cells
        return vectors, self.boxes.expand(pixels.shape[0], -1, -1), torch.ones_like(vectors[..., 0], dtype=torch.bool)


def load_encoder(settings: FeatureSettings) -> GridEncoder | DetectorEncoder:
    folder, revision = locate(settings.encoder)
    try:
        config = read_json(folder / "config.json")
        if not (is_timm := "pretrained_cfg" in config):
            quieten_transformers()
        if any(name.endswith("ForObjectDetection") for name in config.get("architectures") or ()):
            return DetectorEncoder(folder, revision, settings).eval()
        backbone = (_TimmBackbone if is_timm else _TransformersBackbone)(folder, settings.size)
        return GridEncoder(backbone, backbone.preprocessing, revision, settings.grid).eval()
    except Exception as error:  # Each architecture fails in its own way on a size or an input that it cannot take.
        raise ParacapError(
            f"The encoder {settings.encoder} cannot turn a photo into vectors: {shorten(str(error), 300)}",
            "Set features.encoder to a vision model, and features.size to null or a size that it takes.",
        ) from error


class _TimmBackbone(nn.Module):
    def __init__(self, folder: Path, size: int | None) -> None:
        import timm  # Each library takes seconds to import, and a run needs only one.

        super().__init__()
        self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        config = timm.data.resolve_model_data_config(self.model)
        if size and hasattr(self.model, "set_input_size"):
            self.model.set_input_size(img_size=(size, size))
        self.preprocessing = Preprocessing(
            size=size or config["input_size"][-1], mean=tuple(config["mean"]), std=tuple(config["std"])
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, 3, size, size] -> [B, tokens, D]."""
        features = self.model.forward_features(pixels)
        if isinstance(features, list | tuple):  # A model with several branches ends with its widest.
            features = features[-1]
        if features.ndim == 3 and features.shape[1] <= 2 and hasattr(self.model, "forward_intermediates"):
            # These are only class tokens, as PiT gives.
            (last_map,) = self.model.forward_intermediates(pixels, indices=1, intermediates_only=True)
            return last_map.flatten(2).transpose(1, 2)
        if features.ndim == 3:
            return features[:, getattr(self.model, "num_prefix_tokens", 0) :]
        channels_last = getattr(self.model, "output_fmt", "NCHW") == "NHWC"
        return features.flatten(1, 2) if channels_last else features.flatten(2).transpose(1, 2)


class _TransformersBackbone(nn.Module):
    def __init__(self, folder: Path, size: int | None) -> None:
        import transformers

        super().__init__()
        model = transformers.AutoModel.from_pretrained(
            folder, dtype=torch.float32, use_safetensors=True, trust_remote_code=False
        )
        self.model = getattr(model, "vision_model", model)
        own, self.takes_bgr = read_preprocessing(folder)
        self.preprocessing = own.model_copy(update={"size": size or own.size})
        arguments = inspect.signature(self.model.forward).parameters
        can_resize = "interpolate_pos_encoding" in arguments
        self.options = {"interpolate_pos_encoding": True} if can_resize and size not in (None, own.size) else {}
        # A masked autoencoder would hide most of the patches, and shuffle the rest by this noise.
        self.shuffles = "noise" in arguments
        if self.shuffles:
            self.model.config.mask_ratio = 0.0

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, 3, size, size] -> [B, tokens, D]."""
        options: dict[str, object] = dict(self.options)
        if self.shuffles:
            patches = (self.preprocessing.size // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, dtype=torch.float32).expand(pixels.shape[0], -1)
        features = self.model(pixel_values=pixels.flip(1) if self.takes_bgr else pixels, **options).last_hidden_state
        return features if features.ndim == 3 else features.flatten(2).transpose(1, 2)
