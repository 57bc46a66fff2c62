import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest
from paracap.core.items import Item
from paracap.encoders.image_text import ImageTextModel, cut
from paracap.evaluation import retrieval
from paracap.evaluation.retrieval import measure_retrieval, try_retrieval

# Item n lies at the number n on a line, and a text at the number that it spells.
ON_A_LINE = [Item.of_photo(str(n), f"digest-{n}", "test", (str(n), "not the first")) for n in range(10)]


class LineModel:
    name, revision = "maker/line", "abc"

    def embed_photos(self, photos):
        return self.embed_texts([item.photo.image for item in photos])

    def embed_texts(self, texts):
        angles = np.array(texts, float) / 10
        return np.column_stack([np.cos(angles), np.sin(angles)])


def test_ranks_worked_by_hand():
    # The last four are written about photo 0, 3.1, 7.1 and 7.1, so their own rank 7, 8, 2 and 4.
    found = measure_retrieval(LineModel(), ON_A_LINE, [*"012345", "0", "3.1", "7.1", "7.1"], "maker/other")
    low, high = found["paragraphs"].pop("intervals")["recall_at_1"]
    assert found["paragraphs"] == pytest.approx({"recall_at_1": 60, "recall_at_5": 80, "median_rank": 1})
    assert (low, high) == pytest.approx((30, 90))
    assert found["references"]["recall_at_1"] == 100
    assert (found["judge"], found["independent"], found["photos"]) == ("maker/line@abc", True, 10)


def test_one_paragraph_for_every_photo_scores_exactly_chance():
    found = measure_retrieval(LineModel(), ON_A_LINE, ["3.1"] * 10, "maker/other")
    assert found["chance"] == {"recall_at_1": 10, "recall_at_5": 50, "median_rank": 5.5}
    assert {key: found["paragraphs"][key] for key in found["chance"]} == pytest.approx(found["chance"])


def test_a_model_that_cannot_tell_photos_apart_earns_nothing():
    alike = [Item.of_photo("1", item.photo.digest, "test", ("1",)) for item in ON_A_LINE]
    assert measure_retrieval(LineModel(), alike, ["1"] * 10, "maker/other")["paragraphs"]["recall_at_5"] == 0


@pytest.mark.parametrize("encoder", ["maker/line", "Line"])
def test_the_models_own_encoder_is_not_independent(encoder):
    assert not measure_retrieval(LineModel(), ON_A_LINE, ["0"] * 10, encoder)["independent"]


def test_a_model_that_does_not_load_and_one_that_is_the_encoder_each_get_a_warning(new_model):
    warnings, models = [], [new_model("no/such/judge"), LineModel()]
    missing, found = (try_retrieval(it, ON_A_LINE, [*"0123456789"], "maker/line", warnings.append) for it in models)
    assert set(missing) == {"judge", "not_measured"}
    assert (found["judge"], found["independent"], found["paragraphs"]["recall_at_1"]) == ("maker/line@abc", False, 100)
    assert "no/such/judge is neither" in warnings[0]
    assert "own encoder" in warnings[1]


def test_a_large_split_is_scored_on_the_same_few_photos_in_any_order(monkeypatch):
    monkeypatch.setattr(retrieval, "MOST_PHOTOS", 4)
    paragraphs = [*"0120", *"0" * 6]
    found = measure_retrieval(LineModel(), ON_A_LINE, paragraphs, "other")
    assert (found["photos"], found["paragraphs"]["recall_at_1"], found["chance"]["recall_at_5"]) == (4, 75, 100)
    assert measure_retrieval(LineModel(), ON_A_LINE[::-1], paragraphs[::-1], "other") == found


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("", [""]),
        ("A dog. Cats.", ["A dog. Cats."]),
        ('Up. A "dog." It is 2.5 m', ['Up. A "dog."', "It is 2.5 m"]),
        ("A very long sentence.", ["A very long", "sentence."]),
        ("红色的车" * 4, ["红色的车" * 2] * 2),
    ],
)
def test_a_text_is_cut_between_sentences_where_it_can_be(text, parts):
    assert cut(text, lambda part: len(part) <= 12) == parts


@pytest.fixture
def photos(tmp_path):
    for colour in ("red", "blue"):
        Image.new("RGB", (9, 7), colour).save(tmp_path / f"{colour}.png")
    return [Item.of_photo(file.name, file_digest(file), "test", ()) for file in sorted(tmp_path.glob("*.png"))]


@pytest.fixture
def new_model(tmp_path, tiny_judge):
    return lambda model=tiny_judge: ImageTextModel(
        str(model), tmp_path / "kept", tmp_path, torch.device("cpu"), torch.float32
    )


def test_every_part_of_a_long_paragraph_counts_by_its_length(new_model):
    first, second = "a red bus is parked by a wall.", "the sky is blue."
    whole, *parts = new_model().embed_texts([f"{first.upper()}\n{second}", first, second])
    expected = len(first) * parts[0] + len(second) * parts[1]
    np.testing.assert_allclose(whole, expected / np.linalg.norm(expected), atol=1e-5)
    assert not np.allclose(whole, parts[0], atol=1e-3)


def test_vectors_are_kept_by_content_and_made_again_if_damaged(new_model, photos, tmp_path):
    vectors = new_model().embed_photos(photos)
    assert not np.allclose(*vectors, atol=1e-3)
    (tmp_path / photos[0].photo.image).unlink()
    next((tmp_path / "kept").rglob(f"{photos[1].photo.digest}.safetensors")).write_bytes(b"damaged")
    np.testing.assert_allclose(new_model().embed_photos(photos), vectors, atol=1e-5)
    shutil.rmtree(tmp_path / "kept")
    with pytest.raises(ParacapError, match=r"blue\.png has changed or gone"):
        new_model().embed_photos(photos)


def test_a_model_that_reads_no_text_is_refused(new_model, photos, tiny_encoder):
    with pytest.raises(ParacapError, match=r"(?s)cannot embed.*image-text model"):
        new_model(tiny_encoder).embed_photos(photos)
