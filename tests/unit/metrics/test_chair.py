import pytest

from paracap.core.items import Item
from paracap.metrics.base import Models
from paracap.metrics.chair import CLASSES, mentions
from paracap.metrics.names import CHAIR_METRICS
from paracap.metrics.scorer import Scorer


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Two ladies and some Puppies on benches.", ["person", "dog", "bench"]),
        ("A hot-dog, a teddy bear and a toilet bowl.", ["hot dog", "teddy bear", "toilet"]),
        ("A baby elephant, a passenger train and a baby.", ["elephant", "train", "person"]),
        ("The orange cat is orange. An orange is by two oranges.", ["cat", "orange", "orange"]),
        ("Train tracks by a bus stop, a carpet and toilet paper.", []),
        ("A man's toys and skis.", ["person", "skis"]),
    ],
)
def test_mentions(text, expected):
    assert mentions(text) == expected


def test_each_class_goes_by_its_own_name():
    assert len(CLASSES) == 80
    assert all(mentions(f"The {name}.") == [name] for name in CLASSES)


def test_the_shares_are_of_paragraphs_of_mentions_and_of_labels():
    items = [Item.of_photo(name, name, "test", texts) for name, texts in {"a": [], "b": ["A fork."], "c": []}.items()]
    objects = {"a": ["dog", "person"], "b": ["pizza", "cup"], "c": []}
    texts = ["A dog and a cat. The cat sleeps.", "A pizza and a fork.", "The sky."]
    found = Scorer(items, CHAIR_METRICS, models=Models(objects=objects))
    assert [found.stats(name, items, texts).overall for name in CHAIR_METRICS] == pytest.approx([100 / 3, 40, 50])
