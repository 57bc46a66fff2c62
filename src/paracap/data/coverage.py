"""How long the texts are, and how much of them a vocabulary can write."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from paracap.core.items import SPLITS, Item, Split
from paracap.text.words import split_words


@dataclass
class SplitFigures:
    photos: int = 0
    groups: set[str] = field(default_factory=set)
    lengths: list[int] = field(default_factory=list)  # Of each text, in tokens, shortest first.
    counts: Counter[str] = field(default_factory=Counter)

    def length_at(self, rank: float) -> int:
        return self.lengths[round(rank * (len(self.lengths) - 1))]

    def coverage(self, words: Sequence[str]) -> float:
        return sum(self.counts[word] for word in words) / self.counts.total()


def measure(photos: Sequence[Item]) -> dict[Split, SplitFigures]:
    figures = {split: SplitFigures() for split in SPLITS}
    for item in photos:
        own = figures[item.split]
        own.photos += 1
        own.groups.add(item.group)
        for tokens in map(split_words, item.references):
            own.lengths.append(len(tokens))
            own.counts.update(tokens)
    for own in figures.values():
        own.lengths.sort()
    return figures
