"""How true a text is to its photo, by a model that looks; and how much it says, since saying little is always safe."""

from collections.abc import Mapping, Sequence
from statistics import fmean

import numpy as np

from paracap.core.items import Item
from paracap.metrics.base import ImageTextEmbedder, Metric, SentenceChecker, Stats
from paracap.text.content_words import content_words
from paracap.text.scored_words import tokenize
from paracap.text.sentences import split_sentences

CLIPSCORE_WEIGHT = 2.5  # Hessel et al. (2021) chose it to stretch CLIP's cosines over 0 to 1.


class Truth(Metric):
    """The mean probability that a sentence is true of the photo. A text with no sentence scores 0."""

    def __init__(self, checker: SentenceChecker) -> None:
        self.checker = checker

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[dict[str, float]]:
        return self.checker.support(items, list(map(split_sentences, texts)))


class Coverage(Metric):
    """The share of a reference's content words that the text has, as a mean over the references."""

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[float]:
        said = (dict.fromkeys(content_words(text), 1.0) for text in texts)
        return [_covered(item, words) for item, words in zip(items, said, strict=True)]


class Words(Metric):
    def score(self, items: Sequence[Item], texts: Sequence[str]) -> list[int]:
        return [len(tokenize(text)) for text in texts]


class TrueContent(Metric):
    """The geometric mean of truth and coverage, each made hard to inflate. It is the score to choose by.

    - A sentence that adds no content word counts as false, so repeating a safe one does not raise truth.
    - A word covers only as far as its sentence is supported, so guessing does not raise coverage.
    - Coverage is divided by how much longer than the references the texts are, so rambling does not raise it either.

    The F-score would not do: coverage is far the smaller of the two, and would decide alone.
    """

    def __init__(self, checker: SentenceChecker) -> None:
        self.checker = checker

    def stats(self, items: Sequence[Item], texts: Sequence[str]) -> Stats:
        sentences = list(map(split_sentences, texts))
        checked, rows = self.checker.support(items, sentences), []
        for item, text, own, support in zip(items, texts, sentences, checked, strict=True):
            said: dict[str, float] = {}
            credit = 0.0
            for sentence in own:
                if new := content_words(sentence) - said.keys():
                    said |= dict.fromkeys(new, support[sentence])
                    credit += support[sentence]
            usual = fmean(len(tokenize(reference)) for reference in item.references)
            rows.append([credit / max(len(own), 1), _covered(item, said), len(tokenize(text)), usual, 1])
        return Stats(np.array(rows), _true_content)


class ClipScore(Metric):
    """Hessel et al. (2021), by any image-text model. Each model has its own range of cosines."""

    def __init__(self, model: ImageTextEmbedder) -> None:
        self.model = model

    def score(self, items: Sequence[Item], texts: Sequence[str]) -> np.ndarray:
        cosines = (self.model.embed_photos(items) * self.model.embed_texts(texts)).sum(axis=1)
        return CLIPSCORE_WEIGHT * cosines.clip(0)


def _covered(item: Item, said: Mapping[str, float]) -> float:
    """`said` is the credit for each content word. Sorted, since a set's order would change the sum's last digits."""
    wanted = (sorted(content_words(reference)) for reference in item.references)
    return fmean(sum(said.get(word, 0) for word in words) / max(len(words), 1) for words in wanted)


def _true_content(sums: np.ndarray) -> np.ndarray:
    truth, coverage, words, usual_words, texts = np.moveaxis(sums, -1, 0)
    return np.sqrt(truth * coverage * np.minimum(usual_words / np.maximum(words, 1), 1)) / texts
