from dataclasses import replace
from itertools import pairwise

import pytest
from shop import CARE, ITEMS, NEW, TABLE, product

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.items import Text
from paracap.text.fact_learning import learn_facts
from paracap.text.fact_repair import repair
from paracap.text.fact_support import is_about_care, question
from paracap.text.facts import Facts, FactTable


def faults(text, **fields):
    known = {name: value for name, value in (NEW | fields).items() if value}
    return {text[it.start : it.end]: it.verdict for it in Facts(TABLE, known).faults(text)}


def test_the_texts_decide_how_a_field_binds_unless_its_heading_does():
    assert TABLE.bonds == {"brand": "brand", "colour": "first", "material": "only"}
    shaded = [replace(item, fields=item.fields | {"shade": item.fields["colour"]}) for item in ITEMS]
    assert learn_facts(shaded).bonds == TABLE.bonds | {"shade": "first"}
    careless = [replace(item, texts=other.texts) for item, other in pairwise(shaded)]
    assert learn_facts(careless).bonds == TABLE.bonds


@pytest.mark.parametrize(
    ("heading", "other"), [("brandName", "Brand Size"), ("Brands", "vendor_style"), ("Vendor (shop)", "Branding")]
)
def test_a_heading_that_only_begins_with_brand_holds_none(heading, other):
    table = learn_facts([replace(item, fields={other: "XL", heading: item.fields["brand"]}) for item in ITEMS])
    assert repair(Facts(table, {other: "XL", heading: "Brisa"}), "A shirt from Halden.") == "A shirt from Brisa."


@pytest.mark.parametrize("heading", ["Country of manufacturer", "Fabric Care", "material_and_care"])
def test_a_heading_about_a_brand_or_material_is_neither(heading):
    assert heading not in learn_facts([replace(item, fields={heading: "Elsewhere"}) for item in ITEMS]).bonds


def test_only_training_items_with_fields_teach():
    assert learn_facts([replace(item, fields={}) for item in ITEMS]) is None
    held_out = replace(product(40, "val"), fields={"brand": "Unseen"})
    assert learn_facts([*ITEMS, held_out]) == TABLE


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("The Kvarnholm is a white linen shirt from brisa del mar, with a blue logo.", {}),
        ("Brisa del Mar's shirt is 42.50cm wide, or 42,5 centimetres.", {}),
        (f"It has 3/4 sleeves, and is made of linen. {CARE}", {}),
        ("It is soft next to the skin, with copper studs and a solid hem. Next comes the collar.", {}),
        ("Woven with AirMesh since 1947.", {"brand": "Halden"}),
        ("A Halden design.", {"title": "Halden x Brisa Shirt"}),
        ("It is made of oak.", {"material": "Solid Oak"}),
        ("It is made of wool.", {"material": ""}),
        ("It is 30 cm wide and weighs 1,250 g.", {"width": "30 x 40 cm", "weight (g)": "1250"}),
        ("A Nike® shirt of wool.", {"brand": "Nike&reg;", "material": "80% Linen, 20% Wool"}),
        ("Painted in 1887.", {"date": "1887-03-12"}),
    ],
)
def test_true_copy_raises_no_alarm(text, fields):
    assert faults(text, **fields) == {}


@pytest.mark.parametrize(
    ("text", "fields", "claim", "verdict"),
    [
        ("A shirt from halden.", {}, "halden", "contradicted"),
        ("Ostrava makes it.", {}, "Ostrava", "unfounded"),
        ("A shirt from Copper Finch.", {}, "Copper Finch", "contradicted"),
        ("A shirt from Next.", {}, "Next", "contradicted"),
        ("A shirt from Halden.", {"brand": ""}, "Halden", "unfounded"),
        ("A linen shirt of oak.", {}, "oak", "contradicted"),
        ("A blue shirt with a white logo.", {}, "blue", "contradicted"),
        ("It is 45 cm wide.", {}, "45 cm", "contradicted"),
        ("It is 42.5 mm wide.", {}, "42.5 mm", "contradicted"),
        ("Its chest is 50 cm.", {"width": ""}, "50 cm", "unfounded"),
        ("It comes in 30 colours.", {}, "30", "unfounded"),
        ("Made of 100% linen.", {"material": "80% Linen, 20% Wool"}, "100%", "contradicted"),
        ("Painted in 1888.", {"date": "1887-03-12"}, "1888", "contradicted"),
        ("Woven since 1947.", {}, "1947", "unfounded"),
        ("Woven with AirMesh.", {}, "AirMesh", "unfounded"),
        ("This is the Zala shirt.", {}, "Zala", "unfounded"),
        ("Zala is a shirt.", {}, "Zala", "unfounded"),
        ("It is made of silk.", {}, "silk", "contradicted"),
        ("It is made of oak.", {"material": "", "title": "Linen Napkin"}, "oak", "contradicted"),
        ("This is the Kvarnholme shirt.", {}, "Kvarnholme", "unfounded"),
    ],
)
def test_what_the_fields_contradict_or_do_not_give_is_a_fault(text, fields, claim, verdict):
    assert faults(text, **fields) == {claim: verdict}


