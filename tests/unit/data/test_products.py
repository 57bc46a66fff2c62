"""Which rows make an item, in the layouts that shops export."""

import csv
import io

import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.core.items import Item, Photo, Text
from paracap.core.settings.schema import DataSettings
from paracap.data.checks import check, find_duplicates
from paracap.data.readers import read_source
from paracap.data.readers.columns import Rules, choose_columns
from paracap.data.readers.products import read_products
from paracap.data.readers.table import Table
from paracap.data.seen import SeenData
from paracap.data.split import split_items

PHOTOS = ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]
SHOPIFY = """Handle,Title,Body (HTML),Vendor,Option1 Name,Option1 Value,Variant SKU,Image Src,Variant Image
hat,Hat,{},Ash,Colour,Red,H1,https://shop.invalid/a.jpg?v=1,
hat,,,,,Blue,H2,https://shop.invalid/b.jpg?v=1,https://shop.invalid/c.jpg?v=1
hat,,,,,,,,
bag,Bag,A bag.,Elm,Title,Default Title,B1,https://shop.invalid/d.jpg?v=1,
"""
MAGENTO = """sku,name,description,base_image,small_image,additional_attributes,configurable_variations,additional_images
H-Blue,Hat-Blue,{0},/c.jpg,/c.jpg,"has_options=0,color=Blue",,
H-Red,Hat-Red,{0},/a.jpg,no_selection,"has_options=0,color=Red",,/b.jpg
B,Bag,A bag.,/d.jpg,/d.jpg,"size=1,5 l,material=""Jute""|""Oak, oiled\"\"\",,
H,Hat,{0},/a.jpg,/a.jpg,material=Wool|Silk,"sku=H-Blue,color=Blue|sku=H-Red,color=Red",/b.jpg
"""
WOO = """ID,Type,SKU,Name,Description,Images,Parent,Attribute 1 name,Attribute 1 value(s)
40,variable,,Hat,{},"a.jpg, b.jpg",,Colour,"Red, Blue"
41,variation,H1,Hat - Red,,,id:40,Colour,Red
42,variation,,Hat - Blue,,c.jpg,id:40,Colour,Blue
43,simple,B,Bag,A bag.,d.jpg,,,
"""


def items_of(folder, content, photos=PHOTOS):
    checked = check(read_source(folder.add({"t.csv": content}, photos).path, choose_fields=True))
    items, clashes, _ = split_items(checked, DataSettings(path="."))
    assert (checked.rejected, clashes) == ([], {})
    return items


def photos_and_texts(items):
    return [([photo.image for photo in item.photos], *item.references) for item in items]


def products_in(content):
    header, *cells = csv.reader(io.StringIO(content))
    rows, rules = list(enumerate(cells, 2)), Rules(DataSettings(path="."))
    table = Table("t.csv", "line", header, rows)
    return read_products(table, choose_columns(table, rules, set), rules)


@pytest.mark.parametrize(
    ("layout", "hat", "bag"),
    [
        (SHOPIFY, {"Title": "Hat", "Vendor": "Ash", "Colour": "Red, Blue"}, {"Title": "Bag", "Vendor": "Elm"}),
        (
            MAGENTO,
            {"name": "Hat", "color": "Blue, Red", "material": "Wool, Silk"},
            {"name": "Bag", "size": "1,5 l", "material": "Jute, Oak, oiled"},
        ),
        (WOO, {"Name": "Hat", "Colour": "Red, Blue"}, {"Name": "Bag"}),
    ],
    ids=["Shopify", "Magento", "WooCommerce"],
)
def test_a_product_is_one_item_with_its_variants_photos_and_attributes(folder, layout, hat, bag):
    items = items_of(folder, layout.format("<p>A hat.</p>"))
    assert photos_and_texts(items) == [(PHOTOS[:3], "A hat."), (["d.jpg"], "A bag.")]
    assert [item.fields for item in items] == [hat, bag]


@pytest.mark.parametrize(
    ("layout", "rows", "blank"),
    [(SHOPIFY, [2, 3, 4], [2]), (MAGENTO, [2, 3, 5], [2, 3, 5]), (WOO, [2, 3, 4], [2])],
    ids=["Shopify", "Magento", "WooCommerce"],
)
def test_a_product_says_which_cells_wait_for_a_text(layout, rows, blank):
    hat, bag = products_in(layout.format(""))
    assert (hat.rows, hat.blank_rows, hat.texts, len(hat.photos)) == (rows, blank, [], 3)
    assert (bag.blank_rows, bag.texts) == ([], ["A bag."])


def test_an_export_of_urls_gets_one_message_and_no_fault_for_each_row(folder):
    said = CliRunner().invoke(app, ["check", str(folder.add({"t.csv": SHOPIFY.format("A hat.")}).path)])
    assert (said.stdout, type(said.exception)) == ("", ParacapError)
    assert "--set data.download=true (which trusts shop.invalid" in said.exception.hint


def test_the_further_rows_of_a_product_whose_text_is_unreadable_wait_for_none():
    assert [product.id for product in products_in(SHOPIFY.format("#REF!"))] == ["bag"]


def test_a_variant_with_a_text_of_its_own_is_an_item_in_its_parents_group(folder):
    items = items_of(folder, WOO.format("A hat.").replace("Blue,,c.jpg", "Blue,A blue one.,c.jpg"))
    assert photos_and_texts(items[:2]) == [(PHOTOS[:2], "A hat."), (["c.jpg"], "A blue one.")]
    assert (items[1].fields, items[1].group) == ({"Name": "Hat - Blue", "Colour": "Blue"}, items[0].group)


