"""Made-up photos whose contents are known, and a checker that knows them but is as unsure as a real one."""

import random
from functools import cache

from paracap.core.items import Item

COLOURS = ("red", "blue", "green", "white", "black", "brown", "yellow", "pink")
THINGS = ("cat", "dog", "bus", "kite", "boat", "bench", "clock", "vase", "horse", "train")
THINGS += ("chair", "plate", "fence", "tree", "wall", "road", "lamp", "door", "hat", "cup")
FACTS = [f"The {thing} is {colour}." for thing in THINGS for colour in COLOURS]


@cache
def facts(row):
    """Twelve true sentences, each about another thing. The reference has the first eight."""
    draw = random.Random(f"facts {row}")
    return [f"The {thing} is {draw.choice(COLOURS)}." for thing in draw.sample(THINGS, 12)]


def falsehoods(row, count, seed=0):
    return random.Random(f"{row} {seed}").sample([it for it in FACTS if it not in facts(row)], count)


@cache
def plausible(row):
    """False, and yet nearly all in the reference's words: its things, in other colours."""
    things = [sentence.split()[1] for sentence in facts(row)[:8]]
    wrong = falsehoods(row, 148)
    return [next(it for it in wrong if it.split()[1] == thing) for thing in things]


def items(count):
    return [Item.of_photo(f"{row}.jpg", str(row), "test", [" ".join(facts(row)[:8])]) for row in range(count)]


class FakeChecker:
    """True sentences average 0.75 and false ones 0.35, with an AUC near 0.9."""

    name = "some/checker"

    def support(self, items, sentences):
        rows = [int(item.photo.digest) for item in items]
        return [{it: self.rate(row, it) for it in own} for row, own in zip(rows, sentences, strict=True)]

    def rate(self, row, sentence):
        shape = (3, 1) if sentence in facts(row) else (1.4, 2.6)
        return random.Random(f"{row} {sentence}").betavariate(*shape)
