"""How reviewers' decisions become data."""

import json
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.components import split
from paracap.core.files import file_digest, read_json_lines
from paracap.core.items import Text
from paracap.core.settings.params import write_params
from paracap.core.settings.schema import DataSettings, Settings
from paracap.core.workspace import Workspace
from paracap.data import drafts
from paracap.data.checks import check
from paracap.data.dataset import load_items
from paracap.data.reviews import Decision, ItemKey, ReviewLog
from paracap.data.reviews.training import apply_reviews, reviews_digest
from paracap.data.split import describe_approved, split_items

DRAFT, EDITED = "A red mug.", "A blue mug."
LONG = "A tall blue mug of glazed stoneware with a wide handle and a thin white rim."


@pytest.fixture
def log(tmp_path):
    return ReviewLog(Workspace(tmp_path, tmp_path))


@pytest.fixture
def folder(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Or the repository's own log of drafts would count.
    return folder.add(photos=[f"{name}.png" for name in "abcd"])


@pytest.fixture
def decide(folder, log, tmp_path):
    def decide(action, item, *photos, text=None, model="shop/1", draft=DRAFT, **others):
        names = []
        for name in photos or [item]:
            (seen := tmp_path / "seen.png").write_bytes(folder.photo(name))
            names.append(log.keep_photo(seen))
        text = text or {"approve": draft, "edit": EDITED}.get(action, "")
        others |= {
            "follows": log.last_id(ItemKey(item, Path(names[0]).stem, others.get("is_alt", False))),
            "model": model,
            "draft": draft,
        }
        log.append(Decision(reviewer="first reviewer", action=action, item=item, photos=names, text=text, **others))

    return decide


@pytest.fixture
def items(folder, log):
    def items(table, **settings):
        source = folder.add({"t.csv": table}).read(**settings)
        apply_reviews(source, log)
        items.checked = check(source)
        found, clashes, _ = split_items(items.checked, DataSettings(path=".", val_share=0.001, test_share=0.001))
        assert (items.checked.rejected, clashes) == ([], {})
        return {Path(item.id).stem if len(Path(item.id).stem) == 1 else "new": item for item in found}

    return items


def test_an_edit_replaces_every_text_of_its_photo_and_keeps_its_split(decide, items):
    decide("edit", "elsewhere/1.jpg", "a.png")
    found = items("image,caption,split\na.png,One.,\na.png,Two.,test\nb.png,Three.,val\n")
    assert found["a"].texts == (Text(EDITED, "first reviewer", "shop/1", "edited", DRAFT),)
    assert (found["a"].split, found["b"].references) == ("test", ("Three.",))


def test_the_latest_decision_stands_until_it_is_undone_and_a_rejection_leaves_the_data(decide, items):
    table, seen = "image,caption\na.png,One.\n", []
    for action, text in [("edit", "Two."), ("edit", "Three."), ("reject", ""), *[("undo", "")] * 3]:
        decide(action, "a.png", text=text)
        seen += items(table)["a"].references
    assert seen == ["Two.", "Three.", "One.", "Three.", "Two.", "One."]


def test_a_photo_that_is_reviewed_under_two_names_has_the_later_text(decide, items):
    for photo in ("a.png", "z.png"):
        decide("edit", "1.jpg", photo, text="Earlier.")
        decide("edit", "SKU-1", photo, text="Later.")
    assert {item.references for item in items("image,caption\na.png,One.\n").values()} == {("Later.",)}


def test_products_that_share_a_photo_keep_their_own_texts(decide, items):
    decide("edit", "B", "a.png")
    decide("edit", "C", "a.png", text="Three.")
    found = items("sku,image,description\nA,a.png,One.\nB,a.png,Two.\n")
    assert found["a"].references == ("One.", EDITED, "Three.")


def test_an_alt_text_and_a_description_each_replace_only_their_own_kind(decide, items):
    decide("edit", "A", "a.png", text="Long.")
    decide("edit", "A", "a.png", text="Short.", is_alt=True)
    decide("edit", "Z", "z.png", text="New.", is_alt=True)
    for column, texts in (("description", ["Long."]), ("alt_text", ["New.", "Short."])):
        assert sorted(it.references[0] for it in items(f"sku,image,{column}\nA,a.png,One.\n").values()) == texts


def test_with_no_id_products_that_share_a_photo_are_told_apart_by_their_fields(decide, items):
    decide("edit", "a.png", fields={"title": "Small"})
    found = items("image,title,description\na.png,Small,One.\na.png,Large,Two.\n", fields=["title"])
    assert set(found["a"].references) == {EDITED, "Two."}


def test_a_parent_is_known_by_its_variants_photo(decide, items):
    decide("edit", "A", "a.png")
    rows = "A-S,a.png,,\nA,,One.,sku=A-S\nB,b.png,Two.,\n"
    assert items(f"sku,base_image,description,configurable_variations\n{rows}")["a"].references == (EDITED,)


@pytest.mark.parametrize("photo", ["a.png", "https://shop.example/gone/z.png"])
def test_a_blank_row_gives_its_fields_split_and_group(decide, items, photo):
    decide("edit", "A", "a.png", fields={"brand": "Old"})
    rows = f"A,{photo},,Acme,,mugs\nB,b.png,Two.,Bolt,test,mugs\nC,c.png,Three.,Core,val,hats\n"
    found = items(f"sku,image,description,brand,split,group\n{rows}", fields=["brand"])
    (item,) = (it for it in found.values() if it.references == (EDITED,))
    assert (item.fields, item.split, item.group) == ({"brand": "Acme"}, "test", found["b"].group)
    assert not items.checked.without_text


def test_a_new_item_has_its_kept_photos_and_only_the_listed_fields(decide, items, log):
    decide("edit", "Z", "y.png", "z.png", fields={"Brand": "Acme", "cost": "3", "similar_text": "Other."})
    item = items("image,caption,brand\na.png,One.,Bolt\n", fields=["brand"])["new"]
    assert item.fields == {"brand": "Acme"}
    assert [Path(photo.image) for photo in item.photos] == [log.photo_folder / it for it in log.decisions()[0].photos]


def test_a_correction_of_a_persons_text_is_a_persons_text(decide, items):
    decide("edit", "a.png", model=None, draft="One.")
    assert items("image,caption\na.png,One.\n")["a"].texts == (Text(EDITED, "first reviewer"),)


@pytest.mark.parametrize(("action", "text"), [("approve", DRAFT), ("edit", "a <b>RED</b>  mug!")])
def test_an_approved_draft_trains_even_if_the_data_holds_its_row_out(decide, items, action, text):
    decide(action, "a.png", text=text)
    found = items("image,caption,split\na.png,,test\nb.png,Two.,val\n")
    assert (found["a"].split, found["a"].texts) == ("train", (Text(text, "first reviewer", "shop/1", "approved"),))


def test_an_approved_draft_that_is_like_a_held_out_item_is_left_out_and_moves_nothing(decide, items):
    table = f"image,caption,split,group\na.png,,,mugs\nb.png,Two.,test,mugs\nc.png,{LONG},val,\nd.png,Four.,train,\n"
    before = items(table)
    decide("approve", "a.png")
    decide("approve", "y.png", draft=LONG)
    decide("approve", "z.png")
    assert (found := items(table)) == before | {"new": found["new"]}
    assert [int(it) for it in describe_approved(items.checked, [*found.values()]) if it.isdigit()] == [1, 2]


def test_an_approved_draft_is_known_in_the_next_export_under_a_new_photo_and_after_an_undo(decide, items):
    decide("approve", "A", "z.png")
    decide("undo", "A", "z.png")
    found = items(f"sku,image,description,split\nA,a.png,<p>{DRAFT}</p>,test\nB,b.png,{DRAFT},test\n")
    assert [(it.split, it.texts[0].status) for it in found.values()] == [("train", "approved"), ("test", "written")]


@pytest.mark.parametrize("evidence", ["log", "checksum", "none"])
def test_a_draft_that_its_column_approves_only_trains(folder, items, decide, evidence):
    if evidence == "log":
        logged = [drafts.Draft((name,), DRAFT) for name in "ab"]
        drafts.log_sheet(folder.path / "t.csv", folder.path / "a.png", logged, "shop/1")
    column, cell = (",draft_checksum", f",{drafts.checksum(DRAFT)}") if evidence == "checksum" else ("", "")
    rows = f"A,a.png,{DRAFT},test,yes{cell}\nB,b.png,{EDITED},test,yes{cell}\nC,c.png,Three.,val,\n"
    table = f"sku,image,description,split,draft_approved{column}\n{rows}"
    assert [it.split for it in items(table).values()] == ["train", "train" if evidence == "none" else "test", "val"]
    decide("approve", "A", "a.png", model=None)  # As if it were a person's text.
    assert items(table)["a"].split == "train"


def test_only_an_entry_that_could_change_the_data_changes_the_digest(decide, log):
    digests = []
    for action, item in [("reject", "a.png"), ("edit", "b.png"), ("reject", "c.png"), ("undo", "b.png")]:
        decide(action, item)
        digests.append(reviews_digest(log))
    assert digests[0] is None
    assert digests[1] == digests[2] != digests[3] is not None


@pytest.mark.parametrize("place", ["inside", "outside", "linked"])
def test_the_split_and_check_agree_and_the_photos_move_with_the_workspace(folder, decide, tmp_path, monkeypatch, place):
    folder.add({"t.csv": "image,words,split\na.png,One.,train\nb.png,Two.,train\nc.png,Six.,val\nd.png,Ten.,val\n"})
    (root := tmp_path / "shop").mkdir()
    workspace = Workspace(root, root)
    if place != "outside":
        (shutil.copytree if place == "inside" else lambda old, new: new.symlink_to(old))(folder.path, root / "data")
    data = {"path": str(folder.path) if place == "outside" else "data", "text_column": "words", "min_word_count": 1}
    settings = Settings.model_validate(
        {"names": dict.fromkeys(["model", "experiment", "deployment"], "a"), "data": data}
    )
    write_params(workspace.params_file, settings)
    workspace.dvc_file.write_text("vars:\n  - paracap_workspace: 2\n")
    split.run(workspace, settings)
    (origin,) = read_json_lines(workspace.photos_file)[0]["text_origins"]
    assert origin == {"author": None, "model": None, "status": "written"}

    decide("edit", "c.png")
    decide("approve", "z.png")
    for name in ("reviews.jsonl", "reviewed"):
        (tmp_path / name).rename(root / name)
    split.run(workspace, settings)
    monkeypatch.chdir(root)
    printed = map(json.loads, CliRunner().invoke(app, ["check", data["path"], "--records"]).stdout.splitlines())
    stored = load_items(workspace.photos_file)
    assert [(it["text"], it["split"]) for it in printed] == [(*item.references, item.split) for item in stored]
    assert [item.texts[0].draft for item in stored] == [None, None, None, DRAFT, None]

    (tmp_path / "deeper").mkdir()
    moved = Workspace(*[root.rename(tmp_path / "deeper" / "moved")] * 2)
    assert all(file_digest(moved.photo_folder() / item.photo.image) == item.photo.digest for item in stored)
