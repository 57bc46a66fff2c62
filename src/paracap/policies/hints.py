"""Tell a language model what a photo shows in words, which it can read before it has been tuned at all.

A thousand photos are too few to teach it an encoder's vectors by gradient descent. They are enough for a ridge
regression from a photo's mean vector to the words of its paragraph, and that has a closed form. The hints are the words
that are likeliest for their rarity. Each region has its own share in a word's score, so a hint also has a place.

Scores are in double precision, so that every back end and precision puts the hints in the same order.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import torch
from torch import Tensor, nn

from paracap.policies.base import Tensors
from paracap.text.words import split_words

HINTS, CANDIDATES = 16, 1024
# The rarer words of one photo would have the same weights, and so show that they came from one text.
MIN_PHOTOS = 5
RIDGE = 3.0  # For photos' vectors that are centred, and of length 1 on average.
# Words that always come together have one score.
TIE_BREAK = 1e-7


class Hints(nn.Module):
    weight: Tensor
    bias: Tensor
    embedding: Tensor

    def __init__(self, vector_width: int, model_width: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(CANDIDATES, vector_width))
        self.register_buffer("bias", torch.zeros(CANDIDATES))
        self.register_buffer("embedding", torch.zeros(CANDIDATES, model_width))

    def forward(self, vectors: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """vectors [B, R, D], mask [B, R] -> the hints' embeddings [B, K, M], best first, and their places [B, K, R]."""
        cells, shares = _standardised(vectors), _shares(mask)
        scores = (shares @ cells)[:, 0] @ self.weight.double().T + self.bias
        order = torch.arange(CANDIDATES, device=scores.device).double()
        chosen = (scores - TIE_BREAK * order).topk(HINTS).indices
        by_region = self.weight[chosen].double() @ cells.transpose(1, 2)
        lead = by_region - (by_region * shares).sum(2, keepdim=True)
        lead = (lead / ((lead * lead * shares).sum(2, keepdim=True) + 1e-6).sqrt()).float()
        return self.embedding[chosen], lead.masked_fill(~mask.unsqueeze(1), -torch.inf).softmax(2)

    @torch.no_grad()
    def fit(self, batches: Iterable[Tensors], texts: Sequence[Sequence[str]], embed: Callable[[str], Tensor]) -> None:
        """`batches` gives the vectors and masks of the photos that have these texts."""
        photos = torch.cat([(_shares(it["mask"]) @ _standardised(it["vectors"]))[:, 0] for it in batches])
        words, said = _commonest_words(texts)
        centre, usual = photos.mean(0), said.mean(0)
        photos -= centre
        ridge = RIDGE * photos.square().sum(1).mean().clamp(min=1e-6) * torch.eye(len(centre))
        weight = torch.linalg.solve(photos.T @ photos + ridge, photos.T @ said).T
        rarity = -usual.log()
        for table in self.buffers():
            table.zero_()  # A spare row is a hint that says nothing.
        self.weight[: len(words)] = rarity.unsqueeze(1) * weight
        self.bias[: len(words)] = rarity * (usual - weight @ centre)
        for row, word in enumerate(words):
            self.embedding[row] = embed(word)


def _commonest_words(texts: Sequence[Sequence[str]]) -> tuple[list[str], Tensor]:
    """The candidates, and the share of each photo's texts that use each, [photos, words]."""
    used = [[{word for word in split_words(text) if word[0].isalnum()} for text in own] for own in texts]
    counts = Counter(word for own in used for word in set().union(*own))
    common = (word for word, count in counts.items() if count >= MIN_PHOTOS)
    words = sorted(common, key=lambda word: (-counts[word], word))[:CANDIDATES]
    columns = {word: column for column, word in enumerate(words)}
    said = torch.zeros(len(texts), len(words), dtype=torch.float64)
    for row, own in enumerate(used):
        for text in own:
            said[row, [columns[word] for word in text if word in columns]] += 1 / len(own)
    return words, said


def _standardised(vectors: Tensor) -> Tensor:
    centred = vectors.double() - vectors.double().mean(2, keepdim=True)
    return centred / ((centred * centred).mean(2, keepdim=True) + 1e-6).sqrt()


def _shares(mask: Tensor) -> Tensor:
    """[B, R] -> [B, 1, R]: the weights of a mean over the regions."""
    present = mask.unsqueeze(1).double()
    return present / present.sum(2, keepdim=True)
