"""What there is to review, and which decision stands for each item."""

from pathlib import Path

import pytest
from colour_service import png

from paracap.cli.caption_files import TextsBeside, write_table
from paracap.core.errors import ParacapError
from paracap.data import fetching
from paracap.data.demo.recipe import generate
from paracap.data.reviews import Decision, ReviewLog, matching
from paracap.data.reviews.matching import current_decisions


def said(shop, path=None, **options):
    return {item.name: (list(item.texts), item.draft, item.model) for item in shop.items(path, **options)[0].items}


def test_a_filled_sheet_finds_its_photos_and_gives_each_draft_with_its_own_model(shop, cups, hats):
    shop.stock(("mug", "red", "<p>Our mug.</p>", "Mug"), ("cap", "blue green"), ("tin", "red"), ("pot", "green"))
    first = shop.fill(cups).read_text()
    filled = shop.fill(hats)
    filled.write_text(first.replace("A red cup.", "A red hat.").replace("A green cup.", "A green pot."))

    assert said(shop, filled) == {
        "mug": (["Our mug."], "", None),
        "cap": ([], "A blue cup.", "shop/1"),
        "tin": ([], "A red hat.", "shop/2"),
        "pot": (["A green pot."], "", None),
    }
    mug, cap, *_ = shop.items(filled)[0].items
    assert (mug.fields, [Path(photo.image).name for photo in cap.photos]) == ({"title": "Mug"}, ["1-0.png", "1-1.png"])

    renamed = filled.rename(filled.with_name("renamed.csv"))
    with pytest.raises(ParacapError, match="--images"):
        shop.items(renamed)
    assert len(said(shop, renamed, images=shop.folder)) == 4


def test_a_draft_that_the_sheet_approves_is_a_persons_text(shop, cups):
    filled = shop.stock(("cap", "blue")).fill(cups)
    header, row = filled.read_text().splitlines()
    filled.write_text(f"{header},draft_approved\n{row},yes\n")
    assert said(shop, filled) == {"cap": (["A blue cup."], "", None)}


def test_a_folder_has_the_texts_and_drafts_of_its_files_and_its_photos_with_neither(shop, tmp_path):
    (folder := tmp_path / "holiday" / "sea").mkdir(parents=True)
    for name in "abcdef":
        (folder / f"{name}.png").write_bytes(png("red"))
    (folder / "a.txt").write_text("A boat.")
    TextsBeside("shop/1", overwrite=False).write(folder / "b.png", "A red cup.")
    write_table(folder / "drafts.csv", {"c.png": "A red hat."}, "shop/2")
    (folder / "texts.csv").write_text("image,caption\nd.png,A gull.\nd.png,A bird.\ne.png,\ngone.png,\n")

    assert said(shop, folder.parent, assignments=["data.fields=[]"]) == {
        "a.png": (["A boat."], "", None),
        "b.png": ([], "A red cup.", "shop/1"),
        "c.png": ([], "A red hat.", "shop/2"),
        "d.png": (["A gull.", "A bird."], "", None),
        "e.png": ([], "", None),
        "f.png": ([], "", None),
    }
    assert [issue.origin for issue in shop.items(folder)[0].issues] == ["texts.csv, line 5 (gone.png)"]


def test_the_workspaces_own_data_is_the_default_and_a_catalogues_stray_photo_is_no_item(shop):
    shop.stock(("mug", "red", "Our mug."), ("cap", "blue"))
    (shop.folder / "images" / "banner.png").write_bytes(png("green"))
    assert list(said(shop)) == ["mug", "cap"]


def test_the_demo_is_read_from_its_drawn_scenes(shop):
    (recipe := shop.workspace.root / "demo.json").write_text('{"scenes": 2}')
    with pytest.raises(ParacapError, match="paracap run"):
        shop.items(recipe)
    generate(recipe, shop.workspace.demo_scenes)
    assert [bool(texts) for texts, _, _ in said(shop, recipe).values()] == [True, True]


def test_a_decision_needs_the_name_and_the_photo_and_only_those_photos_are_fetched_and_hashed(shop, monkeypatch):
    urls = {name: f"https://shop.example/{name}.png" for name in ("mug", "cap", "tin")}
    shop.sheet.write_text("sku,image,description\n" + "".join(f"{name},{url},\n" for name, url in urls.items()))
    fetched, hashed, digest = [], [], matching.file_digest

    def download(targets, *_):
        for target, url in targets.items():
            fetched.append(url)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(png("red"))
        return {}

    monkeypatch.setattr(fetching, "download_photos", download)
    monkeypatch.setattr(matching, "file_digest", lambda path: hashed.append(path.name) or digest(path))
    log = ReviewLog(shop.workspace)
    for name, colour in (("mug", "red"), ("cap", "blue")):
        (photo := shop.workspace.root / "photo.png").write_bytes(png(colour))
        log.append(Decision(reviewer="first reviewer", action="reject", item=name, photos=(log.keep_photo(photo),)))

    found, store = shop.items(shop.sheet)
    assert [item.name for item in current_decisions(found.items, log, store)] == ["mug"]
    assert (fetched, hashed) == ([urls["mug"], urls["cap"]], ["mug.png", "cap.png"])


def test_a_sheet_that_is_open_in_excel_is_listed_without_its_lock_file(shop):
    shop.stock(("mug", "red"))
    (shop.folder / "~$products.xlsx").write_bytes(b"\x0efirst reviewer")
    found, _ = shop.items()
    assert ([item.name for item in found.items], found.issues) == (["mug"], [])
