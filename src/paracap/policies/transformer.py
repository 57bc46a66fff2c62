"""A pre-norm transformer decoder that attends to the photo's regions.

The pretrained encoder has already related the regions to each other, so there are no encoder layers. TEB' is
concatenated to every word's embedding, which is written as a sum of two projections. Positions are sinusoidal, so a
paragraph has no longest length. The state is the key-value cache, and teacher forcing is one long step from an
empty cache, so there is a single path through the layers.
"""

import math

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import PolicyConfig, Tensors
from paracap.policies.region import RegionPolicy

KeysValues = tuple[Tensor, Tensor]  # Each [B, heads, positions, H / heads]


class Transformer(RegionPolicy):
    defining_settings = ("heads",)
    frequencies: Tensor

    def __init__(self, config: PolicyConfig) -> None:
        super().__init__(config)
        width = self.settings.width
        self.photo_input = nn.Linear(self.photo_width, width)
        self.region_norm = nn.LayerNorm(width)
        self.layers = nn.ModuleList(_Layer(self.settings) for _ in range(self.settings.layers))
        self.register_buffer("frequencies", 1e-4 ** (torch.arange(0, width, 2) / width), persistent=False)

    def init_state(self, encoded: Tensors) -> tuple[Tensors, Tensors]:
        memory = {"mask": encoded["mask"], "photo": self.photo_input(encoded["photo"])}
        state: Tensors = {}
        regions = self.region_norm(encoded["regions"])
        for index, layer in enumerate(self.layers):
            assert isinstance(layer, _Layer)
            keys, values = layer.to_photo.keys_values(regions)
            memory[f"keys_{index}"], memory[f"values_{index}"] = keys, values
            state[f"keys_{index}"], state[f"values_{index}"] = keys[:, :, :0], values[:, :, :0]
        return memory, state

    def step(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        hidden, state, attention = self._extend(token.unsqueeze(1), memory, state)
        return hidden[:, 0], state, attention[:, :, 0].mean(1)

    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        return self._extend(tokens, memory, state)[0]

    def _extend(self, tokens: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """tokens [B, T] -> hidden [B, T, H], the longer cache, the last layer's attention [B, heads, T, R]."""
        cached = state["keys_0"].shape[2]
        all_positions = torch.arange(cached + tokens.shape[1], device=tokens.device)
        positions = cached + torch.arange(tokens.shape[1], device=tokens.device).unsqueeze(1)
        angles = positions * self.frequencies
        hidden = self.dropout(self.embed(tokens) + memory["photo"].unsqueeze(1))
        hidden = hidden + torch.cat([angles.sin(), angles.cos()], dim=1)
        earlier, present = all_positions <= positions, memory["mask"][:, None, None]
        longer: Tensors = {}
        for index, layer in enumerate(self.layers):
            keys, values = f"keys_{index}", f"values_{index}"
            hidden, (longer[keys], longer[values]), attention = layer(
                hidden, (state[keys], state[values]), earlier, (memory[keys], memory[values]), present
            )
        # Normalised so that the curiosity networks see bounded states, as they do from an LSTM.
        return nn.functional.layer_norm(hidden, hidden.shape[-1:]), longer, attention


class _Layer(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width = settings.width
        self.words_norm, self.to_words = nn.LayerNorm(width), _Attention(width, settings.heads)
        self.photo_norm, self.to_photo = nn.LayerNorm(width), _Attention(width, settings.heads)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )
        self.dropout = nn.Dropout(settings.dropout)

    def forward(
        self, hidden: Tensor, cache: KeysValues, earlier: Tensor, photo: KeysValues, present: Tensor
    ) -> tuple[Tensor, KeysValues, Tensor]:
        normed = self.words_norm(hidden)
        keys, values = self.to_words.keys_values(normed)
        cache = torch.cat([cache[0], keys], dim=2), torch.cat([cache[1], values], dim=2)
        hidden = hidden + self.dropout(self.to_words(normed, cache, earlier)[0])
        seen, attention = self.to_photo(self.photo_norm(hidden), photo, present)
        hidden = hidden + self.dropout(seen)
        return hidden + self.dropout(self.feed_forward(hidden)), cache, attention


class _Attention(nn.Module):
    """Written out, because PyTorch's fused attention does not return the weights that a policy must report."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.head_shape = (heads, width // heads)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def keys_values(self, source: Tensor) -> KeysValues:
        return self._by_head(self.key(source)), self._by_head(self.value(source))

    def forward(self, hidden: Tensor, source: KeysValues, allowed: Tensor) -> tuple[Tensor, Tensor]:
        """hidden [B, T, H] -> what was attended to [B, T, H], and the weights [B, heads, T, positions]."""
        keys, values = source
        scores = self._by_head(self.query(hidden)) @ keys.transpose(2, 3) / math.sqrt(self.head_shape[1])
        weights = scores.masked_fill(~allowed, -torch.inf).softmax(3)
        return self.out((weights @ values).transpose(1, 2).flatten(2)), weights

    def _by_head(self, tensor: Tensor) -> Tensor:
        return tensor.unflatten(2, self.head_shape).transpose(1, 2)
