"""`paracap.score` with photos or object labels."""

import json
from types import SimpleNamespace

import pytest

from paracap.core.errors import ParacapError
from paracap.reporting import score as scoring
from paracap.reporting.score import score

PREDICTIONS = {"7": "A dog sleeps. A cat watches.", "8.jpg": "A pizza."}
LISTED = {"photos": [{"image": "images/007.jpg", "objects": ["dog"]}, {"image": "images/8.jpg", "objects": ["pizza"]}]}
INSTANCES = {
    "images": [{"id": number, "file_name": f"COCO_val2014_{number:012}.jpg"} for number in (7, 8, 9)],
    "categories": [{"id": 18, "name": "dog"}, {"id": 59, "name": "pizza"}],
    "annotations": [{"image_id": 7, "category_id": 18}, {"image_id": 8, "category_id": 59}],
}


@pytest.fixture
def labels(tmp_path):
    def write(document):
        (tmp_path / "labels.json").write_text(json.dumps(document))
        return tmp_path / "labels.json"

    return write


@pytest.fixture
def images(tmp_path, monkeypatch):
    """Each file holds the one word that the checker believes of it."""
    for name, word in {"007.jpg": "dog", "inner/8.jpg": "pizza"}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(word)

    def support(items, sentences):
        words = [(tmp_path / item.photo.image).read_text() for item in items]
        return [{it: float(word in it) for it in own} for word, own in zip(words, sentences, strict=True)]

    monkeypatch.setattr(scoring, "_open_checker", lambda name, *_: SimpleNamespace(name=name, support=support))
    return tmp_path


@pytest.mark.parametrize("document", [LISTED, INSTANCES])
def test_chair_needs_no_references(labels, document):
    found = score(PREDICTIONS, labels=labels(document), against={"7": "A dog.", "8": "Food."})
    assert [found[name] for name in ("chair_s", "object_recall", "words")] == [50, 100, 4]
    assert (found["chair_i"], found["against"]["differences"]["chair_s"]) == (pytest.approx(100 / 3), 50)
    assert ("cider" in found, "references" in found["style"], found["warnings"]) == (False, False, [])


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ([1], "does not hold object labels"),
        (INSTANCES | {"categories": []}, "does not hold object labels"),
        ({"photos": [{"image": "7.jpg", "objects": ["tvmonitor"]}]}, "none of COCO's 80 classes: 'tvmonitor'"),
        ({"photos": LISTED["photos"][:1]}, r"lacks 1 image: 8\.jpg"),
    ],
)
def test_labels_that_would_give_a_wrong_number_are_refused(labels, document, message):
    with pytest.raises(ParacapError, match=message):
        score(PREDICTIONS, labels=labels(document))


def test_truth_comes_with_its_model_length_and_coverage(images):
    found = score(PREDICTIONS, {"7": "A dog.", "8": "A hot pizza."}, metrics="truth", images=images, checker="a/b")
    assert [found[name] for name in ("truth", "coverage", "words", "models")] == [75, 75, 4, {"truth": "a/b"}]
    first, _ = score(PREDICTIONS, metrics="truth", images=images, per_image=True)["per_image"]
    assert first == {"image": "7", "truth": 50, "words": 6, "sentences": first["sentences"]}
    assert first["sentences"] == {"truth": {"A dog sleeps.": 1, "A cat watches.": 0}}


def test_a_missing_or_doubtful_photo_is_refused(images):
    with pytest.raises(ParacapError, match="lacks 1 image: 9"):
        score({"9": "A dog."}, metrics="truth", images=images)
    (images / "inner" / "7.png").touch()
    with pytest.raises(ParacapError, match="could be any of"):
        score(PREDICTIONS, metrics="truth", images=images)


@pytest.mark.parametrize(
    ("metrics", "message"), [(None, "nothing to score"), ("cider", "needs references"), ("truth", "needs --images")]
)
def test_a_metric_says_what_it_lacks(metrics, message):
    with pytest.raises(ParacapError, match=message):
        score(PREDICTIONS, metrics=metrics)
