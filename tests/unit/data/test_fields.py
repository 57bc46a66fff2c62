"""An item's fields, and who wrote each text, from the readers to the stored split."""

import csv
import io
import json

import pytest

from paracap.core.errors import ParacapError
from paracap.core.items import Item, Photo, Text
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check
from paracap.data.dataset import load_items, save_items
from paracap.data.drafts import checksum, log_draft
from paracap.data.readers import read_source
from paracap.data.split import split_items

TITLE = "The Old Harbour Pottery tall brown jug, number {0}"
CUT = "It was thrown by hand from local clay, fired twice in a wood kiln, and glazed inside and out with sea salt."
TEXT = f"{TITLE} is a jug that holds two pints. {CUT} Wash it by hand, and let it dry before you put it away."
SHOP = "handle,Title,colour,price,image,description\nhat,Sun &amp; Sea,red,{},a.jpg,A hat.\nhat,,blue,,b.jpg,\n"


@pytest.fixture
def stored(folder, tmp_path):
    def stored(files, **settings):
        checked = check(folder.add(files, ["a.jpg", "b.jpg", "c.jpg"]).read(**settings))
        save_items(tmp_path / "photos.jsonl", split_items(checked, DataSettings(path=".")).items)
        return load_items(tmp_path / "photos.jsonl")

    return stored


def test_listed_columns_reach_their_item_and_a_table_may_lack_them(stored):
    items = stored({"a.csv": SHOP.format(9), "t.json": {"c.jpg": "A bag."}}, fields=["title", "Colour"])
    assert [item.fields for item in items] == [{"title": "Sun & Sea", "Colour": "red, blue"}, {}]


def test_a_field_may_be_a_list_a_number_or_missing(stored):
    cells = {"tags": ["wool", "red"], "year": 1970.0, "brand": "N/A", "colour": "Red,NA", "cloth": "Wool|Silk"}
    (item,) = stored({"t.json": [{"image": "a.jpg", "text": "A hat.", **cells}]}, fields=list(cells))
    assert item.fields == {"tags": "wool, red", "year": "1970", "colour": "Red", "cloth": "Wool, Silk"}


@pytest.mark.parametrize("fields", [[], ["title"]])
def test_an_edit_to_any_other_column_leaves_the_split_as_it_was(stored, fields):
    assert stored({"a.csv": SHOP.format(9)}, fields=fields) == stored({"a.csv": SHOP.format(12)}, fields=fields)


@pytest.mark.parametrize(("field", "message"), [("brand", "No table has"), ("description", "Take it out")])
def test_a_field_that_is_absent_or_is_the_answer_is_refused(stored, field, message):
    with pytest.raises(ParacapError, match=message):
        stored({"a.csv": SHOP.format(9)}, fields=[field])


def catalogue(folder, **columns):
    """Each column is a template, which its row's number fills."""
    cells = {"image": "{0}.jpg", "description": TEXT} | columns
    rows = [{name: cell.format(number) for name, cell in cells.items()} for number in range(4)]
    writer = csv.DictWriter(content := io.StringIO(), list(cells))
    writer.writeheader()
    writer.writerows(rows)
    return folder.add({"t.csv": content.getvalue()}, [row["image"] for row in rows])


def test_the_columns_that_describe_an_item_are_taken_and_each_other_has_its_reason(folder):
    taken = {"Title": TITLE, "Object Name": "Jug", "artistDisplayName": "Ann {}", "Medium": "Salt-glazed stoneware"}
    taken |= {"Object Date": "190{}", "Height (cm)": "1{}", "composition": "Clay"}
    left = {
        "They hold the answer": {"description_html": f"<p>{TEXT}</p>", "SEO Description": "Buy it", "material": CUT},
        "They are bookkeeping": {"sku": "J{}", "SEO Title": "Jug", "Type": "simple", "date": "2024-01-0{} 10:00"},
        "They hold flags, or numbers with no unit": {"width": "64{}", "eco_collection": "Yes"},
        "They hold files or links": {"pattern": "https://shop.invalid/{}"},
        "They are empty": {"colour": ""},
        "Their names are not known to describe an item": {"shelf": "B{}"},
    }
    catalogue(folder, **taken, **{name: cell for columns in left.values() for name, cell in columns.items()})
    source = read_source(folder.path, choose_fields=True)
    assert source.fields == list(source.records[0].fields) == list(taken)
    assert source.other_columns == {name: reason for reason, columns in left.items() for name in columns}


@pytest.mark.parametrize(
    "cell",
    [f"<p>{TEXT}</p>", CUT, TEXT[:90], "A jug that holds two pints, thrown by hand and glazed inside and out."],
    ids=["HTML", "a cut", "its start", "a summary"],
)
def test_naming_a_column_that_holds_the_answer_is_an_error_under_any_heading(folder, cell):
    with pytest.raises(ParacapError, match=r"In t\.csv, 'notes' holds the answer"):
        catalogue(folder, notes=cell).read(fields=["notes"])


def test_features_that_the_text_lists_are_a_part_of_it(folder):
    source = read_source(catalogue(folder, title=TITLE, features=CUT[:55]).path, choose_fields=True)
    assert (source.fields, source.other_columns) == (["title"], {"features": "They hold the answer"})


@pytest.mark.parametrize("named", [{}, {"fields": ["brand"]}])
def test_the_column_of_groups_may_be_a_field_so_that_brands_can_be_held_out(folder, named):
    settings = DataSettings(path=".", group="brand", **named)
    record = read_source(catalogue(folder, brand="Ash {}").path, None, settings, choose_fields=True).records[0]
    assert (record.group, record.fields) == ("Ash 0", {"brand": "Ash 0"})


def test_fields_that_were_set_are_not_chosen_again(folder):
    catalogue(folder, title="Jug {}", shelf="B{}")
    none, own = (DataSettings(path=".", fields=fields) for fields in ([], ["shelf"]))
    assert read_source(folder.path, None, none, choose_fields=True).fields == folder.read().fields == []
    source = read_source(folder.path, None, own, choose_fields=True)
    assert (source.fields, source.other_columns) == (["shelf"], {"title": "They are not in data.fields"})


def test_a_set_of_several_captions_a_photo_is_given_no_fields(folder):
    folder.add({"t.csv": "image,caption,style\na.jpg,A dog.,plain\na.jpg,What a dog!,funny\n"}, ["a.jpg"])
    assert read_source(folder.path, choose_fields=True).fields == []


def test_two_tables_spell_a_field_one_way(folder):
    files = {"hats.csv": "image,text,Brand\na.jpg,A hat.,Ash\n", "mugs.csv": "image,text,brand\nb.jpg,A mug.,Elm\n"}
    source = read_source(folder.add(files, ["a.jpg", "b.jpg"]).path, choose_fields=True)
    assert (source.fields, [it.fields for it in source.records]) == (["Brand"], [{"Brand": "Ash"}, {"Brand": "Elm"}])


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