def test_a_title_gives_the_main_material_where_no_column_does():
    table = learn_facts(replace(item, fields={"Title": item.fields["title"]}) for item in ITEMS)
    napkin, bare = Facts(table, {"Title": "Linen Napkin"}), Facts(table, {"Title": "Napkin"})
    assert [it.wording[1] for it in napkin.faults("A napkin of solid oak.")] == ["oak"]
    assert napkin.faults("A linen napkin in an oak ring.") == bare.faults("A napkin of cotton.") == []


def saying(sentence_for):
    return learn_facts(replace(it, texts=(Text(f"{it.references[0]} {sentence_for(int(it.id))}"),)) for it in ITEMS)


@pytest.mark.parametrize(("exceptions", "is_usual"), [(2, True), (10, False)])
def test_a_number_is_a_habit_only_if_it_is_nearly_always_right(exceptions, is_usual):
    table = saying(lambda number: f"Waterproof to {100 if number < exceptions else 50} m.")
    assert (not Facts(table, NEW).faults("Waterproof to 50 m.")) == is_usual


def test_a_percentage_is_never_a_habit():
    table = saying(lambda number: "It is 100% recycled.")
    assert [it.verdict for it in Facts(table, NEW).faults("It is 100% recycled.")] == ["unfounded"]


def test_a_part_of_a_brand_stands_for_it_only_if_texts_use_it_so():
    assert "mills" not in TABLE.values
    table = saying(lambda number: "Pure Mills." if number % 4 == 3 else "")
    assert [it.verdict for it in Facts(table, NEW).faults("Pure Mills.")] == ["contradicted"]


def test_a_technology_of_some_of_a_brand_s_items_is_not_lent_to_the_rest():
    table = saying(lambda number: "Lined with DryTek." if number in (0, 4, 8, 12) else "")
    assert Facts(table, NEW | {"brand": "Halden"}).faults("Lined with DryTek.")


def test_one_text_of_many_variants_makes_no_habit():
    variants = [replace(product(number), texts=(Text("Tested to 70 degrees."),)) for number in range(40, 50)]
    assert Facts(learn_facts(ITEMS + variants), NEW).faults("Tested to 70 degrees.")


@pytest.mark.parametrize(
    ("begun", "may_grow"),
    [("It is 4", True), ("It is 42.", True), ("It is 43", False), ("A Kva", True), ("A Kvo", False)],
)
def test_an_open_text_may_end_in_the_start_of_a_fact(begun, may_grow):
    assert Facts(TABLE, NEW).faults(begun)
    assert Facts(TABLE, NEW).last_claim(begun, is_open=True).is_allowed == may_grow


LIST = "Soft logo Soft sleeves " * 10


@pytest.mark.parametrize(
    ("text", "repaired"),
    [
        ("A Halden shirt, by copper finch.", "A Brisa del Mar shirt, by Brisa del Mar."),
        ("It is soft. It is 80% linen.", "It is soft. It is linen."),
        ("It is soft. 80% linen.", "It is soft. Linen."),
        ("It is soft. It shrinks by 3%. It is light.", "It is soft. It is light."),
        ("It has a leather tab. It is soft. Its chest is 61 cm.", "It is soft."),
        ("The white Zala is new. It has a blue logo. It is soft.", "It is soft."),
        ("It is soft. Wear the Zala wool shirt.", "It is soft. Wear the shirt."),
        ("Made with Dri-Fit yarn.", "Made with yarn."),
        ("7, and soft.", "And soft."),
        ("A red shirt.", "A shirt."),
        (f"It is soft. {LIST}with 7 buttons", f"It is soft. {LIST}with buttons"),
        ("很软。宽61 cm。很轻。", "很软。很轻。"),
        (CARE, CARE),
    ],
)
def test_a_text_is_repaired_with_the_least_loss_that_leaves_it_true(text, repaired):
    assert repair(Facts(TABLE, NEW), text) == repaired


def test_the_table_is_stored_whole_and_a_newer_one_is_refused(tmp_path):
    TABLE.save(file := tmp_path / "facts.json")
    assert FactTable.load(file) == TABLE
    write_json(file, read_json(file) | {"format": 2})
    with pytest.raises(ParacapError, match="newer"):
        FactTable.load(file)


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        ("Made of linen by Brisa del Mar.", 1.0),
        ("It is made of linen.", 1.0),
        ("It is 42.5 cm wide.", 1.0),
        ("A shirt made of wool.", 0.0),
        ("The white linen Kvarnholm shirt has a hood.", "The white shirt has a hood."),
        ("It has a blue logo.", "It has a blue logo."),
        ("It is long.", "It is long."),
    ],
)
def test_a_checker_is_asked_what_the_fields_leave_open(sentence, expected):
    assert question(Facts(TABLE, NEW), sentence) == expected


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [
        (CARE, True),
        ("• Machine wash/line dry.", True),
        ("Wipe with a clean, dry cloth.", True),
        ("Wash at 30 degrees to keep its red hood and pockets bright.", False),
        ("Do not iron on print/embroidery", True),
        ("An iron gate.", False),
        ("A soft, dark cloth.", False),
    ],
)
def test_care_is_told_from_what_a_photo_could_show(sentence, expected):
    assert is_about_care(sentence) == expected
