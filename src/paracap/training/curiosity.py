"""The CRL paper's curiosity module. It exists only in training, and never enters a bundle."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class Surprise(NamedTuple):
    error: Tensor  # [N]: half the squared distance between the predicted and the real phi(s_t+1)
    action_logits: Tensor  # [N, V]


class Curiosity(nn.Module):
    def __init__(self, state_width: int, width: int, vocabulary: int) -> None:
        super().__init__()
        self.phi = nn.Sequential(nn.Linear(state_width, width), nn.LeakyReLU())
        self.embed = nn.Embedding(vocabulary, width)
        # Section 4.3.2 swaps these two. The head as wide as the vocabulary can only be the AP-Net's.
        self.sp_net = nn.Sequential(nn.Linear(2 * width, width), nn.LeakyReLU(), nn.Linear(width, width))
        self.ap_net = nn.Sequential(nn.Linear(2 * width, width), nn.LeakyReLU(), nn.Linear(width, vocabulary))

    def forward(self, before: Tensor, words: Tensor, after: Tensor) -> Surprise:
        """N transitions: the state s_t [N, S], the word y_t [N] chosen there, and the state s_t+1 that it led to."""
        # The paper lets these losses train the policy too. It then learns states that are easy to predict because
        # they hold nothing, so here curiosity reaches the policy only as a reward.
        phi_before, phi_after = self.phi(before.detach()), self.phi(after.detach())
        predicted = self.sp_net(torch.cat([phi_before, self.embed(words)], dim=1))
        # Eq. 7. With a gradient through the target, phi would collapse to a constant.
        error = 0.5 * (predicted - phi_after.detach()).square().sum(1)
        # Eq. 9
        return Surprise(error, self.ap_net(torch.cat([phi_before, phi_after], dim=1)))
