"""A pretrained language model, tuned with LoRA, that reads a photo as a short prefix.

The prefix is the base's first token, the photo as a whole with TEB', and the hints. A hint is a word's own embedding
plus what is seen at its place, from which the policy can learn colours and positions.

The prefix waits in the state, and the first step reads it with the start token. Only the exported step then holds the
language model, where reading it in `remember` would put a second copy in the bundle. The state dict leaves out all that
is frozen, so checkpoints and saved policies hold no copy either.

Shapes: K hints, M the language model's width.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from paracap.core.settings.schema import ModelSettings
from paracap.policies.base import Policy, Shape, Tensors, View
from paracap.policies.hints import HINTS, Hints
from paracap.policies.language_model import Base, LanguageModel
from paracap.text.subwords import SubwordTokenizer
from paracap.text.vocabulary import NEVER_WRITTEN

FIRST_HINT = 2
HANDICAP = 16.0  # No larger, since an export is checked against the largest logit.


class Pretrained(Policy):
    vocabulary: SubwordTokenizer
    opening: Tensor
    handicap: Tensor
    replayable = False

    def __init__(self, settings: ModelSettings, shape: Shape) -> None:
        base = Base.find(settings.base)
        super().__init__(settings.model_copy(update={"base": base.name}), shape)
        self.vocabulary = SubwordTokenizer(base.name, base.tokenizer(), shape.pieces)
        model = base.load()
        self._embeddings = model.get_input_embeddings().weight.detach()
        width = self.state_width = self._embeddings.shape[1]
        first, last = (_one(token) for token in (model.config.bos_token_id, model.config.eos_token_id))
        # The padding, start, end and unknown tokens come first. A colon is what leads from the hints to the text.
        rows = [last, self.vocabulary.base_encode(":")[-1], last, last, *shape.pieces]
        self.embed = nn.Embedding.from_pretrained(self._embeddings[rows])
        self.output = nn.Sequential(nn.Linear(width, len(rows), bias=False))
        self.output[0].weight = nn.Parameter(model.get_output_embeddings().weight[rows], requires_grad=False)
        # These share their rows with real tokens, whose probability they would otherwise take.
        handicap = torch.zeros(len(rows)).index_fill(0, torch.tensor(NEVER_WRITTEN), HANDICAP)
        self.register_buffer("handicap", handicap, persistent=False)
        self.register_buffer("opening", self._embeddings[first].clone(), persistent=False)
        self.model = LanguageModel(model.model, settings.rank)
        self.hints = Hints(shape.vector_width, width)
        self.photo_input, self.region_input = nn.Linear(self.photo_width, width), nn.Linear(settings.width, width)
        # What is learned from scratch must not drown the words' embeddings.
        self.scale = float(self.embed.weight.std())
        self.register_state_dict_post_hook(_leave_out_frozen)
        self.register_load_state_dict_pre_hook(_put_back_frozen)

    def study(self, regions: Iterable[tuple[Tensor, Tensor]], texts: Sequence[Sequence[str]]) -> None:
        def embed(word: str) -> Tensor:
            return self._embeddings[self.vocabulary.base_encode(word)].mean(0)

        self.hints.fit(regions, texts, embed)

    def for_export(self) -> Self:
        exported = copy.copy(self)
        exported._modules = self._modules | {"model": self.model.merged()}
        return exported

    def look(self, vectors: Tensor, boxes: Tensor, mask: Tensor) -> View:
        hints, places = self.hints(vectors, mask)
        return super().look(vectors, boxes, mask)._replace(hints=hints, places=places)

    def logits(self, hidden: Tensor) -> Tensor:
        return self.output(hidden) - self.handicap

    def remember(self, view: View) -> tuple[Tensors, Tensors]:
        words, places = view.hints, view.places
        assert words is not None
        assert places is not None
        photo = self.scale * self.photo_input(view.photo).unsqueeze(1)
        hints = words + self.scale * self.region_input(places @ view.regions)
        prefix = torch.cat([self.opening.expand(words.shape[0], 1, -1), photo, hints], dim=1)
        return {"places": places}, {"unread": prefix, **self.model.empty_cache(prefix)}

    def advance(self, token: Tensor, memory: Tensors, state: Tensors) -> tuple[Tensor, Tensors, Tensor]:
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
