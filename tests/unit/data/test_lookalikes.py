"""Ordinary files in which something looks like a photo's name, a text or a split, and is not."""

import pytest

from paracap.core.errors import ParacapError


@pytest.fixture
def folder(folder):
    return folder.add(photos=["0.jpg", "1.jpg"])


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "id,filename_local,caption\n0,1.jpg,One.\n1,0.jpg,Zero.\n"},
        {"a.json": {"0": {"image": "1.jpg", "caption": "One."}, "1": {"image": "0.jpg", "caption": "Zero."}}},
        {"a.json": {"0": {"File_Name": "1.jpg", "caption": "One."}, "1": {"File_Name": "0.jpg", "caption": "Zero."}}},
    ],
)
def test_a_row_number_is_not_taken_for_a_numbered_photo(folder, files):
    assert folder.add(files).records() == [("1.jpg", "One."), ("0.jpg", "Zero.")]


@pytest.mark.parametrize(
    ("first", "second", "split"),
    [("trainval", "test", "test"), ("train_val", "holdout", "test"), ("train", "eval", "val")],
)
def test_other_names_for_splits_are_honoured(folder, first, second, split):
    folder.add({f"{first}.csv": "image,caption\n0.jpg,Zero.\n", f"{second}.csv": "image,caption\n1.jpg,One.\n"})
    assert sorted(folder.records("image", "split")) == [("0.jpg", "train"), ("1.jpg", split)]


def test_a_list_of_train_and_val_together_contradicts_neither(folder):
    lists = {"train.txt": "0.jpg", "val.txt": "1.jpg", "trainval.txt": "0.jpg\n1.jpg"}
    folder.add(lists | {"a.csv": "image,caption\n0.jpg,Zero.\n1.jpg,One.\n"})
    assert folder.records("split") == [("train",), ("val",)]


def test_a_column_of_splits_counts_under_any_heading(folder):
    folder.add({"a.csv": "image,caption,subject,data_split\n0.jpg,Zero.,train,test\n1.jpg,One.,train,train\n"})
    assert folder.records("split") == [("test",), ("train",)]
    folder.add({"a.csv": "image,caption,old,new\n0.jpg,Zero.,train,test\n1.jpg,One.,test,train\n"})
    with pytest.raises(ParacapError, match="the split could be the column 'old' or 'new'"):
        folder.read()


def test_box_labels_are_not_texts(folder):
    folder.add({"captions/0.txt": "Zero.", "labels/0.txt": "0 0.5 0.5 0.2 0.3"})
    assert folder.records() == [("0.jpg", "Zero.")]
    assert [issue.origin for issue in folder.read().skipped] == ["labels/0.txt"]


@pytest.mark.parametrize(
    ("cell", "texts"),
    [
        ("['A cat.' 'A dog.'\n \"Ann's.\"]", ["A cat.", "A dog.", "Ann's."]),
        *((missing, [""]) for missing in ("[]", "NA", "NULL", "\\N", "nan")),
        ("None of them move.", ["None of them move."]),
        ("['A cat'] is its title.", ["['A cat'] is its title."]),
        ("<![CDATA[<p>A dog.</p>]]>", ["A dog."]),
        ("<!-- wp:paragraph -->A cat.<!-- /wp:paragraph -->", ["A cat."]),
    ],
)
def test_what_other_programs_leave_in_a_cell(folder, cell, texts):
    quoted = cell.replace('"', '""')
    folder.add({"a.csv": f'image,caption\n0.jpg,"{quoted}"\n'})
    assert [text for (text,) in folder.records("text")] == texts


@pytest.mark.parametrize(
    "files",
    [
        {"a.csv": "id,image_id,caption\n0,1,One.\n1,0,Zero.\n2,9,\n"},
        {"a.csv": "id,sku,caption\n0,1,One.\n1,0,Zero.\n"},
        {"a.csv": "id,upload,caption\n0,/data/upload/7/0badf00d-1.jpg,One.\n1,/data/upload/7/12345678-0.jpg,Zero.\n"},
        {"a.json": {str(at): {"image_id": 1 - at, "caption": text} for at, text in enumerate(["One.", "Zero."])}},
    ],
)
def test_any_other_name_for_the_photo_outranks_the_rows_number(folder, files):
    found = folder.add(files, ["2.jpg"]).read().records
    assert [(it.image, it.text) for it in found if it.text] == [("1.jpg", "One."), ("0.jpg", "Zero.")]


