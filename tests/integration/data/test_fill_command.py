"""`paracap fill`, with a small bundle that names each photo's colour."""

import shutil
from pathlib import Path

import pytest
from colour_service import png
from tests.integration.data.test_downloads import server  # noqa: F401
from typer.testing import CliRunner
from written_bundle import write_bundle

from paracap.cli.app import app
from paracap.components import split
from paracap.data.dataset import load_items
from paracap.data.drafts import LOG
from paracap.inference import captioner
from paracap.pipeline.inputs import scan_data
from paracap.pipeline.scaffold import create_workspace

COLOURS = ("red", "green", "blue")
TABLE = "sku,image,description\nR,red.png,{}\nG,green.png,{}\nB,blue.png,{}\n"
FILLED = TABLE.format(*(f"A {colour} cup." for colour in COLOURS))


@pytest.fixture
def fill(folder, tmp_path, monkeypatch):
    folder.add({f"{colour}.png": png(colour) for colour in COLOURS} | {"t.csv": TABLE.format("", "", "")})
    monkeypatch.chdir(folder.path)

    def fill(*words, sheet="t.csv", out="out.csv", noun="cup", **options):
        if not (bundle := tmp_path / noun).exists():
            write_bundle(bundle, noun, **options)
        return CliRunner().invoke(app, ["fill", str(sheet), "--out", str(out), "--model", str(bundle), *words])

    return fill


@pytest.fixture
def model(monkeypatch):
    """It writes an item at a time, counts them, and is interrupted after `limit`."""
    write = captioner.Captioner.write

    def counting(self, items, decode):
        if counting.written == counting.limit:
            raise KeyboardInterrupt
        counting.written += len(items)
        return write(self, items, decode)

    counting.written, counting.limit = 0, None
    monkeypatch.setattr(captioner, "SEARCH_BATCH", 1)
    monkeypatch.setattr(captioner.Captioner, "write", counting)
    return counting


def test_the_model_is_given_an_items_fields_and_its_readable_photos(fill, folder):
    table = "Handle,Brand,Description,Image\na,Acme,{},bad.png\na,,,blue.png\nb,,{},red.png\nc,,,bad.png\n"
    folder.add({"t.csv": table.format("", ""), "bad.png": b"no photo"})
    done = fill(fields=["brand"], photos=2)
    assert Path("out.csv").read_text() == table.format("A blue Acme.", "A red cup.")
    assert done.exit_code == 2
    assert "Not written (1):\n  t.csv, line 5 (c): the photo bad.png cannot be read" in done.stderr


def test_photos_that_lie_elsewhere_are_asked_for(fill, tmp_path):
    (sheet := tmp_path / "far" / "t.csv").parent.mkdir()
    shutil.copyfile("t.csv", sheet)
    assert "with --images" in fill(sheet=sheet).stderr
    assert (fill("--images", ".", sheet=sheet).exit_code, Path("out.csv").read_text()) == (0, FILLED)


def test_an_interrupted_run_resumes_and_leaves_nothing_behind(fill, model):
    before, model.limit = set(Path().iterdir()), 2
    assert (fill().exit_code, Path("out.csv").exists()) == (130, False)
    model.limit = None
    assert (fill().exit_code, model.written, Path("out.csv").read_text()) == (0, 3, FILLED)
    assert set(Path().iterdir()) - before == {Path("out.csv"), Path(LOG)}


def test_no_draft_of_another_model_or_another_photo_is_reused(fill, model):
    model.limit = 2
    fill(noun="hat")
    model.limit = 4
    fill()
    model.limit = None
    shutil.copyfile("blue.png", "red.png")
    fill()
    assert Path("out.csv").read_text() == FILLED.replace("A red", "A blue")


def test_only_its_own_unedited_output_is_replaced(fill, folder):
    assert [fill().exit_code, fill(noun="hat").exit_code] == [0, 0]
    assert Path("out.csv").read_text() == FILLED.replace("cup", "hat")
    folder.add({"out.csv": FILLED.replace("cup", "hat!")})
    Path("link.csv").symlink_to("t.csv")
    before = {file: file.read_bytes() for file in Path().iterdir()}
    for out, message in [("out.csv", "exists"), ("link.csv", "itself"), ("t.xlsx", "format"), ("new.png", "format")]:
        assert message in fill(out=out).exception.cause
    assert {file: file.read_bytes() for file in Path().iterdir()} == before


def test_only_blank_items_photos_are_fetched_and_a_private_host_needs_leave(fill, folder, server):  # noqa: F811
    server.answers |= {f"/{colour}.jpg": [png(colour)] for colour in COLOURS}
    table = "image_url,text\n{0}/red.jpg,Ours.\n{0}/blue.jpg,{1}\n{0}/gone.jpg,\n"
    sheet = folder.add({"urls/t.csv": table.format(server.url, "")}).path / "urls" / "t.csv"
    assert ("is at a private address" in fill(sheet=sheet).stderr, server.asked) == (True, {})
    assert "the server answered 404" in fill("--set", "data.download=true", sheet=sheet).stderr
    assert Path("out.csv").read_text() == table.format(server.url, "A blue cup.")
    assert set(server.asked) == {"/blue.jpg", "/gone.jpg"}


def test_the_workspace_knows_drafts_that_come_back_without_their_log(fill, folder, tmp_path, monkeypatch):
    rows = "".join(f"P{number},{number}.png,A thing of ours.\n" for number in range(30))
    folder.add({"t.csv": TABLE.format("", "", "") + rows}, [f"{number}.png" for number in range(30)])
    workspace = create_workspace(tmp_path / "model", str(folder.path), None, "demo")
    monkeypatch.chdir(workspace.root)
    data = workspace.settings().data
    scanned = scan_data(workspace, data)
    assert fill(sheet=folder.path / "t.csv", out=tmp_path / "sent" / "out.csv").exit_code == 0
    assert scan_data(workspace, data) == scanned  # Or each fill would be a reason to train again.

    folder.add({"t.csv": (tmp_path / "sent" / "out.csv").read_text().replace("A red cup", "A red mug")})
    split.run(workspace, workspace.settings())
    assert {text for it in load_items(workspace.photos_file) for text in it.references} == {
        "A thing of ours.",
        "A red mug.",
    }
    scanned = scan_data(workspace, data)
    Path(LOG).unlink()
    assert scan_data(workspace, data) != scanned
