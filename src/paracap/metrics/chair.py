"""CHAIR (Rohrbach et al., 2018): how often a text names one of COCO's 80 kinds of object that its photo lacks."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np
import regex

from paracap.core.items import Item
from paracap.metrics.base import Metric, Stats

# Each line is a class and its other names. A word that as often means something else, such as "glass", is left out.
_NAMES = """
person, people, man, men, woman, women, boy, girl, child, children, kid, baby, toddler, teenager, adult, lady, guy
person, gentleman, gentlemen, player, rider, skier, surfer, snowboarder, skateboarder, skater, cyclist, motorcyclist
person, pedestrian, passenger, spectator, batter, catcher, umpire, chef, worker, officer, policeman, bride, groom
bicycle, bike
car, taxi, sedan, suv, van, minivan, jeep, automobile
motorcycle, motorbike, motor bike, dirt bike, moped, scooter
airplane, aeroplane, plane, jet, jetliner, airliner, aircraft, biplane
bus, minibus
train, locomotive, tram, streetcar, train car
truck, lorry, pickup, firetruck, fire engine
boat, ship, sailboat, motorboat, canoe, kayak, yacht, ferry
traffic light, traffic signal, stoplight, stop light
fire hydrant, hydrant
stop sign
parking meter
bench
bird, duck, goose, geese, swan, pigeon, gull, seagull, parrot, owl, eagle, sparrow, pelican, heron, ostrich
cat, kitten, kitty
dog, puppy, terrier, retriever, poodle, bulldog
horse, pony, foal
sheep, lamb, ram
cow, cattle, bull, ox, oxen
elephant
bear, panda
zebra
giraffe
backpack, back pack, rucksack
umbrella, parasol
handbag, purse
tie, necktie, bowtie
suitcase, luggage
frisbee
skis, ski
snowboard, snow board
sports ball, ball
kite
baseball bat, bat
baseball glove, mitt
skateboard, skate board
surfboard, surf board
tennis racket, racket, racquet
bottle
wine glass, wineglass
cup, mug, teacup
fork
knife, knives
spoon
bowl
banana
apple
sandwich, burger, hamburger, cheeseburger
orange
broccoli
carrot
hot dog, hotdog
pizza
donut, doughnut
cake, cupcake, cheesecake
chair, armchair, stool
couch, sofa, loveseat
potted plant, houseplant, house plant
bed
dining table, table
toilet, toilet bowl, urinal
tv, television, monitor
laptop
mouse, mice
remote, remote control
keyboard
cell phone, cellphone, smartphone, phone
microwave, microwave oven
oven, stove
toaster, toaster oven
sink
refrigerator, fridge
book
clock
vase
scissors
teddy bear, teddy, stuffed bear
hair drier, hair dryer, hairdryer, blow dryer
toothbrush, tooth brush
"""
_LINES = [line.split(", ") for line in _NAMES.strip().splitlines()]
CLASSES = frozenset(names[0] for names in _LINES)

_MENTION = r"""
    \b(?:
      # These name no object of the class.
      (?: (?:bus|train)\ (?:stop|station|track|platform) | ski\ (?:slope|lift|pole|resort|boot|jacket|suit|goggle|trail)
        | toilet\ (?:paper|brush) | (?:flower|truck|river)\ bed | bike\ (?:lane|rack) | mouse\ pad | man\ made
        | orange\ (?:juice|colou?r) | remote\ (?:area|location) | at\ bat )s?\b (*SKIP)(*FAIL)
      # These describe the object that follows.
    | (?:baby|adult|passenger)\ (?=\L<names>\b) (*SKIP)(*FAIL)
      # The fruit, and not the colour, stands before no noun.
    | (?<!\b(?:an|the|one|sliced|peeled)\ )orange\b (*SKIP)(*FAIL)
    | orange\ (?!(?:is|on|in|sits|with|next|slices?|and\ an?)\b) (*SKIP)(*FAIL)
    | (?P<name>\L<names>)\b
    )
"""


class Chair(Metric):
    """As in the paper, a photo also holds what its references name. Lower is better, except in `object_recall`."""

    def __init__(self, name: str, objects: Mapping[str, Collection[str]]) -> None:
        self.name, self.objects = name, objects

    def stats(self, items: Sequence[Item], texts: Sequence[str]) -> Stats:
        rows = []
        for item, text in zip(items, texts, strict=True):
            named, labelled = mentions(text), set(self.objects[item.id])
            present = labelled.union(*map(mentions, item.references))
            absent = sum(it not in present for it in named)
            shares = {
                "chair_s": (absent > 0, 1),
                "chair_i": (absent, len(named)),
                "object_recall": (len(labelled.intersection(named)), len(labelled)),
            }
            rows.append(shares[self.name])
        return Stats(np.array(rows, float), lambda sums: sums[..., 0] / np.maximum(sums[..., 1], 1))


def mentions(text: str) -> list[str]:
    """The class of each object that the text names, in order. The longest name wins: a hot dog is no dog."""
    pattern, class_of = _vocabulary()
    return [class_of[found["name"]] for found in pattern.finditer(regex.sub(r"[\s-]+", " ", text.lower()))]


@cache
def _vocabulary() -> tuple[regex.Pattern[str], dict[str, str]]:
    class_of = {form: names[0] for names in _LINES for name in names for form in (name, _plural(name))}
    return regex.compile(_MENTION, regex.VERBOSE, names=list(class_of)), class_of


def _plural(name: str) -> str:
    return regex.sub(r"(?<=[^aeou])ys$", "ies", name + ("es" if name.endswith(("s", "sh", "ch")) else "s"))
