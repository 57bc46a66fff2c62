"""`paracap fill --approved` on a workbook, which is read in a process of its own."""

import openpyxl
from review_shop import Shop
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.data import drafts
from paracap.data.reviews import Decision, ReviewLog

DRAFT, EDIT = "A red cup.", "=A tin.\nIt is red."


def test_a_workbook_gets_the_reviewers_lines_as_text_and_loses_other_drafts(tmp_path, monkeypatch):
    shop, book = Shop(tmp_path).stock(("tin", "red"), ("jar", "red")), openpyxl.Workbook()
    monkeypatch.chdir(shop.workspace.root)
    for row in [("sku", "image", "description"), ("tin", "0-0.png", DRAFT), ("jar", "1-0.png", DRAFT)]:
        book.active.append(row)
    book.save(sheet := shop.folder / "t.xlsx")
    drafts.log_sheet(sheet, sheet, [drafts.Draft((name,), DRAFT) for name in ("tin", "jar")], "shop/1")
    log = ReviewLog(shop.workspace)
    photos = (log.keep_photo(shop.folder / "images/0-0.png"),)
    log.append(Decision(reviewer="first reviewer", action="edit", item="tin", photos=photos, draft=DRAFT, text=EDIT))

    assert CliRunner().invoke(app, ["fill", str(sheet), "--out", "out.xlsx", "--approved"]).exit_code == 0
    _, tin, jar = openpyxl.load_workbook("out.xlsx").active["C"]
    assert (tin.value, tin.data_type, jar.value or "") == (EDIT, "s", "")
