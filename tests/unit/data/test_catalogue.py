"""A sheet's blank descriptions change, nothing else does, and the drafts are known when it comes back."""

import codecs
import csv
import io
import json
from contextlib import chdir

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import DataSettings
from paracap.data import drafts
from paracap.data.catalogue import Catalogue

PHOTOS = [f"{name}.jpg" for name in "abcd"]
QUOTED = '"New, ""big"" & <b>."'
SHOPIFY = """Handle,Title,Body (HTML),Option1 Name,Option1 Value,Image Src
mug,Mug,<p>Our mug.</p>,Size,S,a.jpg
mug,,,,L,
cap,Cap,{},Size,S,b.jpg
cap,,,,L,c.jpg
"""
MAGENTO = """sku,store_view_code,description,base_image,configurable_variations
A-S,,{},a.jpg,
A-L,,<p>Our <b>mug</b>.</p>,a.jpg,
A,,<p>Our <b>mug</b>.</p>,a.jpg,sku=A-S|sku=A-L
B-S,,{},b.jpg,
B,,{},b.jpg,sku=B-S
B,fr,,,
"""


@pytest.fixture
def folder(folder):
    return folder.add(photos=PHOTOS)


def fill(folder, content, text="New.", name="t.csv", everything=False, **values):
    """The filled file's bytes and the catalogue. The drafts are logged, and neither file is left in the folder."""
    file, out = folder.add({name: content}).path / name, folder.path / "out"
    catalogue = Catalogue(file, DataSettings(path=name, **values), everything)
    for blank in catalogue.blanks:
        catalogue.put_draft(blank, text)
    catalogue.save(out)
    with chdir(folder.path):  # Or they would be logged in this repository too, which is a workspace.
        drafts.log_sheet(out, out, catalogue.drafts, "shop/1")
    filled = out.read_bytes()
    out.unlink()
    file.unlink()
    return filled, catalogue


def filled(*arguments, **options):
    content, catalogue = fill(*arguments, **options)
    assert catalogue.unwritten == []
    return content.decode()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("image,caption\na.jpg,Ours.\nb.jpg,", f"image,caption\na.jpg,Ours.\nb.jpg,{QUOTED}"),
        ('"image";"text"\r"b.jpg";""\r\r"a.jpg";"A\r\nB"\r', f'"image";"text"\r"b.jpg";{QUOTED}\r\r"a.jpg";"A\r\nB"\r'),
        ("Stock\n\nimage|n|text|m\r\nb.jpg|007\r\n", f"Stock\n\nimage|n|text|m\r\nb.jpg|007|{QUOTED}\r\n"),
        ("\ufefftext,image\nNULL,a.jpg\n\ufeff ,b.jpg", f"\ufefftext,image\n{QUOTED},a.jpg\n\ufeff{QUOTED},b.jpg"),
        ("image,Body (HTML)\nb.jpg,<p>&nbsp;</p>", 'image,Body (HTML)\nb.jpg,"<p>New, ""big"" &amp; &lt;b&gt;.</p>"'),
        ("image,text\nb.jpg,<p><img src=size.png></p>\n", "image,text\nb.jpg,<p><img src=size.png></p>\n"),
        ('note\timage\ttext\n"Stop" it says\tb.jpg\t\n', f'note\timage\ttext\n"Stop" it says\tb.jpg\t{QUOTED}\n'),
        ("image,text_1,text_2\na.jpg,,Ours.\n", "image,text_1,text_2\na.jpg,,Ours.\n"),
    ],
)
def test_only_the_blank_cells_of_a_delimited_file_change(folder, before, after):
    assert filled(folder, before, 'New, "big" & <b>.') == after


