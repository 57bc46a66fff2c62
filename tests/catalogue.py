"""A made-up catalogue. The main photo shows the thing, a second one its detail, and only the fields say the rest."""

import itertools
import random

import numpy as np

from paracap.core.items import Item, Photo, Text
from paracap.encoders.store import stored_photos
from paracap.inference.encoder import Regions
from paracap.text.vocabulary import Vocabulary
from paracap.training.corpus import Corpus

THINGS, DETAILS, COLOURS = ("car", "tent"), ("ball", "house"), ("red", "blue")
UNSEEN = ("Kw", "Qz")
BRANDS = [name for name in map("".join, itertools.product("KQVX", "jwz")) if name not in UNSEEN]
# For each kind of photo, as `tiny_vlm`'s tower would give them.
VECTORS = dict(zip(THINGS + DETAILS, np.random.default_rng(0).normal(size=(4, 4, 48)).astype(np.float16), strict=True))


def regions_of(*photos):
    vectors = np.stack([VECTORS[name] for name in photos])
    return Regions(vectors, np.tile(np.float32([0, 0, 1, 1]), (len(photos), 4, 1)), np.ones((len(photos), 4), bool))


def text_of(photos, fields):
    brand = f"{fields['brand']} " if "brand" in fields else ""
    return f"A {brand}{fields['colour'].lower()} {' '.join(photos)}."


def catalogue(count=128):
    """The last four are for validation."""
    rng, items = random.Random(0), []
    for row in range(count):
        photos = [rng.choice(THINGS), rng.choice(DETAILS)][: rng.choice([1, 2, 2])]
        fields = {"colour": rng.choice(COLOURS).title()} | ({"brand": rng.choice(BRANDS)} if row % 8 != 7 else {})
        split, texts = "train" if row < count - 4 else "val", (Text(text_of(photos, fields)),)
        items.append(Item(str(row), tuple(Photo(name, f"{row}{name}") for name in photos), fields, texts, split))
    regions = regions_of(*(photo.image for photo in stored_photos(items)))
    words = Vocabulary.build([item.references[0] for item in items], 1)
    return Corpus(items, regions, np.zeros((count - 4, 4), np.float32), words)
