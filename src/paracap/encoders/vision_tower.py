"""The vision tower and connector of a SmolVLM, in the form that is quickest once exported."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from paracap.encoders.processor import load_model, quiet_transformers
from paracap.inference.manifest import Preprocessing


class VisionTower(nn.Module):
    """Reads the photo as one tile, at the model's own size: a smaller one costs most of what the model sees."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        model = load_model(folder)
        self.vision, self.connector = model.vision_model, model.connector
        _rotate_residual_stream(self.vision, self.connector.modality_projection.proj)
        processor = quiet_transformers().AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        mean, std = tuple(processor.image_mean), tuple(processor.image_std)
        self.preprocessing = Preprocessing(size=self.vision.config.image_size, mean=mean, std=std)

    def forward(self, pixels: Tensor) -> Tensor:
        # The tower's own forward pass would export a padding mask into every layer, and a full tile has no padding.
        embeddings = self.vision.embeddings
        patches = embeddings.patch_embedding(pixels).flatten(2).transpose(1, 2) + embeddings.position_embedding.weight
        for layer in self.vision.encoder.layers:
            patches = patches + _self_attention(layer.self_attn, layer.layer_norm1(patches))
            patches = patches + layer.mlp(layer.layer_norm2(patches))
        return self.connector(self.vision.post_layernorm(patches))


def _self_attention(layer: Any, patches: Tensor) -> Tensor:
    """[B, N, D]. It is exported as ONNX Runtime's own operator, which on a CPU never holds a head's N x N scores."""
    if not torch.onnx.is_in_onnx_export():
        return layer(patches)[0]
    projected, heads = (
        [it(patches) for it in (layer.q_proj, layer.k_proj, layer.v_proj)],
        {"num_heads": layer.num_heads},
    )
    attended = torch.onnx.ops.symbolic(
        "com.microsoft::MultiHeadAttention", projected, heads, dtype=patches.dtype, shape=patches.shape, version=1
    )
    return layer.out_proj(attended)


@torch.no_grad()
def _rotate_residual_stream(vision: Any, projection: nn.Linear) -> None:
    """The outputs stay the same, but each layer norm now gives about normal numbers, which 8 bits hold at one scale.

    The norms' gains and biases move into the layers that read them (QuaRot; Ashkboos et al., 2024, arXiv 2404.00456).
    """
    rotation = _rotation(vision.config.hidden_size)

    def write(weights: Tensor) -> None:
        """[width, ...]."""
        weights.copy_(torch.tensordot(rotation.T, weights.double(), 1))

    def read(norm: nn.LayerNorm, *readers: nn.Linear) -> None:
        for reader in readers:
            weight = reader.weight.double().unflatten(1, (-1, len(rotation)))  # The connector joins several patches.
            bias = (weight @ norm.bias.double()).sum(1) + (0 if reader.bias is None else reader.bias)
            reader.weight.copy_((weight * norm.weight @ rotation).flatten(1))
            reader.bias = nn.Parameter(bias.float())
        norm.reset_parameters()

    write(vision.embeddings.position_embedding.weight.T)
    writers = [vision.embeddings.patch_embedding]
    for layer in vision.encoder.layers:
        read(layer.layer_norm1, layer.self_attn.q_proj, layer.self_attn.k_proj, layer.self_attn.v_proj)
        read(layer.layer_norm2, layer.mlp.fc1)
        writers += [layer.self_attn.out_proj, layer.mlp.fc2]
    read(vision.post_layernorm, projection)
    for writer in writers:
        write(writer.weight)
        write(writer.bias)


def _rotation(width: int) -> Tensor:
    """A random one that keeps each row's mean, so that a layer norm gives the same before it as after."""
    drawn = np.random.default_rng(0).standard_normal((2, width, width))
    drawn[:, :, 0] = 1
    start, end = np.linalg.qr(drawn).Q
    return torch.from_numpy(start @ end.T)
