from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check
from paracap.data.dataset import load_items, load_unpaired, save_items
from paracap.data.split import split_items, unpaired_texts


def kept(folder):
    checked = check(folder.read(unpaired=True))
    assert checked.rejected == []
    photos = split_items(checked, DataSettings(path=".")).items
    return photos, unpaired_texts(checked, photos)


def test_a_row_with_no_photo_is_kept_unless_it_is_tied_to_val_or_test(folder, tmp_path):
    rows = """image,caption,split,group
a.png,A dog.,train,dogs
b.png,A cat.,val,cats
,Of no split.,,
,Of training.,train,dogs
,Of val.,val,
,Of test.,test,birds
,Of a held-out photo's group.,,cats
,Of a held-out text's group.,,birds
,a CAT .,train,
"""
    files = {"rows.csv": rows, "more_test.csv": "image,caption\nc.png,A cow.\n,Of a test file.\n"}
    photos, texts = kept(folder.add(files, ["a.png", "b.png", "c.png"]))
    assert texts == ["Of no split.", "Of training."]
    save_items(tmp_path / "photos.jsonl", photos, texts)
    assert (load_items(tmp_path / "photos.jsonl"), load_unpaired(tmp_path / "photos.jsonl")) == (photos, texts)


def test_a_file_may_hold_nothing_but_such_rows(folder):
    files = {"rows.csv": "image,caption\na.png,A dog.\n", "texts.csv": "image,caption\n,A cat.\n"}
    assert kept(folder.add(files, ["a.png"]))[1] == ["A cat."]


def test_of_stanfords_absent_photos_only_the_training_ones_give_texts(folder):
    paragraphs = [{"image_id": number, "paragraph": f"Text {number}."} for number in range(1, 6)]
    lists = {"train_split.json": [1, 3], "val_split.json": [2, 4], "test_split.json": [5]}
    folder.add(lists | {"paragraphs_v1.json": paragraphs}, ["images/1.jpg", "images/2.jpg"])
    assert kept(folder)[1] == ["Text 3."]


def test_a_text_that_is_nearly_a_held_out_one_is_not_learned(folder):
    text = "A {} parka with a tall collar and two zipped pockets that keeps the wind out on long walks in winter."
    rows = (
        f"image,caption,split\na.png,A dog.,train\nb.png,{text.format('red')},val\n,{text.format('blue')},\n,A cat.,\n"
    )
    assert kept(folder.add({"rows.csv": rows}, ["a.png", "b.png"]))[1] == ["A cat."]
