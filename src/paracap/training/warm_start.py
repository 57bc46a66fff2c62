"""Begin from an earlier policy's weights, though the vocabulary has changed since."""

from dataclasses import dataclass

import torch

from paracap.policies.base import Policy
from paracap.text.vocabulary import Vocabulary

# The tensors that have a row for each token.
BY_TOKEN = ("embed.", "output.2.")
# The settings that change what a policy's weights mean, and not their shapes.
HIDDEN_FROM_SHAPES = {"transformer": {"heads"}, "pretrained": {"base"}}


@dataclass(frozen=True)
class Ancestor:
    policy: Policy
    vocabulary: Vocabulary

    @torch.no_grad()
    def pass_on(self, heir: Policy, vocabulary: Vocabulary) -> bool:
        """Each word keeps its weights under its new number. Returns False, and does nothing, if the networks differ."""
        old, new = self.policy.state_dict(), heir.state_dict()

        def shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
            return {name: it.shape[1:] if name.startswith(BY_TOKEN) else it.shape for name, it in weights.items()}

        hidden = HIDDEN_FROM_SHAPES.get(heir.settings.policy, set())
        ours, theirs = (it.settings.model_dump(include=hidden) for it in (self.policy, heir))
        if shapes(old) != shapes(new) or ours != theirs:
            return False
        was = {token: row for row, token in enumerate(self.vocabulary.tokens)}
        rows = torch.tensor([was.get(token, -1) for token in vocabulary.tokens])
        for name, weights in new.items():
            if name.startswith(BY_TOKEN):
                weights[rows >= 0] = old[name][rows[rows >= 0]]
            else:
                weights.copy_(old[name])
        return True
