import json

import pytest

from paracap.data.readers import read_source
from paracap.errors import ParacapError

CLEAN = 'image,caption\nx/a.jpg,"A café, open."\nx/a.jpg,Tables.\nb.jpg,A dog.\n'
RECORDS = [("x/a.jpg", "A café, open."), ("x/a.jpg", "Tables."), ("b.jpg", "A dog.")]


def read(folder, content, **options):
    (folder / "texts.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_source(folder, **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("x/", "x\\"),
        CLEAN.replace("image,caption", "Our photos\n\n File Name , CAPTION"),
        "image;caption\nx/a.jpg;A café, open.\nx/a.jpg;Tables.\nb.jpg;A dog.",
        "caption\timage\nA café, open.\tx/a.jpg\nTables.\tx/a.jpg\nA dog.\tb.jpg",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    source = read(tmp_path, content)
    assert [(record.image, record.text) for record in source.records] == RECORDS
    assert source.faults == []


def test_rows_keep_their_line_split_and_group(tmp_path):
    table = 'image,caption,split,Product\na.jpg,"One.\nTwo.",Dev,p1\nb.jpg,Three.,,\n'
    first, second = read(tmp_path, table, group="product").records
    assert (first.text, first.split, first.group) == ("One.\nTwo.", "val", "p1")
    assert (second.origin, second.split, second.group) == ("texts.csv, line 4", None, None)


def test_rows_that_would_be_misread_are_set_aside(tmp_path):
    source = read(tmp_path, "image,split,caption\na.jpg,train,Red, round.\n,train,Lost.\nb.jpg,holdout,Odd.\n")
    assert source.records == []
    for fault, problem in zip(source.faults, ["more cells", "names no photo", "'holdout'"], strict=True):
        assert problem in fault.problem


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("id,words\n1,hello\n", {}, "It starts: 'id,words'"),
        ("", {}, "has no header"),
        (CLEAN.encode("cp1252"), {}, "line 2, is not UTF-8"),
        ('image,caption\na.jpg,"Never closed\nb.jpg,A dog.\n', {}, "line 2, is not valid CSV"),
        ("image,caption,caption\na.jpg,One,Two\n", {}, "several columns named caption"),
        (CLEAN, {"group": "patient"}, "no column 'patient'"),
    ],
)
def test_a_table_that_cannot_be_read_says_why(tmp_path, content, options, message):
    with pytest.raises(ParacapError, match=message):
        read(tmp_path, content, **options)


def test_photos_are_found_in_an_images_folder(tmp_path):
    (tmp_path / "Images").mkdir()
    (tmp_path / "Images" / "b.jpg").touch()
    assert read(tmp_path, CLEAN).images == tmp_path / "Images"


def test_two_tables_are_not_chosen_between(tmp_path):
    (tmp_path / "more.csv").write_text(CLEAN, encoding="utf-8")
    with pytest.raises(ParacapError, match=r"several tables of texts: more\.csv, texts\.csv"):
        read(tmp_path, CLEAN)


def test_the_stanford_layout_keeps_an_ids_first_paragraph(tmp_path):
    rows = [{"image_id": id_, "paragraph": text} for id_, text in [(1, "First."), (1, "Second."), (2, "Other.")]]
    (tmp_path / "paragraphs_v1.json").write_text(json.dumps(rows))
    for split, ids in {"train": [1], "val": [], "test": [2]}.items():
        (tmp_path / f"{split}_split.json").write_text(json.dumps(ids))
    found = [(record.image, record.text, record.split) for record in read_source(tmp_path).records]
    assert found == [("1.jpg", "First.", "train"), ("2.jpg", "Other.", "test")]

    (tmp_path / "val_split.json").unlink()
    with pytest.raises(ParacapError, match=r"lacks val_split\.json"):
        read_source(tmp_path)


def test_the_real_sets_are_read_whole(real_data):
    splits = [record.split for record in read_source(real_data / "stanford").records]
    assert [splits.count(split) for split in ("train", "val", "test")] == [14_575, 2_487, 2_489]
    flickr = read_source(real_data / "flickr8k")
    assert (len(flickr.records), flickr.faults, flickr.images.name) == (35_000, [], "images")
