"""`fill` writes what reviewers decided, and with --approved nothing else."""

import csv
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from colour_service import png
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.cli.caption_files import write_table
from paracap.core.items import SIMILAR_TEXT
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts, fetching
from paracap.data.catalogue import Catalogue
from paracap.data.reviews import Decision, ReviewLog

EDIT = "=A fine tin.\nIt holds <b> & more."
MAGENTO = """sku,description_html,base_image,configurable_variations
A-S,{0},images/0-0.png,
A,{0},images/0-0.png,sku=A-S
"""


@pytest.fixture
def fill(shop, colour_bundle):
    def fill(sheet, *words, out="out.csv", noun="cup", status=0):
        """Each item's text in the output. With no noun, there is no model."""
        model = ["--model", str(colour_bundle(noun))] if noun else []
        with chdir(shop.workspace.root):
            done = CliRunner().invoke(app, ["fill", str(sheet), "--out", out, *model, *words], catch_exceptions=False)
        assert done.exit_code == status, done.stderr
        fill.said = done.stderr
        with (shop.workspace.root / out).open(newline="") as file:
            fill.rows = list(csv.reader(file))
        column = next(at for at, name in enumerate(fill.rows[0]) if name.startswith("description"))
        return {row[0]: row[column] for row in fill.rows[1:]}

    return fill


def decide(shop, name, action, text="", draft="", model="shop/1"):
    item, log = next(it for it in shop.items(shop.sheet)[0].items if it.name == name), ReviewLog(shop.workspace)
    photos, text = (log.keep_photo(Path(item.photos[0].image)),), draft if action == "approve" else text
    said = {"action": action, "model": model, "draft": draft, "text": text, "fields": item.fields}
    decision = Decision(reviewer="first reviewer", item=name, photos=photos, **said)
    log.refresh()
    log.append(decision.model_copy(update={"follows": log.last_id(decision.key)}))
    return decision


@pytest.fixture
def filled(shop, fill):
    """A filled sheet, of which one draft is approved, one edited, one rejected and one not reviewed."""
    shop.stock(("mug", "red", "Our mug."), ("cap", "blue"), ("tin", "red"), ("pot", "green"), ("jar", "blue"))
    fill(shop.sheet, out="filled.csv")
    decide(shop, "cap", "approve", draft="A blue cup.")
    decide(shop, "tin", "edit", EDIT, "A red cup.")
    decide(shop, "pot", "reject", draft="A green cup.")
    return shop.workspace.root / "filled.csv"


REVIEWED = {"mug": "Our mug.", "cap": "A blue cup.", "tin": f"'{EDIT}"}


def test_reviewed_texts_go_in_and_a_rejected_draft_is_not_written_again(shop, fill, filled):
    for sheet in (shop.sheet, filled):
        assert fill(sheet) == REVIEWED | {"pot": "", "jar": "A blue cup."}
    assert fill(filled, noun="hat") == REVIEWED | {"pot": "A green hat.", "jar": "A blue cup."}


def test_only_what_was_approved_is_left_and_no_model_is_needed(shop, fill, filled):
    for sheet in (shop.sheet, filled):
        assert fill(sheet, "--approved", noun=None) == REVIEWED | {"pot": "", "jar": ""}
    assert "Reviewed texts: 2. Unapproved drafts cleared: 2. Items left blank: 2." in fill.said

    fill(filled, "--all", out="all.csv", noun="hat")
    assert [row[-1] for row in fill.rows] == [drafts.COLUMN, "A red hat.", "", "", "", ""]
    assert fill("all.csv", "--approved", noun=None) == REVIEWED | {"pot": "", "jar": ""}
    assert [row[-1] for row in fill.rows[1:]] == [""] * 5


def test_the_file_comes_back_with_its_reviewed_texts_known(shop, fill, filled, cups):
    fill(shop.sheet, "--approved", noun=None, out="shop.csv")
    assert fill("shop.csv", "--all", noun="hat") == REVIEWED | {"pot": "A green hat.", "jar": "A blue hat."}

    found, _ = shop.items(returned := shop.workspace.root / "shop.csv")
    assert [it.name for it in shop.service(cups, returned).search("") if it.status == "waiting"] == ["jar"]
    assert [(it.name, it.model) for it in found.items if it.draft] == [("cap", "shop/1")]

    (shop.folder / "images/1-0.png").write_bytes(png("blue", (40, 40)))  # As a shop re-encodes it.
    assert fill("shop.csv", "--approved", noun=None)["cap"] == "A blue cup."
    assert fill(shop.sheet, "--approved", noun=None, status=2)["cap"] == ""


def test_a_later_decision_replaces_an_earlier_one_in_the_sheet(shop, fill, filled):
    fill(shop.sheet, "--approved", noun=None, out="shop.csv")
    decide(shop, "cap", "undo")
    decide(shop, "tin", "edit", "A tin.", "A red cup.")
    texts = fill("shop.csv", "--approved", noun=None)
    assert (texts["cap"], texts["tin"]) == ("", "A tin.")


def test_an_erased_text_does_not_come_back_from_an_unfinished_run(shop, fill, filled):
    (shop.folder / "images/4-0.png").write_bytes(b"no photo")
    assert fill(shop.sheet, status=2)["tin"] == f"'{EDIT}"
    assert (shop.workspace.root / ".out.csv.unfinished").exists()
    log = ReviewLog(shop.workspace)
    log.erase(next(it.key for it in log.decisions() if it.item == "tin"))
    assert fill(shop.sheet, status=2)["tin"] == "A red cup."


