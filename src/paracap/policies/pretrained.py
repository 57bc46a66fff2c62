"""A pretrained image-text model, whose language model is tuned with LoRA.

Its vision tower is the `features` stage, so the input vectors are the embeddings of the photo's tokens. They take their
place in the base's own chat template. That is the prefix, which `init_state` reads once for all its paragraphs.
The state is the key-value cache. The state dict leaves out all that is frozen, so no saved file holds the base.

Once exported, the prefix waits in the state, and the first step reads it. So only one graph holds the language model.

Shapes: M the language model's width, P the prefix's length.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import ModelSettings
from paracap.encoders.processor import quiet_transformers
from paracap.policies.base import Loss, Policy, PolicyConfig, Tensors
from paracap.policies.base_model import HINT, BaseModel
from paracap.text.subwords import SubwordTokenizer
from paracap.text.tokenizer import Tokenizer

# Not the two layers with wide outputs, where an adapter costs a CPU most.
ADAPTED = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]
SUPPRESSION = 16.0  # No larger, since an export is checked against the largest logit.


class Pretrained(Policy):
    is_large = True
    defining_settings = ("base",)
    tokenizer: SubwordTokenizer
    before: Tensor
    after: Tensor
    defers_prefix = False

    @classmethod
    def make_tokenizer(cls, settings: ModelSettings, vocabulary: Tokenizer, texts: Sequence[str]) -> Tokenizer:
        base = BaseModel(settings.base)
        return SubwordTokenizer(base.name, *base.tokenizer())

    def __init__(self, config: PolicyConfig) -> None:
        import peft  # It takes seconds, and no other policy needs it.

        base = BaseModel(config.settings.base)
        super().__init__(replace(config, settings=config.settings.model_copy(update={"base": base.name})))
        template, model = base.template(self.settings.prompt), base.load()
        language_model, embeddings = model.model.text_model, model.get_input_embeddings().weight
        self.photo_tokens, self.state_width = template.photo_tokens, embeddings.shape[1]
        self.register_buffer("before", embeddings[template.before], persistent=False)
        self.register_buffer("after", embeddings[template.after], persistent=False)

        # The tokenizer's padding, start, end and unknown tokens come first.
        rows = [template.end, template.start, template.end, template.end, *self.tokenizer.base_ids]
        self.embed = nn.Embedding.from_pretrained(embeddings[rows])
        self.output = nn.Linear(self.state_width, len(rows)).requires_grad_(False)
        self.output.weight.copy_(model.get_output_embeddings().weight[rows])
        # These share their rows with real tokens, whose probability they would otherwise take.
        self.output.bias.zero_()[list(self.tokenizer.special.never_written)] = -SUPPRESSION
        del language_model.embed_tokens

        adapters = peft.LoraConfig(r=self.settings.rank, lora_alpha=self.settings.rank, target_modules=ADAPTED)
        self.language_model: Any = peft.LoraModel(language_model, adapters, "default")
        self.teb_head = TebHead(self.state_width, self.settings.width, config.teb_width) if self.settings.teb else None
        self.register_state_dict_post_hook(_leave_out_frozen)
        self.register_load_state_dict_pre_hook(_put_back_frozen)

    @contextmanager
    def untuned(self) -> Iterator[None]:
        teb_head, self.teb_head = self.teb_head, None
        self.language_model.disable_adapter_layers()
        try:
            yield
        finally:
            self.language_model.enable_adapter_layers()
            self.teb_head = teb_head

    def for_export(self) -> Self:
        """The adapters are added into the weights, and then cost nothing."""
        transformers, exported = quiet_transformers(), copy.deepcopy(self)
        transformers.AttentionInterface.register("onnx", _onnx_attention)
        transformers.AttentionMaskInterface.register("onnx", transformers.AttentionMaskInterface()["eager"])
        exported.language_model = exported.language_model.merge_and_unload()
        exported.language_model.set_attn_implementation("onnx")
        exported.embed.half()  # The bases are published in 16 bits.
        exported.defers_prefix = True
        return exported

    def example_inputs(self, rows: int) -> Tensors:
        return {"vectors": torch.zeros(rows, self.photo_tokens, self.state_width)}

    def encode(self, inputs: Tensors) -> Tensors:
        """prefix [B, P, M], and with a TEB head its prediction, teb [B, teb_width]."""
        vectors = inputs["vectors"]
        if vectors.shape[1:] != (self.photo_tokens, self.state_width):
            raise ParacapError(f"The features are not from the vision tower of {self.settings.base}.", HINT)
        before, after = (it.expand(vectors.shape[0], -1, -1) for it in (self.before, self.after))
        encoded = {"prefix": torch.cat([before, vectors, after], dim=1)}
        return encoded | {"teb": self.teb_head.predict(vectors.mean(1))} if self.teb_head else encoded

    def input_losses(self, encoded: Tensors, teb_target: Tensor) -> dict[str, Loss]:
        return {"teb": Loss(F.l1_loss(encoded["teb"], teb_target))} if self.teb_head else {}

    def init_state(self, encoded: Tensors) -> tuple[Tensors, Tensors]:
        """The memory is a shift [B, 1, M] of the embedding of each token of the paragraph."""
        prefix, sizes = encoded["prefix"], self.language_model.config
        shift = self.teb_head.shift(encoded["teb"]).unsqueeze(1) if self.teb_head else torch.zeros_like(prefix[:, :1])
        empty = prefix.new_zeros(prefix.shape[0], sizes.num_key_value_heads, 0, sizes.head_dim)
        cache = {f"{name}_{index}": empty for index in range(sizes.num_hidden_layers) for name in ("keys", "values")}
        return {"shift": shift}, cache | {"unread": prefix} if self.defers_prefix else self._read(prefix, cache)[1]

    def step(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """No one layer or head says where the model looked, so its attention is over no regions."""
        embedded, unread = self.embed(token).unsqueeze(1) + memory["shift"], {}
        if self.defers_prefix:
            embedded, unread = torch.cat([state["unread"], embedded], dim=1), {"unread": state["unread"][:, :0]}
        hidden, cache = self._read(embedded, state)
        return hidden[:, -1], cache | unread, hidden[:, -1, :0]

    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        return self._read(self.embed(tokens) + memory["shift"], state)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        # With two axes it would be exported as a Gemm, which ONNX Runtime does not quantize.
        return self.output(hidden.unsqueeze(-2)).squeeze(-2)

    def _read(self, embedded: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """[B, T, M] -> the hidden states [B, T, M], and the longer cache. The one that is given stays as it was."""
        cache = quiet_transformers().DynamicCache(config=self.language_model.config)
        for index, layer in enumerate(cache.layers):
            # Not through `update`, which would copy them.
            layer.lazy_initialization(state[f"keys_{index}"], state[f"values_{index}"])
            layer.keys, layer.values = state[f"keys_{index}"], state[f"values_{index}"]
        # For each row, since ONNX's operator for them does not broadcast.
        positions = torch.arange(embedded.shape[1], device=embedded.device) + state["keys_0"].shape[2]
        positions = positions.expand(embedded.shape[0], -1)
        hidden = self.language_model(inputs_embeds=embedded, position_ids=positions, cache=cache).last_hidden_state
        longer: Tensors = {}
        for index, layer in enumerate(cache.layers):
            longer |= {f"keys_{index}": layer.keys, f"values_{index}": layer.values}
        return hidden, longer


class TebHead(nn.Module):
    """Predicts the paragraph's Doc2Vec vector from the photo, and turns that into a shift of the tokens' embeddings."""

    def __init__(self, model_width: int, width: int, teb_width: int) -> None:
        super().__init__()
        self.predict = nn.Sequential(
            nn.LayerNorm(model_width), nn.Linear(model_width, width), nn.ReLU(), nn.Linear(width, teb_width)
        )
        self.project = nn.Linear(teb_width, model_width, bias=False)
        nn.init.zeros_(self.project.weight)  # So that training starts from the base as it is.

    def shift(self, teb: Tensor) -> Tensor:
        """[B, teb_width] -> [B, M]. Scaled down, or a step of Adam would move it by as much as an embedding is long."""
        return self.project(teb) * self.project.in_features**-0.5


def _onnx_attention(
    layer: nn.Module, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scaling: float, **_: Any
) -> tuple[Tensor, None]:
    """One operator. Exported, transformers' own would copy the cache for each head that shares it, at every step."""
    return torch.onnx.ops.attention(queries, keys, values, mask, scale=scaling)[0].transpose(1, 2), None


def _frozen(policy: nn.Module, prefix: str) -> Tensors:
    return {prefix + name: weights for name, weights in policy.named_parameters() if not weights.requires_grad}


def _leave_out_frozen(policy: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    for name in _frozen(policy, prefix):
        del state[name]


def _put_back_frozen(policy: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    state.update(_frozen(policy, prefix))