@pytest.mark.parametrize("cells", [("1", "0"), ("x.jpg", "y.jpg"), ("https://s.invalid/x", "https://s.invalid/y")])
def test_a_rows_number_is_not_taken_unasked_beside_another_column_that_may_be_the_photo(folder, cells):
    header = "url" if "://" in cells[0] else "shot"
    folder.add({"a.csv": f"id,{header},caption\n0,{cells[0]},A.\n1,{cells[1]},B.\n"})
    with pytest.raises(ParacapError, match=f"'{header}' or 'id'"):
        folder.read()
    assert folder.records(image_column="id") == [("0.jpg", "A."), ("1.jpg", "B.")]


def test_a_number_names_the_photo_where_nothing_else_does(folder):
    folder.add({"a.csv": "id,writer,caption\n0,1,Zero.\n1,1,One.\n"})
    assert folder.records() == [("0.jpg", "Zero."), ("1.jpg", "One.")]


@pytest.mark.parametrize("header", ["id", "sku"])
def test_a_file_that_every_row_names_is_not_taken_for_their_photo(folder, header):
    rows = "".join(f"{at},chart.jpg,Text {at}.\n" for at in range(3))
    with pytest.raises(ParacapError, match=f"'sizes' or '{header}'"):
        folder.add({"a.csv": f"{header},sizes,caption\n{rows}"}, ["2.jpg", "chart.jpg"]).read()


def test_two_uploads_of_one_name_are_not_one_photo(folder):
    folder.add({"a.csv": "image,caption\n/data/upload/7/0badf00d-1.jpg,A.\n/data/upload/7/12345678-1.jpg,B.\n"})
    assert all(record.problem for record in folder.read().records)


@pytest.mark.parametrize(
    ("header", "ids", "is_shared"),
    [
        ("id", (1, 2, 1), False),
        ("id", (1, 1, 2), True),
        ("id", (501, 740, 501), False),
        ("sku", ("N/A", "A7", "N/A"), False),
        ("sku", ("-", "A7", "-"), False),
        ("id", (501, 501, 740), True),
        ("sku", (1, 2, 1), True),
    ],
)
def test_only_a_products_id_shares_its_text(folder, header, ids, is_shared):
    texts = ["A hat.", *("" if it == ids[0] else "A bag." for it in ids[1:])]
    rows = "".join(f"{it},{at}.jpg,{text}\n" for at, (it, text) in enumerate(zip(ids, texts, strict=True)))
    folder.add({"a.csv": f"{header},image,description\n{rows}"}, ["2.jpg"])
    assert folder.records("text").count(("A hat.",)) == 1 + is_shared


@pytest.mark.parametrize("first", [1, 501])
def test_ids_with_no_gap_group_a_products_rows(folder, first):
    rows = "".join(f"{first + at // 2},{at}.jpg,Text {at // 2}.\n" for at in range(4))
    folder.add({"a.csv": f"id,image,description\n{rows}"}, ["2.jpg", "3.jpg"])
    assert folder.records("group") == [(str(first),)] * 2 + [(str(first + 1),)] * 2


@pytest.mark.parametrize(
    "content", ["sku,image_description\nA,A mug.\n", "images,image_caption\nA-1.jpg|A-2.jpg,A mug.\n"]
)
def test_an_image_description_is_for_every_photo_that_its_own_row_names(folder, content):
    folder.add({"a.csv": content}, ["A-1.jpg", "A-2.jpg"])
    assert folder.records() == [("A-1.jpg", "A mug."), ("A-2.jpg", "A mug.")]


@pytest.mark.parametrize(
    ("header", "separator", "count"),
    [
        ("image,caption_1,caption_2", ",", 3),
        ("image,caption_1,caption_2", ", ", 3),
        ("image,caption,caption_2,caption_3", ",", 3),
        ("image,caption,notes", ",", 2),
    ],
)
def test_a_short_row_does_not_make_other_rows_look_cut(folder, header, separator, count):
    content = f"{header}\n0.jpg,a dog runs,a brown dog on grass.\n1.jpg,a cat sits\n".replace(",", separator)
    records = folder.add({"a.csv": content}).records()
    assert (records[0], len(records)) == (("0.jpg", "a dog runs"), count)


