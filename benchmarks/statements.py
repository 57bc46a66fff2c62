"""True and false statements about photos, to calibrate and score a checker. No test photo is among them."""

import csv
import hashlib
import json
import random
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from paracap.text.sentences import split_sentences

PAIRS_A_PHOTO = 8
# A person's sentence is made false by exchanging one word for another of its line. The result is plausible, as a
# model's mistakes are, and now and then still true.
ALIKE = """
    red blue green yellow orange purple pink black white brown
    two three four five
    man woman
    dog cat horse cow sheep elephant giraffe zebra bear bird
    dogs cats horses cows elephants giraffes zebras birds
    car bus train truck boat motorcycle bicycle airplane
    table bed couch bench chair toilet sink
    pizza cake sandwich banana broccoli laptop phone book vase clock lamp
    hat helmet tie backpack umbrella scarf
    frisbee kite skateboard surfboard racket bat
    grass snow sand water
    trees buildings mountains flowers cars
    sitting standing running sleeping
    wooden metal glass plastic
"""


class Pair(NamedTuple):
    source: str
    kind: str
    photo: Path
    true: str
    false: str


def is_kept_aside(photo: Path) -> bool:
    """Half of the photos, by their names. They choose nothing and fit nothing."""
    return hashlib.sha256(photo.name.encode()).digest()[0] % 2 == 1


def vl_checklist(data: Path) -> dict[Path, list[Pair]]:
    """A seeded sample of each photo's pairs."""
    pairs = defaultdict(list)
    for row in _rows(data / "stanford-facts/vl_checklist.csv"):
        photo = data / f"stanford/images/{row['image_id']}.jpg"
        phrases = row["true_phrase"].strip(), row["false_phrase"].strip()
        pairs[photo].append(Pair("VL-CheckList", row["kind"].partition("-")[0], photo, *phrases))
    return {it: random.Random(it.name).sample(own, min(len(own), PAIRS_A_PHOTO)) for it, own in pairs.items()}


def sugarcrepe(data: Path) -> list[Pair]:
    folder = data / "coco256"
    rows = _rows(folder / "sugarcrepe.csv")
    return [
        Pair("SugarCrepe", it["kind"], folder / it["image"], it["true_caption"], it["false_caption"]) for it in rows
    ]


def paragraphs(data: Path) -> dict[Path, str]:
    rows = json.loads((data / "stanford/paragraphs_v1.json").read_bytes())
    return {data / f"stanford/images/{row['image_id']}.jpg": row["paragraph"] for row in rows}


def altered(photo: Path, paragraph: str) -> list[Pair]:
    """Each sentence that has a word of ALIKE, beside itself with one that the paragraph does not use."""
    rng, used, pairs = random.Random(photo.name), set(re.findall(r"\w+", paragraph.lower())), []
    groups = [line.split() for line in ALIKE.strip().splitlines()]
    for sentence in split_sentences(paragraph):
        words = re.findall(r"\w+", sentence)
        changes = [
            (word, rng.choice(others), group[0])
            for group in groups
            if (others := [it for it in group if it not in used])
            for word in words
            if word in group
        ]
        if changes:
            old, new, kind = rng.choice(changes)
            pairs.append(Pair("Altered", kind, photo, sentence, re.sub(rf"\b{old}\b", new, sentence, count=1)))
    return pairs


def _rows(file: Path) -> list[dict[str, str]]:
    with file.open(encoding="utf-8", newline="") as lines:
        return list(csv.DictReader(lines))
