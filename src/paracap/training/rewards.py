"""What a sampled paragraph earns, and how much better than expected that is. Equations are the CRL paper's."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from paracap.core.items import Item
from paracap.core.plugins import OwnReward
from paracap.core.settings.schema import BUILT_IN_REWARDS
from paracap.metrics.reward import NgramReward
from paracap.text.vocabulary import END, Vocabulary
from paracap.training.process_group import ALONE, Team


class TextReward:
    """Eq. 10: a weighted sum of scores against the photo's references, paid once, at the paragraph's end."""

    def __init__(self, photos: Sequence[Item], vocabulary: Vocabulary, weights: Mapping[str, float]) -> None:
        self.photos = photos
        self.ngrams = NgramReward([item.references for item in photos])
        self.own = [OwnReward(name) for name in weights if name not in BUILT_IN_REWARDS]
        self.vocabulary = vocabulary
        self.weights = weights

    def __call__(self, photos: Sequence[int], samples: Tensor) -> Tensor:
        """samples [N, T] -> [N], on the host. One that ran to the length limit earns nothing, or rambling would pay."""
        rows = samples.tolist()
        finished = [END in row for row in rows]
        paragraphs, shown = [self.vocabulary.decode(row) for row in rows], [self.photos[photo] for photo in photos]
        scores = self.ngrams.scores(photos, paragraphs, finished)
        for reward in self.own:
            scores[reward.name] = reward(paragraphs, [it.references for it in shown], [it.photo.image for it in shown])
        total = sum(weight * scores[name] for name, weight in self.weights.items())
        return torch.tensor(np.where(finished, total, 0), dtype=torch.float32)


def against_the_others(rewards: Tensor) -> Tensor:
    """[photos, samples]: each reward less the mean of the same photo's other samples.

    Eq. 13 has no baseline, so it reinforces every sample, however poor.
    """
    others = (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
    return rewards - others


def td_share(words_to_come: Tensor, discount: float, td_lambda: float) -> Tensor:
    """Eq. 11, with its weights corrected to powers of lambda: the share of the paragraph's reward that a word gets.

    The only reward comes at the end, so every return that stops short of it is 0, and the sum leaves one term.
    """
    return (discount * td_lambda) ** words_to_come.float()


def curiosity_reward(errors: Tensor, team: Team = ALONE) -> Tensor:
    """[words]: the SP-Net's errors (Eq. 8), standardised over the batch.

    The raw error fades as the SP-Net learns, and being positive it would pay for length.
    """
    centred = errors.detach() - team.mean(errors)
    return centred / (team.mean(centred.square()).sqrt() + 1e-8)
