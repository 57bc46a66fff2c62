"""Sample paragraphs for reinforcement. This stays in PyTorch so that logits never leave the device."""

import math

import torch
from torch import Tensor

from paracap.models.policy import Policy, Tensors, take_rows
from paracap.text.vocabulary import END, NEVER_WRITTEN, PAD, START


@torch.no_grad()
def sample(
    policy: Policy, memory: Tensors, state: Tensors, max_tokens: int, temperature: float, repeat_penalty: float
) -> Tensor:
    """A paragraph for each row, as [N, T]: the start token, the words, the end token if it came, padding."""
    running = torch.arange(len(next(iter(memory.values()))), device=policy.embed.weight.device)
    tokens = running.new_full((len(running), max_tokens + 1), PAD)
    tokens[:, 0] = START
    for step in range(1, max_tokens + 1):
        so_far = tokens[running, :step]
        logits, state, _ = policy.step(so_far[:, -1], memory, state)
        chosen = _draw(filter_logits(logits, so_far[:, 1:], repeat_penalty) / temperature)
        tokens[running, step] = chosen
        (going_on,) = torch.nonzero(chosen != END, as_tuple=True)
        if len(going_on) == 0:
            return tokens[:, : step + 1]
        if len(going_on) < len(running):
            running, memory, state = running[going_on], take_rows(memory, going_on), take_rows(state, going_on)
    return tokens


def filter_logits(logits: Tensor, written: Tensor, repeat_penalty: float) -> Tensor:
    """`paracap.decoding.filters.standard_filters` in PyTorch; a test holds the two equal. Changes `logits`."""
    logits[:, NEVER_WRITTEN] = -torch.inf
    if written.shape[1] == 0:
        logits[:, END] = -torch.inf
    same_start = (written[:, :-2] == written[:, -2:-1]) & (written[:, 1:-1] == written[:, -1:])
    return logits.scatter_add_(1, written[:, 2:], same_start * (-repeat_penalty * math.log(2)))


def _draw(logits: Tensor) -> Tensor:
    """[N, V] -> [N]. One random number a row, where `torch.multinomial` draws one for every word."""
    cumulative = logits.softmax(1).cumsum(1)
    point = (1 - torch.rand_like(cumulative[:, :1])) * cumulative[:, -1:]
    return (cumulative < point).sum(1)