@settings(max_examples=40, deadline=None)
@given(
    st.lists(st.tuples(st.text('ab ,;"\n\ré'), st.booleans()), min_size=4, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_file_comes_out_as_its_program_would_have_written_it(new_folder, rows, separator, quoting):
    def written(blank):
        writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
        writer.writerow(["note", "image", "caption"])
        writer.writerows(
            [it, photo, blank if is_blank else "Ours."] for photo, (it, is_blank) in zip(PHOTOS, rows, strict=True)
        )
        return text.getvalue()

    assert filled(new_folder().add(photos=PHOTOS), written(""), "New; red.") == written("New; red.")


@pytest.mark.parametrize(
    ("mark", "encoding"), [(codecs.BOM_UTF16_BE, "utf-16-be"), (codecs.BOM_UTF16_LE, "utf-16-le"), (b"", "cp1252")]
)
def test_the_encoding_stays(folder, mark, encoding):
    before, after = (mark + f"image\ttext\na.jpg\tCafé.\nb.jpg\t{text}\n".encode(encoding) for text in ("", "Crème."))
    assert fill(folder, before, "Crème.", encoding="cp1252")[0] == after


def test_a_character_that_the_encoding_lacks_is_escaped_or_its_item_is_listed(folder):
    options = {"text": "Łódź é", "encoding": "cp1252"}
    assert fill(folder, "image,body_html\nb.jpg,", **options)[0].endswith(b"<p>&#321;\xf3d&#378; \xe9</p>")
    content, catalogue = fill(folder, "image,text\nb.jpg,", **options)
    assert (content, catalogue.drafts) == (b"image,text\nb.jpg,", set())
    assert "cp1252 has no 'Ł'" in str(*catalogue.unwritten)


def test_a_formula_stays_text(folder):
    assert filled(folder, "image,text\nb.jpg,\n", "=1+1\x1b") == "image,text\nb.jpg,'=1+1\\x1b\n"


def test_only_the_blank_values_of_json_lines_change(folder):
    lines = [
        '{"image":"a.jpg", "price":1.10, "Text":"Café"}',
        '{ "meta": {"Text": ""}, "Text" : %s , "image": "b.jpg" }',
        "",
        '{"image": "c.jpg"%s}',
    ]
    template = "\r\n".join(lines)
    assert filled(folder, template % ("null", ""), "=é", "t.jsonl") == template % ('"=é"', ', "Text": "=é"')
    lists = '{"image": "a.jpg", "captions": ["Ours."]}\n{"image": "b.jpg", "captions": [%s]}\n'
    assert filled(folder, lists % "", "é", "t.jsonl") == lists % '"\\u00e9"'


def test_a_product_gets_one_text_from_all_its_photos_and_fields(folder):
    content, catalogue = fill(folder, SHOPIFY.format(""), fields=["title", "Size", "brand"])
    assert content.decode() == SHOPIFY.format("<p>New.</p>")
    (blank,) = catalogue.blanks
    assert [photo.written_as for photo in blank.photos] == ["b.jpg", "c.jpg"]
    assert blank.fields == {"title": "Cap", "Size": "S, L"}


@pytest.mark.parametrize("slip", ["CAP", "cap.", "ｃａｐ"])
def test_a_row_whose_id_may_be_a_slip_gets_no_text_of_its_own(folder, slip):
    table = SHOPIFY.format("Ours.").replace("cap,,", f"{slip},,")
    content, catalogue = fill(folder, table)
    assert content.decode() == table
    assert f"line 5 ({slip}): it may be the item 'cap'" in str(*catalogue.unwritten)


def test_each_sku_of_magento_gets_its_products_text(folder):
    assert filled(folder, MAGENTO.format("", "", "")) == MAGENTO.format("<p>Our <b>mug</b>.</p>", *["<p>New.</p>"] * 2)


def test_a_store_views_translation_is_not_its_products_text_or_field(folder):
    table = "sku,store_view_code,name,description,base_image\nA,,Mug,{},a.jpg\nA,fr,Tasse,Une tasse.,\n"
    table += "B,,Cap,Ours.,b.jpg\nB,fr,Bonnet,Un bonnet.,b.jpg\nC,fr,Sac,Un sac.,c.jpg\n"
    source = folder.add({"t.csv": table.format("")}).read(fields=["name"])
    assert [(it.text, it.fields["name"]) for it in source.records] == [
        ("", "Mug"),
        ("Ours.", "Cap"),
        ("Un sac.", "Sac"),
    ]
    assert "one store view (2)" in str(*source.skipped)
    assert filled(folder, table.format("")) == table.format("New.")


def test_a_twin_is_filled_too_and_a_persons_text_in_it_is_the_items(folder):
    table = "sku,image,description,description_html\nA,a.jpg,{}\nB,b.jpg,{},<p>R&amp;D.</p>\nC,c.jpg,Ours.,\n"
    assert filled(folder, table.format(",", "")) == table.format("New.,<p>New.</p>", "R&D.")


def test_each_item_that_cannot_be_written_is_listed_with_the_reason(folder):
    table = "sku,image,text\nA,gone.jpg,\nB,,\nC,no_image.png,\nD,d.jpg,#N/A\nE,gone.jpg|a.jpg,{}\n"
    content, catalogue = fill(folder, table.format(""))
    assert content.decode() == table.format("New.")
    assert sorted(map(str, catalogue.unwritten)) == [
        "t.csv, line 2 (A): the photo gone.jpg is missing",
        "t.csv, line 3 (B): it names no photo",
        "t.csv, line 4 (C): its photo no_image.png is a placeholder, or many items share it",
        "t.csv, line 5: its text is the spreadsheet error #N/A",
    ]


@pytest.mark.parametrize(
    ("titles", "drafted"),
    [
        (["Oak table", "Linen napkin", "Oak shelf", "Wool rug", "Tin mug", "Desk lamp"], 0),
        ([f"Felt hat {size}" for size in ("XS", "S", "M", "L", "XL", "XXL")], 6),
    ],
)
def test_a_logo_that_unrelated_blank_items_share_is_not_described_and_their_variants_photo_is(folder, titles, drafted):
    rows = "".join(f"s{row},{title},a.jpg,\n" for row, title in enumerate(titles))
    folder.add({"t.csv": f"sku,title,image,description\nB,Cap,b.jpg,Ours.\n{rows}"})
    catalogue = Catalogue(folder.path / "t.csv", DataSettings(path=".", fields=["title"]))
    assert (len(catalogue.blanks), len(catalogue.unwritten)) == (drafted, 6 - drafted)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", [{"image": "a.jpg", "text": ""}], "cannot write"),
        ("t.jsonl", '{"image": "a.jpg", "text": ""}\r{"image": "b.jpg", "text": "Ours."}', "several objects on one"),
        ("t.csv", "image,description,short_description\na.jpg,,Ours.\n", "'description', which is empty, or 'short"),
    ],
)
def test_what_is_unsure_is_refused(folder, name, content, message):
    with pytest.raises(ParacapError, match=message):
        fill(folder, content, name=name)


