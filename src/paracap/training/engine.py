"""Run a policy's two time loops in plain PyTorch: teacher forcing, and sampling for reinforcement and validation.

Sampling applies the searches' token penalties to tensors, so that logits never leave the device.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from paracap.inference.filters import token_penalties
from paracap.policies.base import Policy, Tensors, take_rows
from paracap.training.hardware import Hardware, to_device

# So cold that the likeliest token takes all the probability. Greedy rows can then share a batch with sampled ones.
GREEDY = 1e-7


class SamplingNoise(NamedTuple):
    """All that decides N paragraphs, beside the policy and its inputs."""

    draws: Tensor  # [N, max_tokens], from 0 to 1
    temperatures: Tensor  # [N, 1]

    @staticmethod
    def greedy(rows: int, max_tokens: int) -> "SamplingNoise":
        return SamplingNoise(torch.zeros(rows, max_tokens), torch.full((rows, 1), GREEDY))

    def to(self, device: torch.device) -> "SamplingNoise":
        return SamplingNoise(*(to_device(it, device) for it in self))


class Engine:
    """In fp32: what the engines of `paracap.training.fast` are tested against. Tokens come and go on the host."""

    def __init__(self, policy: Policy, hardware: Hardware) -> None:
        self.policy = policy
        self.hardware = hardware
        self.special = policy.tokenizer.special
        self.never_written = torch.tensor(self.special.never_written, device=hardware.device)

    def running(self, network: nn.Module) -> AbstractContextManager[None]:
        """Goes around all the work of one step on `network`, which is the policy or holds it."""
        return nullcontext()

    def teacher_force(self, tokens: Tensor, memory: Tensors, state: Tensors) -> Tensor:
        """[B, T] -> [B, T or more, S], as `Policy.forward`."""
        return self.policy(to_device(tokens, self.hardware.device), memory, state)

    def generate(self, memory: Tensors, state: Tensors, noise: SamplingNoise, repeat_penalty: float) -> Tensor:
        """[N, T]: the start token, the words, the end token if it came, padding. The caller turns gradients off."""
        noise = noise.to(self.hardware.device)
        tokens = self.blank_paragraphs(noise)
        running, so_far = torch.arange(len(tokens), device=tokens.device), tokens.clone()
        for step in range(1, tokens.shape[1]):
            chosen, state = self.next_tokens(so_far[:, :step], memory, state, noise, repeat_penalty)
            so_far[:, step] = chosen
            if self.special.end in chosen.tolist():
                tokens[running] = so_far
                (kept,) = torch.nonzero(chosen != self.special.end, as_tuple=True)
                if len(kept) == 0:
                    return tokens[:, : step + 1].cpu()
                running, so_far, noise = running[kept], so_far[kept], SamplingNoise(*(it[kept] for it in noise))
                memory, state = take_rows(memory, kept), take_rows(state, kept)
        tokens[running] = so_far
        return tokens.cpu()

    def blank_paragraphs(self, noise: SamplingNoise) -> Tensor:
        rows, max_tokens = noise.draws.shape
        tokens = torch.full((rows, max_tokens + 1), self.special.pad, device=noise.draws.device)
        tokens[:, 0].fill_(self.special.start)
        return tokens

    def next_tokens(
        self, so_far: Tensor, memory: Tensors, state: Tensors, noise: SamplingNoise, repeat_penalty: float
    ) -> tuple[Tensor, Tensors]:
        """so_far [N, steps], from the start token on -> the next token [N], and the next state."""
        logits, state, _ = self.policy.next_logits(so_far[:, -1], memory, state)
        logits = self.filter_logits(logits.float(), so_far[:, 1:], repeat_penalty).div_(noise.temperatures)
        return sample(logits, noise.draws[:, so_far.shape[1] - 1, None]), state

    def filter_logits(self, logits: Tensor, written: Tensor, repeat_penalty: float) -> Tensor:
        """The searches' `token_filters`, for logits [N, V] after the tokens `written` [N, steps]. Changes `logits`."""
        logits.index_fill_(1, self.never_written, -torch.inf)
        if written.shape[1] == 0:
            logits[:, self.special.end].fill_(-torch.inf)
        for penalty in token_penalties(repeat_penalty):
            tokens, pays = penalty.matches(written)
            logits.scatter_add_(1, tokens, logits.new_zeros(pays.shape).masked_fill_(pays, -penalty.cost))
        return logits

    def filter_every_step(self, logits: Tensor, samples: Tensor, repeat_penalty: float) -> Tensor:
        """`filter_logits` at every word of samples [B, T] on the host, whose logits are [N, V]. Changes `logits`."""
        length = samples.shape[1] - 1
        rows, steps = torch.nonzero(samples[:, 1:] != self.special.pad, as_tuple=True)
        rows, steps, firsts = (to_device(it, logits.device) for it in (rows, steps, torch.nonzero(steps == 0)[:, 0]))
        # [N, T - 1]: what each word came after, padded on the left.
        padded = F.pad(to_device(samples, logits.device), (length - 1, 0), value=self.special.start)
        written = padded.unfold(1, length, 1)[rows, steps]
        logits[firsts, self.special.end] = -torch.inf
        return self.filter_logits(logits, written, repeat_penalty)


def sample(logits: Tensor, draws: Tensor) -> Tensor:
    """[N, V] and [N, 1] -> [N]. One random number a row, where `torch.multinomial` needs one for every token."""
    cumulative = logits.softmax(1).cumsum(1)
    chosen = torch.searchsorted(cumulative, (1 - draws) * cumulative[:, -1:])
    # Only NaN can go past the end, and the loop reports that.
    return chosen.squeeze(1).clamp_(max=logits.shape[1] - 1)