@pytest.mark.parametrize(
    ("content", "settings", "texts"),
    [
        ("handle,image,alt_text\nhat,0.jpg,Front\nhat,1.jpg,\n", {}, ["Front", ""]),
        (
            "handle,image,Image Alt Text\nhat,0.jpg,Front\nhat,1.jpg,\n",
            {"text_column": "Image Alt Text"},
            ["Front", ""],
        ),
        ("sku,image,Inhalt\nhat,0.jpg,Ein Hut.\nhat,1.jpg,\n", {"text_column": "Inhalt"}, ["Ein Hut."] * 2),
        ("sku,image,altText\nhat,0.jpg,Front\nhat,1.jpg,\n", {}, ["Front", ""]),
        ("sku,image,image_caption\nhat,0.jpg,\nhat,1.jpg,Back\n", {}, ["", "Back"]),
        ("sku,image_1,image_2,alt_1,alt_2\nhat,0.jpg,1.jpg,Front,\n", {}, ["Front", ""]),
        ("sku,image_1,caption_1,image_2,caption_2\nhat,0.jpg,Front,1.jpg,Back\n", {}, ["Front", "Back"]),
        ("sku;images;alt\nhat;0.jpg|1.jpg;['Front', 'Back']\n", {}, ["Front", "Back"]),
    ],
)
def test_alt_text_stays_with_its_own_photo(folder, content, settings, texts):
    found = folder.add({"a.csv": content}).records("image", "text", "group", **settings)
    assert found == [("0.jpg", texts[0], "hat"), ("1.jpg", texts[1], "hat")]


def test_alt_text_does_not_spread_to_the_views_of_an_id(folder):
    folder.add({"a.csv": "sku,alt\nhat,Front\nbag,Side\n"}, ["hat.jpg", "hat_2.jpg", "bag_1.jpg", "bag_2.jpg"])
    hat, bag = folder.read().records
    assert ((hat.image, hat.problem), "any of 2 files" in bag.problem) == (("hat.jpg", None), True)


@pytest.mark.parametrize(
    ("names", "others"),
    [
        (["https://a.invalid/x/1.jpg", "0.jpg"], {}),
        (["https://a.invalid/x/1.jpg", "https://a.invalid/x/2.jpg", "https://a.invalid/x/3.jpg"], {}),
        (["https://a.invalid/1.jpg", "https://b.invalid/1.jpg"], {}),
        (["https://a.invalid/1.jpg?item=4", "https://a.invalid/1.jpg?item=5"], {}),
        (["https://a.invalid/1.jpg"], {"b.csv": "image,caption\n1.jpg,Ours.\n"}),
        (["https://a.invalid/1.jpg"], {"1.txt": "Ours."}),
    ],
)
def test_a_url_does_not_take_a_file_that_only_has_its_name(folder, names, others):
    folder.add({"a.csv": "image,caption\n" + "".join(f"{name},Theirs.\n" for name in names)} | others)
    texts = [it.text for it in folder.read().records if it.image == "1.jpg" and not it.problem]
    assert texts == ["Ours."] * len(others)


@pytest.mark.parametrize(
    ("names", "photo"),
    [
        (["https://a.invalid/1.jpg?v=1", "https://a.invalid/1.jpg?v=2&width=800"], "1.jpg"),
        (["https://a.invalid/oak-stool-side.jpg", "0.jpg", "1.jpg"], "oak-stool-side.jpg"),
        (["https://a.invalid/stools/7.jpg", "0.jpg", "1.jpg"], "stools/7.jpg"),
    ],
)
def test_a_url_finds_its_download(folder, names, photo):
    folder.add({"a.csv": "image,caption\n" + "".join(f"{name},Text.\n" for name in names)}, [photo])
    assert folder.records("image")[0] == (photo,)


@pytest.mark.parametrize(
    ("prose", "tags"), [("{}.caption", "{}.txt"), ("{}.txt", "{}.caption"), ("a/{}.txt", "b/{}.txt")]
)
def test_a_taggers_lists_are_not_texts_beside_descriptions(folder, prose, tags):
    descriptions = {prose.format(0): "a tall tree stands by a lake", prose.format(1): "An old, red barn."}
    lists = {tags.format(0): "tree, blue sky, lake", tags.format(1): "no_humans", tags.format(2): "sky"}
    folder.add(descriptions | lists, ["2.jpg"])
    assert [text for (text,) in folder.records("text")] == list(descriptions.values())
    assert [issue.origin for issue in folder.read().skipped] == list(lists)


def test_two_descriptions_both_count_and_so_do_tags_that_are_all_there_is(folder):
    folder.add({"0.caption": "a tree by a lake", "0.txt": "A tall, thin tree.", "1.txt": "barn, snow"})
    assert len(folder.records()) == 3
