"""Write paragraphs for reinforcement and validation. This stays in PyTorch so that logits never leave the device."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from paracap.policies.base import Policy, Tensors, take_rows
from paracap.text.vocabulary import END, NEVER_WRITTEN, PAD, START
from paracap.training.hardware import send

# So cold that the likeliest word takes all the probability. Greedy rows can then share a batch with sampled ones.
GREEDY = 1e-7


class Chance(NamedTuple):
    """All that decides N paragraphs, beside the policy and the photos."""

    draws: Tensor  # [N, max_tokens], from 0 to 1
    temperatures: Tensor  # [N, 1]

    @staticmethod
    def greedy(rows: int, max_tokens: int) -> "Chance":
        return Chance(torch.zeros(rows, max_tokens), torch.full((rows, 1), GREEDY))


def sample(policy: Policy, memory: Tensors, state: Tensors, chance: Chance, repeat_penalty: float) -> Tensor:
    """A paragraph for each row, as [N, T]: the start token, the words, the end token if it came, padding."""
    tokens = blank_paragraphs(chance)
    running = torch.arange(len(tokens), device=tokens.device)
    so_far = tokens.clone()
    for step in range(1, tokens.shape[1]):
        chosen, state = next_words(policy, so_far[:, :step], memory, state, chance, repeat_penalty)
        so_far[:, step] = chosen
        if END in chosen.tolist():
            tokens[running] = so_far
            (going_on,) = torch.nonzero(chosen != END, as_tuple=True)
            if len(going_on) == 0:
                return tokens[:, : step + 1]
            running, so_far, chance = running[going_on], so_far[going_on], Chance(*(it[going_on] for it in chance))
            memory, state = take_rows(memory, going_on), take_rows(state, going_on)
    tokens[running] = so_far
    return tokens


def blank_paragraphs(chance: Chance) -> Tensor:
    rows, max_tokens = chance.draws.shape
    tokens = torch.full((rows, max_tokens + 1), PAD, device=chance.draws.device)
    tokens[:, 0].fill_(START)
    return tokens


def next_words(
    policy: Policy, so_far: Tensor, memory: Tensors, state: Tensors, chance: Chance, repeat_penalty: float
) -> tuple[Tensor, Tensors]:
    """so_far [N, steps], from the start token on -> the next word [N], and the next state."""
    logits, state, _ = policy.step(so_far[:, -1], memory, state)
    logits = filter_logits(logits.float(), so_far[:, 1:], repeat_penalty).div_(chance.temperatures)
    step = so_far.shape[1] - 1
    return choose(logits, chance.draws[:, step : step + 1]), state


def filter_logits(logits: Tensor, written: Tensor, repeat_penalty: float) -> Tensor:
    """`paracap.inference.filters.standard_filters` in PyTorch; a test holds the two equal. Changes `logits`."""
    _forbid_special_tokens(logits)
    if written.shape[1] == 0:
        logits[:, END].fill_(-torch.inf)
    if repeat_penalty and written.shape[1] > 2:
        same_start = (written[:, :-2] == written[:, -2:-1]) & (written[:, 1:-1] == written[:, -1:])
        logits.scatter_add_(1, written[:, 2:], same_start * (-repeat_penalty * math.log(2)))
    return logits


def filter_every_step(logits: Tensor, samples: Tensor, repeat_penalty: float) -> Tensor:
    """As `filter_logits`, for the logits [N, V] at every word of samples [B, T] on the host. Changes `logits`."""
    words = samples[:, 1:]
    place = (words != PAD).flatten().cumsum(0).view_as(words) - 1
    cells, changes = [place[:, 0] * logits.shape[1] + END], [torch.full((len(words),), -torch.inf)]
    if repeat_penalty:
        pairs = words[:, :-2] * logits.shape[1] + words[:, 1:-1]
        same_start = (pairs.unsqueeze(2) == pairs.unsqueeze(1)).tril(-1) & (words[:, 2:, None] != PAD)
        row, now, earlier = torch.nonzero(same_start, as_tuple=True)
        cells.append(place[row, now + 2] * logits.shape[1] + words[row, earlier + 2])
        changes.append(torch.full((len(row),), -repeat_penalty * math.log(2)))
    logits.view(-1).index_add_(0, send(torch.cat(cells), logits.device), send(torch.cat(changes), logits.device))
    return _forbid_special_tokens(logits)


def choose(logits: Tensor, draws: Tensor) -> Tensor:
    """[N, V] and [N, 1] -> [N]. One random number a row, where `torch.multinomial` needs one for every word."""
    cumulative = logits.softmax(1).cumsum(1)
    chosen = torch.searchsorted(cumulative, (1 - draws) * cumulative[:, -1:])
    # Only NaN can go past the end, and the loop reports that.
    return chosen.squeeze(1).clamp_(max=logits.shape[1] - 1)


def _forbid_special_tokens(logits: Tensor) -> Tensor:
    return logits.index_fill_(1, _never_written(logits.device), -torch.inf)


@cache
def _never_written(device: torch.device) -> Tensor:
    return torch.tensor(NEVER_WRITTEN, device=device)
