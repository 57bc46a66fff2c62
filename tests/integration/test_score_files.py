import json

import pytest

from paracap.errors import ParacapError
from paracap.evaluation.score_files import score

TEXTS = {1: "A red car is parked.", 2: "Two dogs run on grass.", 30: "One bird flies very high."}
RESULTS = [{"image_id": image, "caption": text} for image, text in TEXTS.items()]
CAPTIONS = [{"image": f"photos/{image}.jpg", "paragraph": text, "model": "demo/1"} for image, text in TEXTS.items()]
TABLE = "image,caption,split\n" + "".join(f"{image}.jpg,{text},test\n" for image, text in TEXTS.items())


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


FORMS = {
    "coco results": json.dumps(RESULTS[::-1]),
    "coco annotations": json.dumps({"images": [], "annotations": [row | {"id": 9} for row in RESULTS]}),
    "imgToEval": json.dumps({"overall": {}, "imgToEval": {row["image_id"]: row for row in RESULTS}}),
    "caption --json": json_lines(CAPTIONS),
    "mapping": json.dumps({f"{image:06}": [text] for image, text in TEXTS.items()}),
    "float ids": json.dumps([row | {"image_id": float(row["image_id"])} for row in RESULTS]),
    "table": TABLE,
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="texts", encoding="utf-8"):
        (tmp_path / name).write_text(content, encoding=encoding)
        return tmp_path / name

    return write


def rouge(predictions, references, **options):
    return score(predictions, references, metrics="rouge_l", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_on_either_side(write, form, encoding):
    file = write(FORMS[form], encoding=encoding)
    for result in rouge(file, TEXTS), rouge(TEXTS, str(file)):
        assert (result["rouge_l"], result["images"], result["warnings"]) == (100, 3, [])


@pytest.mark.parametrize("name", [7, "7", "7.JPG", "007.png", "C:\\set\\7.jpg", "COCO_val2014_000000000007.jpg"])
def test_spellings_of_an_id(name):
    assert rouge({name: "a dog"}, {7: "a dog"})["rouge_l"] == rouge({7: "a dog"}, {name: "a dog"})["rouge_l"] == 100


def test_coco_ids_and_file_names_that_look_alike_stay_apart(write):
    images = [{"id": 1, "file_name": "2.jpg"}, {"id": 2, "file_name": "1.jpg"}]
    references = write(json.dumps({"images": images, "annotations": RESULTS[:2]}))
    assert rouge({1: TEXTS[1], 2: TEXTS[2]}, references)["rouge_l"] == 100
    assert rouge({"in/2.jpg": TEXTS[1], "in/1.jpg": TEXTS[2]}, references)["rouge_l"] == 100


def test_folders_tell_photos_of_one_name_apart():
    references = {"cats/1.jpg": "cat", "dogs/1.jpg": "dog"}
    predictions = {"/data/dogs/1.jpg": "dog", "/data/cats/1.jpg": "cat"}
    assert rouge(predictions, references)["rouge_l"] == 100
    assert rouge(predictions, {"cats/1.jpg": "cat"}, common=True)["rouge_l"] == 100
    with pytest.raises(ParacapError, match=r"1 extra image \(dogs/1\.jpg\)"):
        rouge({"dogs/1.jpg": "dog"}, {"cats/1.jpg": "cat"})
    with pytest.raises(ParacapError, match=r"could be any of cats/1\.jpg, dogs/1\.jpg"):
        rouge({"1.jpg": "cat"}, references)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (json.dumps(RESULTS[:1]), r"missing 2 images of the references \(2, 30\)"),
        (json.dumps(dict.fromkeys(range(40), "a")), r"37 extra images \(0, 3, 4, 5, 6, and 32 more\)"),
        (json.dumps(RESULTS + CAPTIONS[1:2]), "repeated predictions for 1 image: 2"),
        ('{"1": "a", "2": "b", "30": "c", "1": "d"}', "repeated predictions for 1 image: 1"),
        ('[{"image_id": 1, "caption": null}]', "entry 1, has None for a text"),
        ('[{"image_id": 1.5, "caption": "a"}]', "has 1.5 for an id"),
        ('[{"image_id": 1, "words": "a"}]', "has no caption or paragraph"),
        ('["a dog"]', "has no image_id"),
        ('[{"image_id": 1,\n', "not valid JSON.*line 2"),
        ("[" * 100_000, "not valid JSON"),
        ("[]", "holds no texts"),
        ("", "holds no texts"),
        ("a dog\na cat\n", "no header"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_predictions_are_named(write, content, message):
    with pytest.raises(ParacapError, match=message):
        rouge(write(content), TEXTS)


def test_a_photo_that_failed_to_caption_is_missing_and_common_says_so(write):
    predictions = write(json_lines([*CAPTIONS[:2], {"image": "30.jpg", "error": "truncated"}]))
    with pytest.raises(ParacapError, match="missing 1 image"):
        rouge(predictions, TEXTS)
    result = rouge(predictions, TEXTS, common=True)
    assert result["images"] == 2
    assert "30.jpg could not be captioned" in result["warnings"][0]
    assert result["warnings"][-1] == "Scored only the 2 images in common, of 3 with references."


def test_nothing_in_common_is_an_error():
    with pytest.raises(ParacapError, match="No image is in every file"):
        rouge({"other": "a"}, TEXTS, common=True)


def test_a_split_of_a_data_set_with_its_training_texts(write):
    data = write(f"{TABLE}1.jpg,Another text.,test\n4.jpg,{TEXTS[2]},train\n", "captions.csv").parent
    with pytest.raises(ParacapError, match="Use --split test"):
        rouge(TEXTS, data)
    with pytest.raises(ParacapError, match="Choose from test, train"):
        rouge(TEXTS, data, split="val")
    result = rouge(TEXTS, data, split="test")
    assert "images:3|refs:4" in result["signature"]
    assert result["style"]["predictions"]["copies_training"] == pytest.approx(1 / 3)
    assert rouge(TEXTS, TEXTS, training=TEXTS)["style"]["predictions"]["copies_training"] == 1


def test_against_is_paired_on_the_images_that_both_systems_have():
    result = rouge(TEXTS, TEXTS, against={2: "", 1: TEXTS[1]}, common=True, per_image=True)
    assert result["against"] == {
        "rouge_l": 50,
        "differences": {"rouge_l": 50},
        "difference_intervals": {"rouge_l": [0, 100]},
    }
    assert result["per_image"] == [{"image": "1", "rouge_l": 100}, {"image": "2", "rouge_l": 100}]
    assert result["warnings"][-1] == "A prediction is empty: 2."


def test_decomposed_accents_score_as_in_the_coco_tools_but_not_silently():
    result = rouge({1: "cafe\u0301"}, {1: "café"})
    assert result["rouge_l"] == 0
    assert "NFC" in result["warnings"][0]


def test_the_stanford_folder_gives_the_standard_references(real_data):
    predictions = real_data / "scored-predictions/scst_test.json"
    from_folder = score(predictions, real_data / "stanford", split="test", metrics="cider")
    from_coco = score(predictions, real_data / "scored-predictions/references_test.json", metrics="cider")
    assert from_folder["cider"] == pytest.approx(from_coco["cider"])
    assert from_folder["signature"] == from_coco["signature"]
