"""Wrong brands that no capital or list gives away."""

from dataclasses import replace

import pytest
from shop import ITEMS, NEW, TABLE

from paracap.core.items import Text
from paracap.text.fact_learning import learn_facts
from paracap.text.fact_repair import repair
from paracap.text.facts import Facts

SCARF = {"title": "Tarnwick Night Owl Scarfs", "brand": "Tarnwick 54", "origin": "Peru", "care": "Dry scarf from afar"}


def saying(sentence_for):
    return learn_facts(replace(it, texts=(Text(f"{it.references[0]} {sentence_for(it)}"),)) for it in ITEMS)


def test_the_texts_show_which_words_come_before_a_brand():
    assert TABLE.introducers == {"from": {"shirt"}}
    table = saying(lambda it: f"Ein Hemd von {it.fields['brand'].lower()}." if int(it.id) < 9 else "Cut from cloth.")
    assert table.introducers == {"from": {"shirt"}, "von": {"hemd"}}


def test_one_brand_s_stock_sentence_makes_no_rule():
    assert saying(lambda it: "That makes Halden." if it.fields["brand"] == "Halden" else "").introducers.keys() == {
        "from"
    }


@pytest.mark.parametrize(
    ("text", "repaired"),
    [
        ("A shirt from quorra gleams.", "A shirt from Tarnwick 54 gleams."),
        ("It is soft. A shirt from Quorra Lane.", "It is soft. A shirt from Tarnwick 54."),
        ("Two shirts from quorra.", "Two shirts from Tarnwick 54."),
        ("A scarf from quorra.", "A scarf from Tarnwick 54."),
        ("A shirt from night owl is soft.", "A shirt from Tarnwick 54 is soft."),
        ("A shirt from tarn 54.", "A shirt from Tarnwick 54."),
        ("A wrap from tarnwic.", "A wrap from Tarnwick 54."),
        ("The tarnwickly 54 wrap.", "The Tarnwick 54 wrap."),
        ("The tarnwick 55 wrap.", "The Tarnwick 54 wrap."),
    ],
)
def test_an_invented_or_misspelt_brand_becomes_the_item_s_own(text, repaired):
    facts = Facts(TABLE, SCARF)
    assert [(it.field, it.verdict) for it in facts.faults(text)] == [("brand", "contradicted")]
    assert repair(facts, text) == repaired


@pytest.mark.parametrize(
    ("text", "brand"),
    [
        ("It is made from recycled yarn, and protects from rain.", "Tarnwick"),
        ("A shirt from the mountains, or a shirt from linen.", "Tarnwick"),
        ("A scarf from Peru. See the scarf from afar.", "Tarnwick"),
        ("It keeps the scar from: quorra.", "Tarnwick"),
        ("A shirt from tarnwick.", "Tarnwick Ltd."),
        ("A shirt from pell & marr.", "Pell and Marr"),
        ("A shirt from orla's.", "Orlas"),
        ("It is covered in scribbles.", "Scribble"),
        ("It is for the porch.", "Perch"),
        ("It has long sleeves.", "Sleevez"),
        ("A shirt from tarnwick.", ""),
    ],
)
def test_sound_text_is_left_alone(text, brand):
    assert repair(Facts(TABLE, SCARF | {"brand": brand}), text) == text


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("The cut keeps the shirt from creasing.", {}),
        ("It is for protecting a shirt from moths.", {}),
        ("A shirt from the Kvarnholm line.", {"title": "The Kvarnholm Shirt"}),
        ("It is made of linen from Normandy.", {"origin": "Normandy, France"}),
        ("A white shirt from organic linen.", {"title": "Kvarnholm Organic Linen Shirt"}),
    ],
)
def test_a_harm_a_range_a_place_or_a_material_is_no_brand(text, fields):
    assert repair(Facts(TABLE, NEW | fields), text) == text


def test_an_item_with_no_brand_is_given_none():
    facts = Facts(TABLE, {"title": NEW["title"]})
    assert repair(facts, "This shirt from quorra is soft.") == "This shirt is soft."
    assert repair(facts, "It is soft. A shirt from quorra.") == "It is soft."


def test_what_the_shop_says_of_every_item_is_no_brand():
    table = saying(lambda it: "Sewn in Porto.")
    assert Facts(table, NEW).faults("A shirt from Porto.") == []
