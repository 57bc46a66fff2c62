"""`paracap caption`, on the same small bundles as the service."""

import codecs
import csv
import json
from contextlib import redirect_stdout
from pathlib import Path

import pytest
from colour_service import CATALOGUE
from typer.testing import CliRunner

import paracap
from paracap.cli.app import app
from paracap.cli.caption import caption as command
from paracap.data.readers import read_source
from paracap.inference.captioner import Captioner, Description


@pytest.fixture
def caption(tmp_path, monkeypatch, colour_bundle):
    monkeypatch.chdir(tmp_path)
    return lambda *words, noun="cup": CliRunner().invoke(app, ["caption", "--model", str(colour_bundle(noun)), *words])


@pytest.fixture
def put(tmp_path, photo):
    def put(colours):
        for name, colour in colours.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(photo(colour) if colour else b"no photo")

    return put


def texts():
    return {it.name: it.read_text() for it in Path().iterdir() if it.suffix.lower() in (".txt", ".caption")}


def table(name):
    return Path(name).read_text("utf-8-sig").splitlines()


def rouge(predictions, references):
    return paracap.score(predictions, references, metrics=["rouge_l"])["rouge_l"]


def test_each_file_is_written_past_a_bad_photo_and_can_be_scored(caption, put):
    put({"p/a.png": "red", "p/b.png": None, "p/c.png": "blue"})
    done = caption("p", "--csv", "out/all.csv", "--coco", "all.json", "--beside")
    assert (done.exit_code, done.stdout) == (2, "")
    assert "p/b.png cannot be read" in done.stderr
    assert "1 of 3 photos failed" in done.stderr
    for written in ("out/all.csv", "all.json", "p"):
        assert rouge(written, {"a.png": "A red cup.", "c.png": "A blue cup."}) == pytest.approx(100)


@pytest.mark.parametrize(
    ("options", "written"), [("--csv all.csv", "all.csv"), ("--coco all.json", "all.json"), ("--beside", "b.txt")]
)
def test_what_was_written_is_no_reference_until_it_is_edited(caption, put, options, written):
    def references():
        return sorted((record.image, record.text) for record in read_source(Path()).records)

    put({"a.png": "red", "b.png": "blue", "c.png": "green"})
    Path("a.txt").write_text("A red cup.")  # A person's, though the model writes the same.
    assert caption(".", *options.split()).exit_code == 0
    assert references() == [("a.png", "A red cup.")]
    Path(written).write_bytes(Path(written).read_bytes().replace(b"blue cup", b"blue mug"))
    assert references() == [("a.png", "A red cup."), ("b.png", "A blue mug.")]


@pytest.mark.parametrize(("name", "as_json"), [("a.txt", False), ("a.png.caption", False), ("all.jsonl", True)])
def test_nor_is_what_was_printed_into_a_file(caption, put, colour_bundle, name, as_json):
    put({"a.png": "red", "b.png": "blue"})
    Path("b.txt").write_text("Mine.")
    with Path(name).open("w") as file, redirect_stdout(file):
        command([Path("a.png")], str(colour_bundle("cup")), as_json=as_json)
    assert [record.text for record in read_source(Path()).records] == ["Mine."]
    assert "A red cup." in [record.text for record in read_source(Path(), keep_drafts=True).records]


def test_a_table_opens_in_excel_and_keeps_the_permissions_of_the_one_it_replaces(caption, put):
    put({"café.png": "red"})
    Path("all.csv").touch(0o600)
    caption(".", "--csv", "all.csv", "--overwrite")
    assert Path("all.csv").read_bytes().startswith(codecs.BOM_UTF8)
    assert [row["image"] for row in csv.DictReader(table("all.csv"))] == ["café.png"]
    assert Path("all.csv").stat().st_mode & 0o777 == 0o600


def test_the_coco_tools_read_the_results(caption, put):
    from pycocotools.coco import COCO

    put({"COCO_val2014_000000000042.jpg": "red", "7.jpg": "blue"})
    assert caption(".", "--coco", "results.json").exit_code == 0
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 42}, {"id": 7}], "annotations": []}
    truth.createIndex()
    assert truth.loadRes("results.json").imgToAnns[42][0]["caption"] == "A red cup."


def test_a_photos_name_counts_for_more_than_a_number_that_is_not_its_id(caption, put):
    put({"1.jpg": "red", "2.jpg": "blue"})
    caption(".", "--coco", "results.json")
    images = [{"id": 2, "file_name": "1.jpg"}, {"id": 1, "file_name": "2.jpg"}]
    truth = [{"image_id": 2, "caption": "A red cup."}, {"image_id": 1, "caption": "A blue cup."}]
    Path("truth.json").write_text(json.dumps({"images": images, "annotations": truth}))
    assert rouge("results.json", "truth.json") == pytest.approx(100)


def test_photos_with_one_number_are_named_by_their_paths(caption, put):
    put({"a/1.jpg": "red", "b/1.jpg": "blue"})
    caption("a", "b", "--coco", "results.json")
    assert [row["image_id"] for row in json.loads(Path("results.json").read_text())] == ["a/1.jpg", "b/1.jpg"]