@pytest.mark.parametrize(
    ("cell", "after"),
    [
        ("Our mug.", "A mug."),
        ("<p>Our  mug.</p>", "<p>A mug.</p>"),
        ("", "A mug."),
        ("Our Mug!", None),
        ('<p>Our <a href="/mugs">mug</a>.</p>', None),
    ],
)
@pytest.mark.parametrize("words", [[], ["--approved"]])
def test_a_persons_text_gives_way_only_to_a_correction_of_that_very_text(shop, fill, cell, after, words):
    decide(shop.stock(("mug", "red", "Our mug.")), "mug", "edit", "A mug.", "Our mug.", model=None)
    assert fill(shop.stock(("mug", "red", cell)).sheet, *words) == {"mug": after or cell}
    assert ("line 2 (mug)" in fill.said) == (after is None)


def test_what_a_person_did_to_a_draft_in_the_sheet_stays(shop, fill, filled):
    text = filled.read_text().replace("A red cup.", "Our tin.").replace("A blue cup.", "A Blue cup!")
    filled.write_text(text)
    texts = fill(filled, "--approved", noun=None)
    assert [texts[name] for name in ("tin", "cap", "jar")] == ["Our tin.", "A Blue cup!", ""]


def test_a_draft_that_only_its_checksum_marks_is_cleared_too(shop):
    write_table(shop.stock(("a", "red")).folder / "t.csv", {"images/0-0.png": "A red hat."}, "shop/2")
    with chdir(shop.workspace.root):
        CliRunner().invoke(app, ["fill", "../shop/t.csv", "--out", "out.csv", "--approved"])
    assert (shop.workspace.root / "out.csv").read_text() == (shop.folder / "t.csv").read_text().replace(
        "A red hat.", ""
    )


def test_each_variant_gets_the_text_as_html_with_its_lines(shop, fill):
    shop.stock(("A", "red")).sheet.write_text(MAGENTO.format(""))
    shop.workspace.params_file.write_text(shop.workspace.params_file.read_text().replace("[title]", "[]"))
    decide(shop, "A", "edit", "Tea & more.\r\nIt is <b>.", "A red cup.")
    html = "<p>Tea &amp; more.</p><p>It is &lt;b&gt;.</p>"
    assert fill(shop.sheet, "--approved", noun=None) == {"A-S": html, "A": html}


def test_only_reviewed_photos_are_fetched_and_one_that_cannot_be_is_listed(shop, fill, filled, monkeypatch):
    asked = []

    def download(targets, *_):
        asked.extend(targets.values())
        for file, url in targets.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(shop.folder / "images" / url.rpartition("=")[2], file)
        return {file: "it timed out" for file, url in targets.items() if "2-0" in url}

    monkeypatch.setattr(fetching, "download_photos", download)
    shop.sheet.write_text(shop.sheet.read_text().replace("images/", "https://shop.example/photo?name="))
    texts = fill(shop.sheet, "--approved", noun=None, status=2)
    assert (texts["cap"], texts["tin"], len(asked)) == ("A blue cup.", "", 3)
    assert "line 4 (tin)" in fill.said


def test_a_reviewed_text_is_an_example_for_similar_items(shop):
    shop.stock(("a", "red", "", "Tea tin"), ("b", "red", "", "Big tea tin"), ("c", "red", "Our hat.", "Sun hat"))
    decide(shop, "a", "edit", "A tin for tea.", "A red cup.")
    settings = DataSettings(path=str(shop.sheet), fields=["title", SIMILAR_TEXT])
    (blank,) = Catalogue(shop.sheet, settings, workspace=shop.workspace).blanks
    assert (blank.origin.endswith("(b)"), blank.fields[SIMILAR_TEXT]) == (True, "A tin for tea.")


def test_approved_needs_a_workspace(shop):
    with chdir(shop.stock(("a", "red")).folder):
        done = CliRunner().invoke(app, ["fill", "products.csv", "--out", "out.csv", "--approved"])
    assert "workspace" in str(done.exception)
    assert not (shop.folder / "out.csv").exists()


def test_a_reviewed_description_is_no_alt_text(shop, fill):
    decide(shop.stock(("mug", "red")), "mug", "edit", "A mug for tea.", "A red cup.")
    shop.sheet.write_text("sku,image,description,alt\nmug,images/0-0.png,,\n")
    fill(shop.sheet, "--set", "data.text_column=alt")
    assert fill.rows[1][2:] == ["", "A red cup."]


def test_with_no_id_a_text_reaches_only_the_row_whose_fields_were_seen(shop, fill):
    shop.stock(("ball", "red")).sheet.write_text(small := "EAN,title,image,description\n1,55 cm,0-0.png,\n")
    decide(shop, "0-0.png", "edit", "A 55 cm ball.", "A red cup.")
    shop.sheet.write_text(f"{small}2,75 cm,0-0.png,\n")
    assert fill(shop.sheet, "--approved", noun=None) == {"1": "A 55 cm ball.", "2": ""}
    assert fill(shop.sheet) == {"1": "A 55 cm ball.", "2": "A red cup."}


def test_a_review_of_another_photo_is_listed_until_the_item_is_reviewed_or_rewritten(shop, fill, filled):
    (shop.folder / "images/2-0.png").write_bytes(png("green"))
    for sheet in (shop.sheet, filled):
        assert fill(sheet, "--approved", noun=None, status=2)["tin"] == ""
        assert ("line 4 (tin)" in fill.said, "match no row: 1." in fill.said) == (True, True)
    assert fill(shop.sheet)["tin"] == "A green cup."
    filled.write_text(filled.read_text().replace("A red cup.", "Our tin."))
    assert fill(filled, "--approved", noun=None)["tin"] == "Our tin."

    decide(shop, "tin", "approve", draft="A green cup.")
    assert fill(shop.sheet, "--approved", noun=None)["tin"] == "A green cup."
    assert "match no row" not in fill.said
