"""Workbooks, which are read in a process of their own."""

import io
import struct
import zipfile
from contextlib import suppress

import openpyxl
import pytest

from paracap.core.errors import ParacapError
from paracap.data.readers.workbook_process import merged_cells
from paracap.reporting.score import score


def archive(parts):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return buffer.getvalue()


def cell(text="", rows=1):
    spans = f'table:number-rows-spanned="{rows}"'
    return f'<table:table-cell office:value-type="string" {spans}><text:p>{text}</text:p></table:table-cell>'


def gap(columns):
    return f'<table:table-cell table:number-columns-repeated="{columns}"/>'


def row(*cells, times=1):
    return f'<table:table-row table:number-rows-repeated="{times}">{"".join(cells)}</table:table-row>'


def ods(*rows):
    names = " ".join(
        f'xmlns:{it}="urn:oasis:names:tc:opendocument:xmlns:{it}:1.0"' for it in ("office", "table", "text")
    )
    body = f'<office:spreadsheet><table:table table:name="Texts">{"".join(rows)}</table:table></office:spreadsheet>'
    content = f"<office:document-content {names}><office:body>{body}</office:body></office:document-content>"
    return archive(
        {
            "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
            "META-INF/manifest.xml": "<manifest/>",
            "content.xml": content,
        }
    )


def xlsx(stray):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for cells in ("image", "caption"), ("a.jpg", "A hat."):
        book.active.append(cells)
    book.active[stray] = "x"
    book.save(buffer)
    return buffer.getvalue()


@pytest.fixture
def folder(folder):
    return folder.add(photos=["a.jpg", "b.jpg", "c.jpg"])


def test_a_merged_cell_of_an_ods_counts_for_each_of_its_rows(folder):
    covered = '<table:covered-table-cell table:number-columns-repeated="{}"/>'.format
    content = ods(
        row(gap(5), times=3),
        row(gap(2), cell("image"), cell("caption"), cell("split")),
        row(gap(2), cell("a.jpg"), cell("Both.", rows=2), cell("test", rows=3)),
        row(gap(2), cell("b.jpg"), covered(2)),
        row(gap(2), cell("c.jpg"), cell("Its own."), covered(1)),
    )
    assert folder.add({"t.ods": content}).records("text", "split", "origin") == [
        (text, "test", f"t.ods, row {number}") for number, text in enumerate(["Both.", "Both.", "Its own."], 5)
    ]


def test_the_merged_cells_of_an_xlsb():
    def record(kind, data):
        return bytes([kind & 0x7F | 0x80, kind >> 7, len(data) & 0x7F | 0x80, len(data) >> 7]) + data

    def string(text):
        return struct.pack("<I", len(text)) + text.encode("utf-16-le")

    parts = {
        "xl/workbook.bin": record(156, bytes(8) + string("rId4") + string("Été")),
        "xl/_rels/workbook.bin.rels": '<all><link Id="rId4" Target="worksheets/sheet9.bin"/></all>',
        "xl/worksheets/sheet9.bin": record(148, bytes(300)) + record(176, struct.pack("<4I", 1, 3, 2, 2)),
    }
    assert merged_cells(zipfile.ZipFile(io.BytesIO(archive(parts)))) == {"Été": [(1, 3, 2)]}


@pytest.mark.parametrize("stray", ["XFD3", "C50000"])
def test_a_stray_cell_changes_nothing(folder, stray):
    assert folder.add({"t.xlsx": xlsx(stray)}).records() == [("a.jpg", "A hat.")]


@pytest.mark.parametrize(
    "content",
    [
        xlsx("XFD5000"),
        xlsx("XFD1048576"),
        ods(row(cell("image"), cell("caption")), row(gap(1), times=5000), row(gap(16_000), cell("x"))),
    ],
    ids=["xlsx", "last cell", "ods"],
)
def test_one_that_would_exhaust_memory_is_refused(folder, monkeypatch, content):
    monkeypatch.setattr("paracap.data.readers.workbook.MEMORY_BYTES", 10**8)
    with pytest.raises(ParacapError, match="stray cell"):
        folder.add({"t.xlsx": content}).read()


def test_a_workbook_is_read_past_its_notes_and_title(folder):
    records = [("a.jpg", "A café, open."), ("a.jpg", 'A "雪",\n\t|;.'), ("b.jpg", "A dog.")]
    rows = [["Our photos"], [], [None, "Photo", "Description"], *([None, *record] for record in records)]
    folder.add({"texts.xlsx": folder.workbook(Notes=[["Read me"]], Texts=rows), "~$texts.xlsx": b"\0lock"})
    assert folder.records() == records
    assert folder.records("origin")[0] == ("texts.xlsx, sheet Texts, row 4",)


def test_a_merged_cell_counts_for_each_of_its_rows_and_a_hidden_sheet_for_none(folder):
    book = openpyxl.Workbook()
    for sheet in book.active, book.create_sheet("Old"):
        for row in [("image", "caption"), ("a.jpg", "Both."), ("b.jpg", None)]:
            sheet.append(row)
    book.active.merge_cells("B2:B3")
    book["Old"].sheet_state = "hidden"
    book.save(folder.path / "texts.xlsx")
    assert folder.records() == [("a.jpg", "Both."), ("b.jpg", "Both.")]


def test_sheets_named_after_splits(folder):
    sheets = {split: [("image", "text"), (f"{split}.jpg", "A.")] for split in ("Train", "Test")}
    folder.add({"t.xlsx": folder.workbook(**sheets)}, photos=["Train.jpg", "Test.jpg"])
    assert folder.records("split") == [("train",), ("test",)]


def test_numbers_are_ids(folder):
    rows = [("Object Number", "Description"), (17, "Jug."), (1970.12, "Cup.")]
    folder.add({"t.xlsx": folder.workbook(Objects=rows)}, ["00017.jpg", "1970.12.tif"])
    assert folder.records() == [("00017.jpg", "Jug."), ("1970.12.tif", "Cup.")]


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("share", [0.01, 0.2, 0.4, 0.6, 0.8, 0.95, 0.99])
def test_a_damaged_workbook_is_read_or_refused_and_never_crashes(folder, share, cut):
    content = xlsx("C1")
    at = int(share * len(content))
    folder.add({"t.xlsx": content[:at] + (b"" if cut else b"\xff\xff\xff" + content[at + 3 :])})
    with pytest.raises(ParacapError, match="cannot be read as a workbook") if cut else suppress(ParacapError):
        assert folder.records() == [("a.jpg", "A hat.")]


@pytest.mark.parametrize("names", [("caption", "prediction"), ("ground_truth", "model_output")], ids="+".join)
def test_score_takes_each_side_from_a_workbook(folder, names):
    rows = [("image", *names), ("a.jpg", "A red hat", "A big hat")]
    file = folder.add({"t.xlsx": folder.workbook(Results=rows)}).path / "t.xlsx"
    assert score(file, file, metrics="bleu_1")["bleu_1"] == pytest.approx(200 / 3)