@pytest.mark.parametrize(
    "content",
    [
        "images,description\nb.jpg|a.jpg,A hat.\n",
        "Image 1,Image 2,Image 3,description\nb.jpg,a.jpg,,A hat.\n",
        "photo_back,image,thumbnail_image,description\na.jpg,b.jpg,c.jpg,A hat.\n",
        "image_link,additional_image_link,description\nhttps://s.invalid/b.jpg,https://s.invalid/a.jpg,A hat.\n",
        "sku,images,description\nH-S,b.jpg|a.jpg,A hat.\nH-M,b.jpg|a.jpg,A hat.\n",
        "images,extra_image,description\nb.jpg|a.jpg,https://s.invalid/not-downloaded.jpg,A hat.\n",
    ],
)
def test_several_photos_of_one_text_are_one_item_with_the_main_one_first(folder, content):
    assert photos_and_texts(items_of(folder, content)) == [(["b.jpg", "a.jpg"], "A hat.")]


def test_products_with_one_photo_keep_only_the_fields_that_fit_each_text(folder):
    rows = "A,a.jpg,Ball 55,Ash,It is 55 cm.\nB,a.jpg,Ball 75,Ash,It is 75 cm.\n"
    rows += 'C,b.jpg,Hat S,Elm,A hat.\nD,b.jpg,Hat M,Elm,"A\nhat."\n'
    items = items_of(folder, f"sku,image,title,brand,description\n{rows}")
    assert photos_and_texts(items) == [(["a.jpg"], "It is 55 cm.", "It is 75 cm."), (["b.jpg"], "A hat.")]
    assert [item.fields for item in items] == [{"brand": "Ash"}, {"title": "Hat S", "brand": "Elm"}]


def test_a_repeated_text_is_listed_once_for_all_its_photos(folder):
    folder.add({"t.csv": "sku,images,text\nA,a.jpg|b.jpg,A hat.\nB,a.jpg|b.jpg,A hat.\n"}, PHOTOS)
    assert [issue.origin for issue in find_duplicates(check(folder.read()))] == ["t.csv, line 3"]


def test_the_views_of_an_id_are_one_item(folder):
    items = items_of(folder, "id,description\n1,A hat.\n", ["1.jpg", "1_back.jpg"])
    assert photos_and_texts(items) == [(["1.jpg", "1_back.jpg"], "A hat.")]


def test_captions_and_alt_texts_stay_with_their_own_photos(folder):
    captions = items_of(folder, "id,image,caption\n7,a.jpg,A dog.\n30,b.jpg,A dog.\n52,a.jpg,A dog.\n")
    assert photos_and_texts(captions) == [(["a.jpg"], "A dog.", "A dog."), (["b.jpg"], "A dog.")]
    alt_texts = items_of(folder, "handle,image,alt\nhat,a.jpg,Front\nhat,b.jpg,Back\n")
    assert photos_and_texts(alt_texts) == [(["a.jpg"], "Front"), (["b.jpg"], "Back")]


def test_an_item_is_never_in_two_splits(folder):
    rows = "sku,images,text,split\nA,a.jpg,One.,train\nB,b.jpg,Two.,test\nC,a.jpg|c.jpg|b.jpg,Three.,\n"
    items, clashes, _ = split_items(check(folder.add({"t.csv": rows}, PHOTOS).read()), DataSettings(path="."))
    assert [([it.image for it in item.photos], item.split) for item in items] == [
        (["a.jpg", "c.jpg"], "train"),
        (["b.jpg"], "test"),
    ]
    assert [it.problem for it in clashes.values()] == [
        "b.jpg would be in test, but t.csv, line 4 has that item in train"
    ]


@pytest.mark.parametrize(
    ("header", "cells", "text"),
    [
        ("description_html,description", "<p>Oak &amp;<br>ash.</p>,Oak & ash.", "Oak & ash."),
        ("Description,Body (HTML)", "Oak.,<p>Oak.</p>", "Oak."),
        ("Short description,Description", "Oak.,", "Oak."),
        ("description,alt_text", ",Oak.", "Oak."),
        ("Description,caption", ",Oak.", "Oak."),
        ("comment,description", "Ask Ann.,", ""),
    ],
)
def test_the_text_needs_no_setting_beside_its_twin_or_an_empty_column(folder, header, cells, text):
    assert folder.add({"t.csv": f"image,{header}\na.jpg,{cells}\n"}, PHOTOS).records() == [("a.jpg", text)]


def test_two_different_texts_are_not_twins(folder):
    with pytest.raises(ParacapError, match="the text could be"):
        folder.add({"t.csv": "image,description,description_html\na.jpg,Oak.,<p>Ash.</p>\n"}, PHOTOS).read()


@pytest.mark.parametrize("back", [Photo("b.jpg", "b"), Photo("new.jpg", "re-encoded", "ab" * 80)], ids=["same", "copy"])
def test_any_photo_of_an_item_that_was_trained_on_rules_it_out(back):
    """A champion from before items had several photos knows each as an item of its own."""
    alone = Item.of_photo("b.jpg", "b", "train", ["Old words."], "ab" * 80)
    product = Item("a.jpg", (Photo("a.jpg", "a", "c5" * 80), back), {}, (Text("New words."),), "test", "hat")
    other = Item.of_photo("d.jpg", "d", "test", ["A bag."], "17" * 80)
    assert SeenData.of([alone]).unseen([product, other]) == SeenData.of([product]).unseen([alone, other]) == [other]
