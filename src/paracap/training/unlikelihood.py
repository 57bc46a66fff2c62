"""Learn from what reviewers struck out, by unlikelihood training (Welleck et al., 2020).

Cross-entropy on a corrected text never reads the draft, so it cannot unlearn a mistake where the policy makes it.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

UNLIKELIHOOD_WEIGHT = 0.5  # Of a struck token, beside a reference's.
LEAST_PROBABILITY = 1e-5  # Of any other token, so that a sure mistake has a finite loss.


def drafts_of(drafts: Tensor | None, pad: int) -> tuple[Tensor, Tensor]:
    """Of a batch's drafts [B, T], the rows to read [D], and their tokens [D, T or fewer].

    Blank rows fill D up to a power of two, since a GPU records a graph for each shape.
    """
    if drafts is None or not (count := int((drafts[:, 0] != pad).sum())):
        return torch.zeros(0, dtype=torch.long), torch.zeros(0, 1, dtype=torch.long)
    rows = (drafts[:, 0] == pad).argsort(stable=True)[: 1 << (count - 1).bit_length()]
    return rows, drafts[rows][:, (drafts != pad).any(0)]


def struck_out(drafts: Tensor, corrected: Tensor, pad: int) -> Tensor:
    """The drafts [D, T], with padding in place of each token that their corrected texts [D, T'] have anywhere.

    So a word that was only moved costs nothing, and neither does the "the" of a deleted sentence.
    """
    return drafts.masked_fill((drafts.unsqueeze(2) == corrected.unsqueeze(1)).any(2), pad)


def unlikelihood_loss(logits: Tensor, tokens: Tensor) -> Tensor:
    """The sum of -log(1 - p) over the struck tokens [N], given their logits [N, V]."""
    others = -torch.expm1(-F.cross_entropy(logits, tokens, reduction="none"))
    return -others.clamp(min=LEAST_PROBABILITY).log().sum()