def test_a_persons_description_is_replaced_only_when_asked(caption, put):
    put({"a.jpg": "red", "a.png": "blue", "b.jpg": "red", "c.jpg": "red", "d.jpg": "green", "e.jpg": "red"})
    mine = {"b.TXT": "Mine.", "c.jpg.caption": "Mine too."}
    for name, text in mine.items():
        Path(name).write_text(text)
    assert caption("a.jpg", "b.jpg", "--beside").exit_code == 0
    Path("e.txt").mkdir()
    assert "that they had: 4." in caption(".", "--beside", noun="hat").stderr
    assert "e.txt is a folder" in caption("e.jpg", "--beside", "--overwrite").stderr
    Path("e.txt").rmdir()
    assert texts() == mine | {"a.jpg.txt": "A red cup.\n", "a.png.txt": "A blue hat.\n", "d.txt": "A green hat.\n"}

    assert caption(".", "--beside", "--overwrite").exit_code == 0
    read = sorted((record.image, record.text.split()[1]) for record in read_source(Path(), keep_drafts=True).records)
    assert read == [(name, {"a.png": "blue", "d.jpg": "green"}.get(name, "red")) for name in sorted(dict(read))]
    assert len(read) == 6


@pytest.mark.parametrize(
    "options",
    ["--csv mine.csv", "--coco . --overwrite", "--csv a.png --overwrite", "--csv x --coco x", "--csv a.png/x"],
)
def test_a_place_that_is_taken_is_refused_at_once(caption, put, options):
    put({"a.png": "red", "mine.csv": None})
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = caption("a.png", *options.split())
    assert isinstance(done.exception, paracap.ParacapError)
    assert (done.stderr, {path: path.read_bytes() for path in Path().iterdir()}) == ("", before)


def test_ctrl_c_keeps_what_was_finished(caption, put, monkeypatch):
    def interrupted(*_):
        yield Description("The first.")
        raise KeyboardInterrupt

    put({"a.png": "red", "b.png": "red"})
    monkeypatch.setattr(Captioner, "caption_each", interrupted)
    assert caption(".", "--csv", "all.csv").exit_code == 130
    assert [row["paragraph"] for row in csv.DictReader(table("all.csv"))] == ["The first."]


def test_json_has_each_sentences_support_only_with_a_checker(caption, put, checked_bundle):
    put({"a.png": "#cc0000"})
    assert list(json.loads(caption("a.png", "--json").stdout)) == ["image", "paragraph", "model"]
    Path("all.jsonl").write_text(printed := caption("a.png", "--json", "--model", str(checked_bundle)).stdout)
    assert json.loads(printed)["sentences"] == [{"text": "A red cup.", "support": 0.8}]
    assert rouge("all.jsonl", {"a.png": "A red cup."}) == pytest.approx(100)
    with pytest.raises(paracap.ParacapError, match="only drafts"):
        read_source(Path("all.jsonl"))


def test_names_and_paragraphs_stay_text(caption, put, monkeypatch):
    put({"=1+1.png": "red", "b\x1b[2J\udcff.png": "blue", "c\x1b[2J.png": None})
    monkeypatch.setattr(Captioner, "describe", lambda _, items, __: ["@SUM(1)\x1b[2J"] * len(items))
    printed = caption(".").output
    assert (printed.count("\\x1b[2J"), "\x1b" in printed) == (4, False)
    done = caption(".", "--csv", "all.csv", "--coco", "all.json", "--json")
    assert json.loads(done.stdout.splitlines()[0])["paragraph"] == "@SUM(1)\x1b[2J"
    rows = [row[:2] for row in csv.reader(table("all.csv")[1:])]
    assert rows == [["./=1+1.png", "'@SUM(1)\\x1b[2J"], ["b\\x1b[2J\\udcff.png", "'@SUM(1)\\x1b[2J"]]


@pytest.fixture
def caption_item(caption, put, colour_bundle):
    put({"a.png": "#900000", "b.png": "blue", "c.png": "red"})
    return lambda *words: caption("--model", str(colour_bundle("cup", **CATALOGUE)), *words)


def test_photos_share_the_fields_and_are_one_item_only_when_that_is_said(caption_item):
    def said(*words):
        done = caption_item(*words, "--json", "--field", "product type=Vase 1=2", "--field", "Brand=")
        return [(row["image"], row["paragraph"]) for row in map(json.loads, done.stdout.splitlines())]

    assert said("a.png", "b.png") == [("a.png", "A red Vase 1=2."), ("b.png", "A blue Vase 1=2.")]
    assert said("a.png", "b.png", "--one-item") == [("a.png", "A blue Vase 1=2.")]
    done = caption_item(".", "--one-item")
    assert (done.stdout, "leaves out the last 1" in done.stderr) == ("A blue cup.\n", True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (["Brand"], "has no value"),
        (["Brand=A", "Brand=B"], "given twice"),
        (["Colour=red"], "It reads: Brand, Product Type."),
        (["Brand=" + "x" * 10_001], "over 10,000 characters"),
        (["Brand=caf\udce9"], "not valid Unicode"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_field_that_cannot_be_used_is_refused_before_any_work(caption_item, fields, message):
    done = caption_item("a.png", *(f"--field={it}" for it in fields))
    assert (done.output, message in str(done.exception)) == ("", True)


def test_a_spreadsheet_is_sent_to_fill_unless_it_came_among_photos(caption, put):
    put({"a.png": "red", "my shop.XLSX": None})
    assert "paracap fill 'my shop.XLSX' --out 'my shop-filled.XLSX'" in caption("my shop.XLSX").exception.hint
    done = caption("a.png", "my shop.XLSX")
    assert (done.exit_code, "A red cup." in done.stdout) == (2, True)
