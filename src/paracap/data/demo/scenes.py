"""What a demo scene holds."""

import random
from dataclasses import dataclass
from typing import Any, Self

SKIES = ("blue", "grey", "dark")
GROUNDS = ("grass", "sand", "snow")
KINDS = ("house", "car", "ball", "tent")
COLOURS = ("red", "yellow", "blue", "purple")
PLACES = ("left", "middle", "right")


@dataclass(frozen=True)
class Thing:
    kind: str
    colour: str
    place: str


@dataclass(frozen=True)
class Scene:
    sky: str
    ground: str
    things: tuple[Thing, ...]  # From left to right.

    @classmethod
    def random(cls, rng: random.Random) -> Self:
        places = sorted(rng.sample(PLACES, rng.choice((1, 2, 2, 3, 3))), key=PLACES.index)
        things = tuple(Thing(rng.choice(KINDS), rng.choice(COLOURS), place) for place in places)
        return cls(rng.choice(SKIES), rng.choice(GROUNDS), things)

    @classmethod
    def from_json(cls, row: dict[str, Any]) -> Self:
        return cls(row["sky"], row["ground"], tuple(Thing(**thing) for thing in row["things"]))
