"""A pretrained language model of the Llama family, frozen, with peft's LoRA adapters.

The layers are transformers' own. The pass through them is written out, because a policy's cache is a flat dictionary,
and because transformers copies the cache for each group of heads at every step. A test holds the two passes equal.
"""

from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn

from paracap.core.errors import ParacapError
from paracap.core.files import read_json
from paracap.encoders.hub import download
from paracap.encoders.processor import quiet_transformers
from paracap.encoders.sources import local_folder
from paracap.policies.base import Tensors

TOKENIZER = "tokenizer.json"
# No pickled weights and no code: a model is data.
FILES = ["config.json", TOKENIZER, "model*.safetensors", "model.safetensors.index.json"]
# Not the two layers with wide outputs, where an adapter costs a CPU most.
ADAPTED = ["q_proj", "k_proj", "v_proj", "o_proj", "down_proj"]
HINT = "Set model.base to a Llama-type model saved as safetensors, such as HuggingFaceTB/SmolLM2-135M."


class BaseFiles(NamedTuple):
    """The model that `model.base` names."""

    name: str  # A folder, or NAME@COMMIT, which always finds the same files again.
    folder: Path

    @classmethod
    def find(cls, name: str) -> Self:
        if (folder := local_folder(name)) is not None:
            base = cls(name, folder)
        else:
            folder = download(name, FILES, "language model", "model.base")
            base = cls(f"{name.partition('@')[0]}@{folder.name}", folder)
        if not all(any(base.folder.glob(pattern)) for pattern in FILES[:3]):
            raise ParacapError(f"The language model {name} lacks config.json, {TOKENIZER} or model.safetensors.", HINT)
        return base

    def tokenizer(self) -> str:
        try:
            return Tokenizer.from_file(str(self.folder / TOKENIZER)).to_str()
        except Exception as error:  # The library raises nothing narrower.
            raise ParacapError(f"The {TOKENIZER} of {self.name} cannot be read: {error}", HINT) from error

    def load(self) -> Any:
        try:
            if (kind := read_json(self.folder / "config.json").get("model_type")) != "llama":
                raise ValueError(f"its type is {kind}")
            model, report = quiet_transformers().LlamaForCausalLM.from_pretrained(
                self.folder, dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
            # transformers would fill the gaps with random numbers.
            if report["missing_keys"]:
                raise ValueError(f"it has no {min(report['missing_keys'])}")
            return model.requires_grad_(False)
        except Exception as error:  # Each kind of damage fails in another library.
            raise ParacapError(f"The language model {self.name} cannot be used: {error}", HINT) from error


class LanguageModel(nn.Module):
    """From embeddings to hidden states. M is its width."""

    def __init__(self, llama: Any, rank: int) -> None:
        import peft

        super().__init__()
        self.groups, self.head_width = llama.config.num_key_value_heads, llama.config.head_dim
        self.depth = len(llama.layers)
        del llama.embed_tokens
        self.llama: Any = peft.LoraModel(llama, peft.LoraConfig(r=rank, lora_alpha=rank, target_modules=ADAPTED), "own")

    def empty_cache(self, like: Tensor) -> Tensors:
        empty = like.new_zeros(like.shape[0], self.groups, 0, self.head_width)
        return {f"{name}_{index}": empty for index in range(self.depth) for name in ("keys", "values")}

    def forward(self, hidden: Tensor, cache: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        """[B, T, M] -> [B, T, M], the longer cache, and the last layer's last scores [B, heads, all positions]."""
        steps, cached = hidden.shape[1], cache["keys_0"].shape[2]
        positions = cached + torch.arange(steps, device=hidden.device)
        later = torch.arange(cached + steps, device=hidden.device) > positions.unsqueeze(1)
        cos, sin = self.llama.rotary_emb(hidden, positions.unsqueeze(0))

        def by_head(tensor: Tensor) -> Tensor:
            return tensor.unflatten(2, (-1, self.head_width)).transpose(1, 2)

        def rotated(tensor: Tensor) -> Tensor:
            first, second = tensor.chunk(2, dim=3)
            return tensor * cos + torch.cat([-second, first], dim=3) * sin

        longer: Tensors = {}
        for index, layer in enumerate(self.llama.layers):
            attention, normed = layer.self_attn, layer.input_layernorm(hidden)
            new = {"keys": rotated(by_head(attention.k_proj(normed))), "values": by_head(attention.v_proj(normed))}
            for name, tensor in new.items():
                longer[f"{name}_{index}"] = torch.cat([cache[f"{name}_{index}"], tensor], dim=2)
            # The heads of a group share their keys, so they stand one after another as if they were more steps.
            queries = (rotated(by_head(attention.q_proj(normed))) * attention.scaling).unflatten(1, (self.groups, -1))
            scores = queries.flatten(2, 3) @ longer[f"keys_{index}"].transpose(2, 3)
            scores = scores.unflatten(2, (queries.shape[2], steps)).masked_fill(later, -torch.inf)
            seen = (scores.softmax(4).flatten(2, 3) @ longer[f"values_{index}"]).view(queries.shape)
            hidden = hidden + attention.o_proj(seen.flatten(1, 2).transpose(1, 2).flatten(2))
            hidden = hidden + layer.mlp(layer.post_attention_layernorm(hidden))
        return self.llama.norm(hidden), longer, scores[:, :, :, -1].flatten(1, 2)
