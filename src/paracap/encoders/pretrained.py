"""The PyTorch modules that are exported as encoders: a grid over any backbone, and DETR's regions.

Shapes: B photos, S their side in pixels, R regions, D the encoder's width, Q a detector's queries.
"""

import inspect
import math
from pathlib import Path
from textwrap import shorten

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paracap.core import plugins
from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.hub import locate
from paracap.encoders.processor import load_model, read_preprocessing
from paracap.encoders.vision_tower import VisionTower
from paracap.inference.manifest import Preprocessing

# Idefics3 and SmolVLM, whose vision tower and connector give the embeddings that their language model reads.
VISION_LANGUAGE_TYPES = ("idefics3", "smolvlm")
PLUGIN_SIZE = 224
PLUGIN_CONTRACT = (
    "It is called with the features settings, and gives an nn.Module that turns pixels [B, 3, S, S], "
    "RGB from 0 to 1, into a square feature map [B, D, N, N]."
)


class GridEncoder(nn.Module):
    """Pools a backbone's square map [B, D, N, N], or its tokens [B, N * N, D], to a grid whose cells are regions."""

    pooling: Tensor
    boxes: Tensor

    def __init__(
        self, backbone: nn.Module, preprocessing: Preprocessing, revision: str | None, grid: int | None
    ) -> None:
        super().__init__()
        self.backbone, self.preprocessing, self.revision = backbone.eval(), preprocessing, revision
        with torch.no_grad():
            side = math.isqrt(self._tokens(torch.zeros(1, 3, preprocessing.size, preprocessing.size)).shape[1])
        grid = min(grid or side, side)
        # Adaptive pooling as a matrix, since ONNX has no operator for it when the grid does not divide the map.
        one_cell_each = torch.eye(side * side).reshape(-1, side, side)
        self.register_buffer("pooling", F.adaptive_avg_pool2d(one_cell_each, grid).flatten(1).T.contiguous())
        corners = [[x, y, x + 1, y + 1] for y in range(grid) for x in range(grid)]
        self.register_buffer("boxes", torch.tensor(corners) / grid)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, S, S] -> vectors [B, R, D], boxes [B, R, 4], mask [B, R]."""
        # Class and register tokens come first, and belong to no cell.
        vectors = self.pooling @ self._tokens(pixels)[:, -self.pooling.shape[1] :]
        return vectors, self.boxes.expand(pixels.shape[0], -1, -1), torch.ones_like(vectors[..., 0], dtype=torch.bool)

    def _tokens(self, pixels: Tensor) -> Tensor:
        features = self.backbone(pixels)
        return features if features.ndim == 3 else features.flatten(2).transpose(1, 2)


class DetectorEncoder(nn.Module):
    """A region is one of DETR's queries: its last hidden state, and the box that is predicted from that."""

    def __init__(self, folder: Path, revision: str | None, settings: FeatureSettings) -> None:
        super().__init__()
        self.model, self.revision = load_model(folder, "AutoModelForObjectDetection"), revision
        self.preprocessing, self.takes_bgr = read_preprocessing(folder, settings.size)
        with torch.no_grad():
            vectors, _, _ = self.candidates(torch.zeros(1, 3, self.preprocessing.size, self.preprocessing.size))
        self.count = min(settings.regions, vectors.shape[1])

    def candidates(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, S, S] -> every query's vector [B, Q, D], box [B, Q, 4] and confidence [B, Q]."""
        found = self.model(pixel_values=pixels.flip(1) if self.takes_bgr else pixels)
        centres, sides = found.pred_boxes.chunk(2, dim=2)
        boxes = torch.cat([centres - sides / 2, centres + sides / 2], dim=2).clamp(0, 1)
        # DETR's last class is "no object". Its descendants have none, and score each class by itself.
        has_background = found.logits.shape[2] > self.model.config.num_labels
        probabilities = found.logits.softmax(2)[..., :-1] if has_background else found.logits.sigmoid()
        return found.last_hidden_state[:, -boxes.shape[1] :], boxes, probabilities.amax(2)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, 3, S, S] -> vectors [B, R, D], boxes [B, R, 4], mask [B, R], the most confident first."""
        vectors, boxes, confidence = self.candidates(pixels)
        best = confidence.topk(self.count, dim=1).indices
        vectors, boxes = (it.gather(1, best.unsqueeze(2).expand(-1, -1, it.shape[2])) for it in (vectors, boxes))
        return vectors, boxes, torch.ones_like(best, dtype=torch.bool)


def load_encoder(settings: FeatureSettings) -> GridEncoder | DetectorEncoder:
    if plugins.is_plugin(settings.encoder):
        return _load_plugin(settings).eval()
    folder, revision = locate(settings.encoder)
    try:
        config = read_json(folder / "config.json")
        if any(name.endswith("ForObjectDetection") for name in config.get("architectures") or ()):
            return DetectorEncoder(folder, revision, settings).eval()
        if config.get("model_type") in VISION_LANGUAGE_TYPES:
            tower = VisionTower(folder)
            # The language model expects every token, so they are not pooled.
            return GridEncoder(tower, tower.preprocessing, revision, grid=None).eval()
        backbone = (_TimmBackbone if "pretrained_cfg" in config else _TransformersBackbone)(folder, settings.size)
        return GridEncoder(backbone, backbone.preprocessing, revision, settings.grid).eval()
    except Exception as error:  # Each architecture fails in its own way on a size or an input that it cannot take.
        raise ParacapError(
            f"The encoder {settings.encoder} cannot turn a photo into vectors: {shorten(str(error), 300)}",
            "Set features.encoder to a vision model, and features.size to null or a size that it takes.",
        ) from error


def _load_plugin(settings: FeatureSettings) -> GridEncoder:
    build, size = plugins.load(settings.encoder, "features.encoder"), settings.size or PLUGIN_SIZE
    torch.manual_seed(0)  # Any weights that it leaves random must be the same in every run.
    with plugins.user_code(settings.encoder, "features.encoder", PLUGIN_CONTRACT), torch.no_grad():
        backbone = build(settings).eval()
        shape = list(backbone(torch.zeros(2, 3, size, size)).shape)
    if len(shape) != 4 or shape[0] != 2 or shape[2] != shape[3]:
        raise ParacapError(f"The encoder {settings.encoder} gave the shape {shape} for 2 photos.", PLUGIN_CONTRACT)
    return GridEncoder(backbone, Preprocessing(size=size, mean=(0.0,) * 3, std=(1.0,) * 3), None, settings.grid)


class _TimmBackbone(nn.Module):
    def __init__(self, folder: Path, size: int | None) -> None:
        import timm  # It takes seconds, and a transformers model does not need it.

        super().__init__()
        self.model = timm.create_model(f"local-dir:{folder}", pretrained=True)
        config = timm.data.resolve_model_data_config(self.model)
        if size and hasattr(self.model, "set_input_size"):
            self.model.set_input_size(img_size=(size, size))
        mean, std = tuple(config["mean"]), tuple(config["std"])
        self.preprocessing = Preprocessing(size=size or config["input_size"][-1], mean=mean, std=std)

    def forward(self, pixels: Tensor) -> Tensor:
        features = self.model.forward_features(pixels)
        if isinstance(features, list | tuple):  # A model with several branches ends with its widest.
            features = features[-1]
        if features.ndim == 3 and features.shape[1] <= 2 and hasattr(self.model, "forward_intermediates"):
            # These are only class tokens, as PiT gives.
            return self.model.forward_intermediates(pixels, indices=1, intermediates_only=True)[0]
        if features.ndim == 3:
            return features[:, getattr(self.model, "num_prefix_tokens", 0) :]
        return features.flatten(1, 2) if getattr(self.model, "output_fmt", "NCHW") == "NHWC" else features


class _TransformersBackbone(nn.Module):
    def __init__(self, folder: Path, size: int | None) -> None:
        super().__init__()
        model = load_model(folder)
        self.model = getattr(model, "vision_model", model)
        own, self.takes_bgr = read_preprocessing(folder)
        self.preprocessing = own.model_copy(update={"size": size or own.size})
        arguments = inspect.signature(self.model.forward).parameters
        if "attention_mask" in arguments:
            # It exports a mask that hides nothing, and PyTorch's attention would then check every weight for NaN.
            model.set_attn_implementation("eager")
        can_resize = "interpolate_pos_encoding" in arguments
        self.options = {"interpolate_pos_encoding": True} if can_resize and size not in (None, own.size) else {}
        # A masked autoencoder would hide most of the patches, and shuffle the rest by this noise.
        self.shuffles = "noise" in arguments
        if self.shuffles:
            self.model.config.mask_ratio = 0.0

    def forward(self, pixels: Tensor) -> Tensor:
        options: dict[str, object] = dict(self.options)
        if self.shuffles:
            patches = (self.preprocessing.size // self.model.config.patch_size) ** 2
            options["noise"] = torch.arange(patches, dtype=torch.float32).expand(pixels.shape[0], -1)
        return self.model(pixel_values=pixels.flip(1) if self.takes_bgr else pixels, **options).last_hidden_state
