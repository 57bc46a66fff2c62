"""The PyTorch back end of the searches."""

import torch

from paracap.inference.backend import Floats, Ids
from paracap.inference.encoder import Regions
from paracap.policies.base import Policy, as_tensors, take_rows


class TorchBackend:
    @torch.no_grad()
    def __init__(self, policy: Policy, regions: Regions) -> None:
        self.policy = policy
        self.device = policy.embed.weight.device
        self.memory, self.state = policy.start(*as_tensors(regions, self.device))

    @torch.no_grad()
    def step(self, tokens: Ids, parent_rows: Ids) -> Floats:
        rows = torch.tensor(parent_rows, device=self.device)
        self.memory = take_rows(self.memory, rows)
        logits, self.state, _ = self.policy.step(
            torch.tensor(tokens, device=self.device), self.memory, take_rows(self.state, rows)
        )
        return logits.cpu().numpy()
