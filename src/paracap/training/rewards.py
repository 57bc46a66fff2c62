"""What a sampled paragraph earns, and how much better than expected that is. Equations are the CRL paper's."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from paracap.core.items import Item
from paracap.metrics.base import NO_MODELS, Models
from paracap.metrics.scorer import Scorer
from paracap.text.sentences import split_sentences
from paracap.text.tokenizer import Tokenizer

# Added to a photo's standard deviation, or samples that differ by a hair would teach as much as any. Chosen on val.
LEAST_SPREAD = 0.3


class Rewards(NamedTuple):
    paragraphs: Tensor  # [N]
    # [N, T - 1]: how far each token's sentence scores above its paragraph, by the metrics that score sentences.
    sentences: Tensor


class TextReward:
    """Eq. 10: a weighted sum of scores against the references or the photo, paid once, at the paragraph's end."""

    def __init__(
        self,
        items: Sequence[Item],
        tokenizer: Tokenizer,
        weights: Mapping[str, float],
        photo_folder: Path = Path(),
        models: Models = NO_MODELS,
    ) -> None:
        self.scorer = Scorer(items, weights, photo_folder, "train.reward", as_reward=True, models=models)
        self.scorer.require_language(weights)
        self.tokenizer = tokenizer
        self.weights = weights

    def __call__(self, rows: Sequence[int], samples: Tensor, fields: Sequence[Mapping[str, str]]) -> Rewards:
        """samples [N, T], each written from the `fields` beside it, on the host.

        One that ran to the length limit earns nothing, or rambling would pay.
        """
        items, tokens = [self.scorer.items[row] for row in rows], samples.tolist()
        tokenizers = [self.tokenizer.for_item(shown) for shown in fields]
        texts = [tokenizer.decode(it) for tokenizer, it in zip(tokenizers, tokens, strict=True)]
        paragraphs, sentences = np.zeros(len(samples)), np.zeros(samples[:, 1:].shape)
        for name, weight in self.weights.items():
            stats = self.scorer.stats(name, items, texts)
            paragraphs += weight * stats.per_item
            for row, scores in enumerate(stats.sentences):
                sentences[row] += weight * _by_sentence(tokenizers[row], tokens[row][1:], scores, stats.per_item[row])
        paid = np.array([self.tokenizer.special.end in it for it in tokens])
        return Rewards(torch.from_numpy(paragraphs * paid).float(), torch.from_numpy(sentences * paid[:, None]).float())


def _by_sentence(tokenizer: Tokenizer, tokens: list[int], scores: Mapping[str, float], mean: float) -> np.ndarray:
    """Paid only as a paragraph, a false sentence would share its blame with all the true ones around it."""
    gains = [scores.get(it, mean) - mean for it in split_sentences(tokenizer.decode(tokens))] or [0.0]
    begun = [len(split_sentences(tokenizer.decode(tokens[: end + 1]))) for end in range(len(tokens))]
    return np.take(gains, np.array(begun) - 1, mode="clip")


def against_the_others(rewards: Tensor) -> Tensor:
    """[photos, samples]: each reward less the mean of the same photo's other samples.

    Eq. 13 has no baseline, so it reinforces every sample, however poor.
    """
    others = (rewards.sum(1, keepdim=True) - rewards) / (rewards.shape[1] - 1)
    return rewards - others


def advantage_scale(rewards: Tensor) -> Tensor:
    """[photos, samples] -> [photos, 1]: what a photo's advantages are divided by, as in GRPO (arXiv 2402.03300).

    CIDEr varies far more on some photos than on others, and those few would otherwise decide each step. The spread of
    two samples is only their difference, so dividing by it would leave little but the sign.
    """
    return rewards.std(1, keepdim=True) + LEAST_SPREAD if rewards.shape[1] > 2 else torch.ones_like(rewards[:, :1])


def td_share(words_to_come: Tensor, discount: float, td_lambda: float) -> Tensor:
    """Eq. 11, with its weights corrected to powers of lambda: the share of the paragraph's reward that a word gets.

    The only reward comes at the end, so every return that stops short of it is 0, and the sum leaves one term.
    """
    return (discount * td_lambda) ** words_to_come.float()
