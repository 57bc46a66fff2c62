"""An item's fields, and who wrote each text, from the readers to the stored split."""

import json

import pytest

from paracap.core.errors import ParacapError
from paracap.core.items import Item, Photo, Text
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check
from paracap.data.dataset import load_items, save_items
from paracap.data.drafts import checksum, log_draft
from paracap.data.split import split_items

SHOP = "handle,Title,colour,price,image,description\nhat,Sun &amp; Sea,red,{},a.jpg,A hat.\nhat,,blue,,b.jpg,\n"


@pytest.fixture
def stored(folder, tmp_path):
    def stored(files, **settings):
        checked = check(folder.add(files, ["a.jpg", "b.jpg", "c.jpg"]).read(**settings))
        save_items(tmp_path / "photos.jsonl", split_items(checked, DataSettings(path=".")).items)
        return load_items(tmp_path / "photos.jsonl")

    return stored


def test_listed_columns_reach_each_photo_of_a_product_and_a_table_may_lack_them(stored):
    items = stored({"a.csv": SHOP.format(9), "t.json": {"c.jpg": "A bag."}}, fields=["title", "Colour"])
    assert [item.fields for item in items] == [
        {"title": "Sun & Sea", "Colour": "red"},
        {"title": "Sun & Sea", "Colour": "blue"},
        {},
    ]


def test_a_field_may_be_a_list_a_number_or_missing(stored):
    row = {"image": "a.jpg", "text": "A hat.", "tags": ["wool", "red"], "year": 1970.0, "brand": "N/A"}
    assert stored({"t.json": [row]}, fields=["tags", "year", "brand"])[0].fields == {
        "tags": "wool, red",
        "year": "1970",
    }


@pytest.mark.parametrize("fields", [[], ["title"]])
def test_an_edit_to_any_other_column_leaves_the_split_as_it_was(stored, fields):
    assert stored({"a.csv": SHOP.format(9)}, fields=fields) == stored({"a.csv": SHOP.format(12)}, fields=fields)


@pytest.mark.parametrize(("field", "message"), [("brand", "No table has"), ("description", "Take it out")])
def test_a_field_that_is_absent_or_is_the_answer_is_refused(stored, field, message):
    with pytest.raises(ParacapError, match=message):
        stored({"a.csv": SHOP.format(9)}, fields=[field])


@pytest.mark.parametrize("title", ["a" * 20_001, "Half \ud83d"], ids=["long", "not Unicode"])
def test_a_field_that_cannot_be_stored_rejects_its_row(folder, title):
    folder.add({"t.json": [{"image": "a.jpg", "text": "A hat.", "title": title}]}, ["a.jpg"])
    assert "its title has" in check(folder.read(fields=["title"])).rejected[0].problem


def test_a_texts_author_and_the_model_that_drafted_it_are_kept(stored, folder):
    mark = checksum("A draft.")
    rows = f"a.jpg,Edited.,Ann,shop/1,{mark}\na.jpg,A draft.,,shop/1,{mark}\nb.jpg,Mine.,Bo,EOS 5D,\n"
    log_draft(folder.add({"c.txt": "Corrected."}).path / "c.txt", "A draft.", "shop/2")
    assert [item.texts for item in stored({"a.csv": f"image,paragraph,author,model,draft_checksum\n{rows}"})] == [
        (Text("Edited.", "Ann", "shop/1", "edited"),),
        (Text("Mine.", "Bo"),),
        (Text("Corrected.", None, "shop/2", "edited"),),
    ]


def test_a_books_author_did_not_write_its_description(stored):
    (item,) = stored({"a.csv": "image,description,author\na.jpg,A red book.,Austen\n"}, fields=["author"])
    assert (item.fields, item.texts) == ({"author": "Austen"}, (Text("A red book."),))


def test_a_split_of_format_1_loads_and_its_keys_keep_their_meaning(tmp_path):
    file, row = tmp_path / "photos.jsonl", {"image": "a.jpg", "digest": "1", "split": "val", "texts": ["A."]}
    file.write_text(json.dumps(row))
    item = Item("a.jpg", (Photo("a.jpg", "1"),), {}, (Text("A."),), "val", "1")
    assert load_items(file) == [item]
    save_items(file, [item])
    assert row.items() <= json.loads(file.read_text()).items()
