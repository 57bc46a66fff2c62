"""The nearest described item's text, which a model reads as a pattern and never as a fact."""

from paracap.core.items import SIMILAR_TEXT, Item, Photo, Text
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.catalogue import Catalogue
from paracap.data.similar import with_similar_texts
from paracap.text.fact_learning import learn_facts
from paracap.text.facts import Facts


def item(title, text, split="train", group=None, **fields):
    return Item(title, (Photo(title, title),), {"title": title, **fields}, (Text(text),), split, group or title)


def given(*items):
    return [it.fields.get(SIMILAR_TEXT) for it in with_similar_texts(items)]


def test_an_item_gets_a_training_text_of_another_group_and_never_a_held_out_one():
    hats = item("Felt hat S", "Small.", group="felt"), item("Felt hat L", "Large.", group="felt")
    others = item("Straw hat", "Straw."), item("Oak table", "Oak."), item("Pine table", "Held out.", "test")
    assert given(*hats, *others) == ["Straw.", "Straw.", "Small.", None, "Oak."]


def test_a_shared_colour_does_not_make_items_alike():
    described = item("Navy blue mug", "A mug.", colour="Navy blue"), item("Red cap", "A cap.", colour="Red")
    assert given(*described, item("Navy blue cap", "", "val", colour="Navy blue"))[-1] == "A cap."


def test_its_numbers_and_brand_are_no_facts_of_the_item():
    brands = ["Acme", "Zenith"] * 6
    items = with_similar_texts(
        [
            item(f"Hat {at} {at // 2}x", f"A hat by {brand}, {at + 50} cm.", brand=brand)
            for at, brand in enumerate(brands)
        ]
    )
    facts = Facts(learn_facts(items), {"brand": "Acme", SIMILAR_TEXT: "A hat by Zenith, 57 cm."})
    assert [claim.verdict for claim in facts.claims("A hat by Zenith, 57 cm.")] == ["contradicted", "unfounded"]


def test_fill_takes_it_from_the_sheets_other_items_and_never_from_a_draft(folder, monkeypatch):
    table = "sku,title,image,description\nA,Straw hat,a.jpg,<p>Straw.</p>\nB,Oak table,b.jpg,Oak.\nC,Felt hat,c.jpg,\n"
    monkeypatch.chdir(folder.add({"t.csv": table}, [f"{name}.jpg" for name in "abcd"]).path)

    def read(name, everything=False):
        catalogue = Catalogue(folder.path / name, DataSettings(path=name, fields=["title", SIMILAR_TEXT]), everything)
        return catalogue, [blank.fields.get(SIMILAR_TEXT) for blank in catalogue.blanks]

    assert read("t.csv", everything=True)[1] == [None, None, "Straw."]
    catalogue, texts = read("t.csv")
    assert texts == ["Straw."]
    catalogue.put_draft(catalogue.blanks[0], "A draft.")
    catalogue.save(out := folder.path / "out.csv")
    drafts.log_sheet(out, out, catalogue.drafts, "shop/1")
    out.write_text(out.read_text() + "D,Felt hat XL,d.jpg,\n")
    assert read("out.csv")[1] == ["Straw."]
