"""A pretrained language model, tuned with LoRA, that reads a photo as a short prefix.

The prefix is the base's first token, the photo as a whole with TEB', and the hints. A hint is a word's own embedding
plus what is seen at its place, from which the policy can learn colours and positions.

The prefix waits in the state, and the first step reads it with the start token. Only the exported step then holds the
language model, where reading it in `init_state` would put a second copy in the bundle. The state dict leaves out all
that is frozen, so checkpoints and saved policies hold no copy either.

Shapes: K hints, M the language model's width.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import PolicyConfig, Tensors
from paracap.policies.hints import HINTS, Hints
from paracap.policies.language_model import BaseFiles, LanguageModel
from paracap.policies.region import RegionInputPolicy
from paracap.text.subwords import SubwordTokenizer
from paracap.text.tokenizer import Tokenizer

FIRST_HINT = 2
SUPPRESSION = 16.0  # No larger, since an export is checked against the largest logit.


class Pretrained(RegionInputPolicy):
    use_cuda_graphs = False
    defining_settings = ("base",)
    tokenizer: SubwordTokenizer
    opening: Tensor
    suppression: Tensor

    @classmethod
    def make_tokenizer(cls, settings: ModelSettings, vocabulary: Tokenizer, texts: Sequence[str]) -> Tokenizer:
        base = BaseFiles.find(settings.base)
        return SubwordTokenizer.of_texts(base.name, base.tokenizer(), texts)

    def __init__(self, config: PolicyConfig) -> None:
        base = BaseFiles.find(config.settings.base)
        super().__init__(replace(config, settings=config.settings.model_copy(update={"base": base.name})))
        model = base.load()
        self._embeddings = model.get_input_embeddings().weight.detach()
        width = self.state_width = self._embeddings.shape[1]
        first, last = (_one(token) for token in (model.config.bos_token_id, model.config.eos_token_id))
        # The padding, start, end and unknown tokens come first. A colon is what leads from the hints to the text.
        rows = [last, self.tokenizer.base_encode(":")[-1], last, last, *self.tokenizer.base_ids]
        self.embed = nn.Embedding.from_pretrained(self._embeddings[rows])
        self.output = nn.Linear(width, len(rows), bias=False)
        self.output.weight = nn.Parameter(model.get_output_embeddings().weight[rows], requires_grad=False)
        # These share their rows with real tokens, whose probability they would otherwise take.
        suppressed = torch.tensor(self.tokenizer.special.never_written)
        self.register_buffer("suppression", torch.zeros(len(rows)).index_fill(0, suppressed, SUPPRESSION), False)
        self.register_buffer("opening", self._embeddings[first].clone(), persistent=False)
        self.model = LanguageModel(model.model, self.settings.rank)
        self.hints = Hints(config.vector_width, width)
        self.photo_input = nn.Linear(self.photo_width, width)
        self.region_input = nn.Linear(self.settings.width, width)
        # What is learned from scratch must not drown the words' embeddings.
        self.scale = float(self.embed.weight.std())
        self.register_state_dict_post_hook(_leave_out_frozen)
        self.register_load_state_dict_pre_hook(_put_back_frozen)

    def fit_stats(self, batches: Iterable[Tensors], texts: Sequence[Sequence[str]]) -> None:
        self.hints.fit(batches, texts, lambda word: self._embeddings[self.tokenizer.base_encode(word)].mean(0))

    def for_export(self) -> Self:
        """The adapters are added into the weights, and then cost nothing."""
        exported = copy.deepcopy(self)
        exported.model.llama = exported.model.llama.merge_and_unload()
        return exported

    def encode(self, inputs: Tensors) -> Tensors:
        hints, places = self.hints(inputs["vectors"], inputs["mask"])
        return super().encode(inputs) | {"hints": hints, "places": places}

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden) - self.suppression

    def init_state(self, encoded: Tensors) -> tuple[Tensors, Tensors]:
        photo = self.scale * self.photo_input(encoded["photo"]).unsqueeze(1)
        hints = encoded["hints"] + self.scale * self.region_input(encoded["places"] @ encoded["regions"])
        prefix = torch.cat([self.opening.expand(hints.shape[0], 1, -1), photo, hints], dim=1)
        return {"places": encoded["places"]}, {"unread": prefix, **self.model.empty_cache(prefix)}

    def step(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        hidden, cache, scores = self._read(token.unsqueeze(1), state)
        on_hints = scores[:, :, FIRST_HINT : FIRST_HINT + HINTS].softmax(2).mean(1, keepdim=True)
        return hidden[:, -1], {"unread": state["unread"][:, :0], **cache}, (on_hints @ memory["places"])[:, 0]

    def forward(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        return self._read(tokens, state)[0][:, -tokens.shape[1] :]

    def _read(self, tokens: Tensor, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
        return self.model(torch.cat([state["unread"], self.embed(tokens)], dim=1), state)


def _one(token: int | list[int]) -> int:
    return token if isinstance(token, int) else token[0]


def _frozen(policy: nn.Module, prefix: str) -> Tensors:
    return {prefix + name: weights for name, weights in policy.named_parameters() if not weights.requires_grad}


def _leave_out_frozen(policy: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    for name in _frozen(policy, prefix):
        del state[name]


def _put_back_frozen(policy: nn.Module, state: Tensors, prefix: str, *_: Any) -> None:
    state.update(_frozen(policy, prefix))
