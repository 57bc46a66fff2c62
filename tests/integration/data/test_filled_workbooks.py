"""A workbook's blank descriptions change, and nothing else in it does."""

import io
import re
from zipfile import ZipFile

import openpyxl
import pytest
from openpyxl.drawing.image import Image
from openpyxl.styles import Alignment, Font

from paracap.core.settings.schema import DataSettings
from paracap.data.catalogue import Catalogue

TEXT = "=A1 & <b> é"
SHEET = "xl/worksheets/sheet2.xml"


def members(content):
    with ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def cells(content):
    book = openpyxl.load_workbook(io.BytesIO(content))
    return {(sheet.title, it.coordinate): it.value for sheet in book for row in sheet for it in row if it.value}


@pytest.fixture
def book(folder):
    """Its table starts at B2, and column C is empty."""
    folder.add(photos=[f"{name}.png" for name in "abcdef"])
    book = openpyxl.Workbook()
    book.active.append(["id", "description"])
    book.active.append(["Kitchen"])
    sheet = book.create_sheet("Items")
    sheet.append(["Spring"])
    for name, text in [("image", "description"), ("a.png", "Ours."), *((f"{it}.png", None) for it in "bcdef")]:
        sheet.append([None, name, None, text, "size" if name == "image" else 1.5])
    sheet["D4"].font, sheet["E4"], sheet["D6"] = Font(bold=True), "=LEN(D4)", '=IF(A1="","x","")'
    sheet.column_dimensions["D"].alignment = Alignment(wrap_text=True)
    sheet.merge_cells("D7:D8")
    sheet.add_image(Image(folder.path / "a.png"), "G1")
    book.save(content := io.BytesIO())
    return content.getvalue()


def fill(folder, content, everything=False):
    catalogue = Catalogue(folder.add({"t.xlsx": content}).path / "t.xlsx", DataSettings(path="t.xlsx"), everything)
    for blank in catalogue.blanks:
        catalogue.put_draft(blank, TEXT)
    catalogue.save(out := folder.path / "out.xlsx")
    return out.read_bytes(), [issue.problem for issue in catalogue.unwritten]


def test_other_sheets_styles_formulas_and_pictures_stay(folder, book):
    filled, problems = fill(folder, book)
    assert problems == ["its cell holds a formula", "its cell is merged into another"]
    assert cells(filled) == cells(book) | {("Items", name): TEXT for name in ("D4", "D5", "D7")}
    assert members(filled) | {SHEET: b""} == members(book) | {SHEET: b""}
    written = re.compile(rb'<c r="D[457]"[^>]*?(/>|>.*?</c>)')
    assert written.sub(b"", members(filled)[SHEET]) == written.sub(b"", members(book)[SHEET])
    sheet = openpyxl.load_workbook(io.BytesIO(filled))["Items"]
    assert (sheet["D4"].data_type, sheet["D4"].font.bold, sheet["D5"].alignment.wrap_text) == ("s", True, True)


def test_all_adds_a_column_inside_the_sheets_range(folder, book):
    sheet = openpyxl.load_workbook(io.BytesIO(fill(folder, book, everything=True)[0]), read_only=True)["Items"]
    assert [row[-1] for row in sheet.values][:4] == [None, "paracap_draft", TEXT, None]


def test_prefixed_tags_and_unnumbered_rows_are_followed_and_excel_is_told_to_recalculate(folder, book):
    parts = members(book) | {"xl/calcChain.xml": b"<calcChain/>"}
    parts["xl/workbook.xml"] = parts["xl/workbook.xml"].replace(b' fullCalcOnLoad="1"', b"")
    unnumbered = re.sub(rb'<row r="\d+"', b"<row", parts[SHEET])
    parts[SHEET] = re.sub(rb"<(/?)(?=\w)", rb"<\1x:", unnumbered).replace(b" xmlns=", b" xmlns:x=")
    with ZipFile(other := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    filled, _ = fill(folder, other.getvalue())
    assert cells(filled) == cells(book) | {("Items", name): TEXT for name in ("D4", "D5", "D7")}
    assert b'fullCalcOnLoad="1"' in members(filled)["xl/workbook.xml"]
