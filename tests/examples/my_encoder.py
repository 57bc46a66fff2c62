"""An encoder of your own. Put this file beside params.yaml, and set features.encoder to my_encoder:SmallConvNet."""

from safetensors.torch import load_file
from torch import Tensor, nn


class SmallConvNet(nn.Module):
    def __init__(self, settings):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 16, 4, stride=4), nn.GELU(), nn.Conv2d(16, 32, 2, stride=2))
        if settings.weights:  # features.weights, which DVC then tracks.
            self.load_state_dict(load_file(settings.weights))

    def forward(self, pixels: Tensor) -> Tensor:
        """RGB from 0 to 1, [B, 3, S, S] -> a square feature map [B, D, N, N], which is pooled to features.grid."""
        return self.layers(2 * pixels - 1)