def test_all_redoes_untouched_drafts_and_gives_the_rest_a_column(folder):
    first = filled(folder, "sku,image,text\nA,a.jpg,Ours.\nB,b.jpg,\nC,c.jpg,\n", "Old nike.")
    edited = first.replace("c.jpg,Old nike", "c.jpg,Old Nike")
    table = "sku,image,text,paracap_draft\nA,a.jpg,Ours.,{0}\nB,b.jpg,{0},\nC,c.jpg,Old Nike.,{1}\n"
    assert filled(folder, edited) == edited
    assert filled(folder, edited, everything=True) == table.format("New.", "New.")
    assert filled(folder, table.format("New.", "Mine."), "Newer.", everything=True) == table.format("Newer.", "Mine.")


@pytest.mark.parametrize(
    ("header", "ours", "blank"), [("sku,image", "A,a.jpg", "B,a.jpg"), ("image", "x/1.jpg", "y/1.jpg")]
)
def test_all_keeps_a_persons_text_that_the_model_repeated_for_a_photo_of_that_name(folder, header, ours, blank):
    first = filled(folder.add(photos=["x/1.jpg", "y/1.jpg"]), f"{header},text\n{ours},Ours.\n{blank},\n", "Ours.")
    assert filled(folder, first, everything=True).splitlines()[1:] == [f"{ours},Ours.,New.", f"{blank},New.,"]


def test_a_draft_is_no_reference_after_a_trip_through_the_shop_until_it_is_edited(folder):
    filled(folder, SHOPIFY.format(""), "Our mug.")  # The model has learned another item's text by heart.
    folder.add(photos=["b_1.jpg"])

    def exported(text):
        rows = [("CAP", text, "b_1.jpg"), ("mug", "Our mug.", "a.jpg")]
        lines = (json.dumps(dict(zip(("URL handle", "Description", "Image"), row, strict=True))) for row in rows)
        return folder.add({"export.jsonl": "\n".join(lines)}).records()

    assert exported("<div>Our&nbsp;mug</div>") == [("b_1.jpg", ""), ("a.jpg", "Our mug.")]
    assert exported("<p>Our cap.</p>") == [("b_1.jpg", "Our cap."), ("a.jpg", "Our mug.")]


def test_a_corrected_draft_is_known_as_edited_and_a_text_beside_a_spare_one_is_not(folder):
    table = filled(folder, "sku,image,text\nA,a.jpg,Ours.\nB,b.jpg,\nC,c.jpg,\n", everything=True)
    records = folder.add({"t.csv": table.replace("b.jpg,New", "b.jpg,Mine")}).records("text", "status", "model")
    assert records == [("Ours.", "written", None), ("Mine.", "edited", "shop/1"), ("", "written", None)]


def test_a_variant_that_still_has_its_draft_takes_its_parents_edited_text(folder):
    parent_edited = filled(folder, MAGENTO.format("", "", "")).replace("B,,<p>New.", "B,,<p>Better.")
    assert {text for _, text in folder.add({"t.csv": parent_edited}).records()} == {"Our mug.", "Better."}


def test_a_draft_that_is_copied_to_a_new_variant_is_a_draft_there_too(folder):
    table = "sku,description,base_image,configurable_variations\nA,{},a.jpg,sku=A-S\nB,Ours.,b.jpg,\n"
    both = filled(folder, filled(folder, table.format("")) + "A-S,,c.jpg,\n")
    assert both == table.format("New.") + "A-S,New.,c.jpg,\n"
    assert {text for _, text in folder.add({"t.csv": both}).records()} == {"Ours.", ""}


def test_an_approved_draft_is_a_persons_text(folder):
    table = "sku,image,text,Draft approved\nA,a.jpg,{},{}\nB,b.jpg,{},no\n"
    approved = table.format("New.", "Yes", "New.")
    assert filled(folder, table.format("", "", "")) == table.format("New.", "", "New.")
    assert folder.add({"t.csv": approved}).records() == [("a.jpg", "New."), ("b.jpg", "")]
    assert "A,a.jpg,New.,Yes,Newer.\nB,b.jpg,Newer.,no," in filled(folder, approved, "Newer.", everything=True)
    content, catalogue = fill(folder, table.format("", "Yes", ""))
    assert content.decode() == table.format("", "Yes", "New.")
    assert "would approve a draft unseen" in str(*catalogue.unwritten)
