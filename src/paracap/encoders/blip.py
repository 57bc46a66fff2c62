"""BLIP's answer to many yes-or-no questions about one photo (Li et al., 2022, arXiv 2201.12086).

transformers projects the photo anew for each question, which costs more than the question does, and so its layers
are called here in an order that does it once. The questions lie end to end, and none is padded.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class YesOrNo(nn.Module):
    """Each public method becomes a graph."""

    def __init__(self, model: Any, yes: int, no: int) -> None:
        """`model` is a BlipForQuestionAnswering, and `yes` and `no` are token ids."""
        super().__init__()
        self.vision, self.encoder, self.decoder = model.vision_model, model.text_encoder, model.text_decoder.bert
        self.heads = model.config.text_config.num_attention_heads
        head = model.text_decoder.cls.predictions
        self.transform = head.transform
        self.start = nn.Buffer(self.decoder.embeddings(torch.tensor([[model.decoder_start_token_id]]))[0].detach())
        self.weight = nn.Buffer((head.decoder.weight[yes] - head.decoder.weight[no]).detach())
        self.bias = nn.Buffer((head.decoder.bias[yes] - head.decoder.bias[no]).detach())

    def encode(self, pixels: Tensor) -> tuple[Tensor]:
        """[photos, 3, size, size] to [photos, patches, width]."""
        return (self.vision(pixels, interpolate_pos_encoding=True).last_hidden_state,)

    def project(self, patches: Tensor) -> tuple[Tensor]:
        """One photo's [patches, width] to each layer's keys and values: [2 * layers, heads, patches, width / heads]."""
        layers = self.encoder.encoder.layer
        # With a batch axis a linear layer is exported as MatMul, and only that is given 8-bit weights.
        return (torch.cat([it for layer in layers for it in self._keys_values(layer.crossattention, patches[None])]),)

    def answer(self, ids: Tensor, lengths: Tensor, memory: Tensor) -> tuple[Tensor]:
        """The log odds of "yes" against "no", [questions].

        `ids` is [tokens], `lengths` is [questions], and `memory` is what `project` gave.
        """
        ends, places = lengths.cumsum(0), torch.arange(ids.shape[0])
        owners = (places[:, None] >= ends).sum(1)
        positions = places - (ends - lengths)[owners]
        asked = self.encoder.embeddings(ids[None], positions[None])
        same_question = owners[:, None] == owners
        for number, layer in enumerate(self.encoder.encoder.layer):
            asked = self._attend(layer.attention, asked, *self._keys_values(layer.attention, asked), same_question)
            asked = self._attend(layer.crossattention, asked, memory[2 * number][None], memory[2 * number + 1][None])
            asked = layer.output(layer.intermediate(asked), asked)

        said, own_question = (
            self.start.expand(1, lengths.shape[0], -1),
            torch.arange(lengths.shape[0])[:, None] == owners,
        )
        for layer in self.decoder.encoder.layer:
            # The answer's first token can attend only to itself.
            said = layer.attention.output(layer.attention.self.value(said), said)
            said = self._attend(
                layer.crossattention, said, *self._keys_values(layer.crossattention, asked), own_question
            )
            said = layer.output(layer.intermediate(said), said)
        return ((self.transform(said)[0] * self.weight).sum(1) + self.bias,)

    def _keys_values(self, attention: Any, states: Tensor) -> tuple[Tensor, Tensor]:
        return self._by_head(attention.self.key(states)), self._by_head(attention.self.value(states))

    def _attend(self, attention: Any, states: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None) -> Any:
        queries = self._by_head(attention.self.query(states))
        mixed = F.scaled_dot_product_attention(queries, keys, values, mask)
        return attention.output(mixed.transpose(1, 2).flatten(2), states)

    def _by_head(self, states: Tensor) -> Tensor:
        """[..., tokens, width] to [..., heads, tokens, width / heads]."""
        return states.unflatten(-1, (self.heads, -1)).transpose(-3, -2)
