"""A pretrained image-text model, whose language model is tuned with LoRA.

Its vision tower is the `features` stage, so the input vectors are the embeddings of the photo's tokens. They take their
place in the base's own chat template. That is the prefix, which `init_state` reads once for all its paragraphs.
The state is the key-value cache. The state dict leaves out all that is frozen, so no saved file holds the base.

Shapes: M the language model's width, P the prefix's length.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
        return self.memory(encoded), self.read(encoded["prefix"], {})[1]

    def memory(self, encoded: Tensors) -> Tensors:
        """shift [B, 1, M], which is added to the embedding of each token of the paragraph."""
        if self.teb_head:
            return {"shift": self.teb_head.shift(encoded["teb"]).unsqueeze(1)}
        return {"shift": torch.zeros_like(encoded["prefix"][:, :1])}

    def step(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """No one layer or head says where the model looked, so its attention is over no regions."""
        hidden, state = self.read(self.embed(token).unsqueeze(1) + memory["shift"], state)
        return hidden[:, 0], state, hidden[:, 0, :0]

    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        return self.read(self.embed(tokens) + memory["shift"], state)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden)

    def read(self, embedded: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        """[B, T, M] -> the hidden states [B, T, M], and the longer cache. The one that is given stays as it was."""
        cache = quiet_transformers().DynamicCache(config=self.language_model.config)
        for index, layer in enumerate(cache.layers if state else ()):
            # Not through `update`, which would copy them.
            layer.lazy_initialization(state[f"keys_{index}"], state[f"values_{index}"])
            layer.keys, layer.values = state[f"keys_{index}"], state[f"values_{index}"]
        hidden = self.language_model(inputs_embeds=embedded, cache=cache).last_hidden_state
        longer = {}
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


def _frozen(policy: nn.Module, prefix: str) -> Tensors:
    return {prefix + name: weights for name, weights in policy.named_parameters() if not weights.requires_grad}


def _leave_out_frozen(policy: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    for name in _frozen(policy, prefix):
        del state[name]


def _put_back_frozen(policy: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    state.update(_frozen(policy, prefix))
