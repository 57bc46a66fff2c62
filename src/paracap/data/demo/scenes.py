"""What a demo scene holds, the ways to say so, and how true a paragraph is of it."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

SKIES = ("blue", "grey", "dark")
GROUNDS = ("grass", "sand", "snow")
KINDS = ("house", "car", "ball", "tent")
COLOURS = ("red", "yellow", "blue", "purple")
PLACES = ("left", "middle", "right")

COUNT_WORDINGS = ("There {verb} {count} in the picture.", "The picture shows {count}.", "This scene has {count}.")
THING_WORDINGS = (
    "{where} there is a {thing}.",
    "{where} you can see a {thing}.",
    "A {thing} stands {where}.",
    "A {thing} sits {where}.",
)
GROUND_WORDINGS = ("The ground is covered with {ground}.", "There is {ground} on the ground.", "{ground} lies below.")
SKY_WORDINGS = ("The sky is {sky}.", "A {sky} sky hangs overhead.", "Above is a {sky} sky.")
COUNTS = {1: "one object", 2: "two objects", 3: "three objects"}
WHERE = {"left": "on the left", "middle": "in the middle", "right": "on the right"}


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


def describe_scene(scene: Scene, rng: random.Random) -> str:
    return " ".join(rng.choice(wordings) for wordings in _facts(scene))


def score_facts(paragraphs: Sequence[str], scenes: Sequence[Scene]) -> dict[str, float]:
    """The share of the paragraphs' sentences that are true, and of the scenes' facts that they state.

    A sentence is true only if it is, word for word, one of the ways to state a fact of its scene. So a right shape
    in the wrong colour or place is false, and so is anything garbled.
    """
    stated = true = held = covered = 0
    for paragraph, scene in zip(paragraphs, scenes, strict=True):
        sentences = re.findall(r"[^.\s][^.]*\.?", paragraph)
        facts = _facts(scene)
        stated += len(sentences)
        true += sum(any(sentence in wordings for wordings in facts) for sentence in sentences)
        held += len(facts)
        covered += sum(any(sentence in wordings for sentence in sentences) for wordings in facts)
    return {"true": true / max(stated, 1), "covered": covered / held}


def _facts(scene: Scene) -> list[list[str]]:
    """For each fact, every sentence that states it."""

    def fill(wordings: Sequence[str], **words: str) -> list[str]:
        return [wording.format(**words).capitalize() for wording in wordings]

    count = len(scene.things)
    return [
        fill(COUNT_WORDINGS, verb="is" if count == 1 else "are", count=COUNTS[count]),
        *(fill(THING_WORDINGS, thing=f"{it.colour} {it.kind}", where=WHERE[it.place]) for it in scene.things),
        fill(GROUND_WORDINGS, ground=scene.ground),
        fill(SKY_WORDINGS, sky=scene.sky),
    ]
