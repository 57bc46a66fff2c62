"""Each format, saved in each ordinary way, gives the same records or a message that names the cause."""

import io
import json
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest

from paracap.core.errors import ParacapError
from paracap.data.readers import read_source

CLEAN = 'image,caption\nx/a.jpg,"A café, open."\nx/a.jpg,Tables.\nb.jpg,A dog.\n'
RECORDS = [("x/a.jpg", "A café, open."), ("x/a.jpg", "Tables."), ("b.jpg", "A dog.")]
ROWS = [{"image": image, "caption": text} for image, text in RECORDS]
LISTS = {"x/a.jpg": ["A café, open.", "Tables."], "b.jpg": ["A dog."]}
TOKENS = "x/a.jpg#0\tA café, open.\nx/a.jpg#1\tTables.\nb.jpg#0\tA dog.\n"
COCO = {
    "info": {"description": "Ours"},
    "images": [{"id": 2, "file_name": "b.jpg"}, {"id": 1, "file_name": "x/a.jpg"}],
    "annotations": [{"id": 1, "image_id": id_, "caption": row[1]} for id_, row in zip([1, 1, 2], RECORDS, strict=True)],
}
KARPATHY = [
    {"filepath": "x", "filename": "a.jpg", "split": "restval", "sentences": [{"raw": t} for t in LISTS["x/a.jpg"]]},
    {"filename": "b.jpg", "split": "test", "sentences": [{"raw": "A dog.", "tokens": ["a", "dog"]}]},
]


def parquet(rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), buffer)
    return buffer.getvalue()


def short(value):
    return repr(value)[:40]


@pytest.fixture
def folder(folder):
    return folder.add(photos=["images/x/a.jpg", "images/b.jpg"])


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-32")),
        CLEAN.replace("b.jpg", "\ufeffimage,caption\nb.jpg"),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n,\n", ",\n")),
        CLEAN.replace("x/", "x\\"),
        CLEAN.replace("x/", "C:\\Users\\Zoë\\x\\"),
        CLEAN.replace("a.jpg", "A.JPG"),
        CLEAN.replace(".jpg", ""),
        CLEAN.replace("Tables.\n", "Tables.\nimage,caption\n"),
        CLEAN.replace("image,caption", "Our photos\n\n File Name , CAPTION"),
        unicodedata.normalize("NFD", CLEAN),
        "sep=;\nimage;caption\nx/a.jpg;A café, open.\nx/a.jpg;Tables.\nb.jpg;A dog.",
        "caption\timage\nA café, open.\tx/a.jpg\nTables.\tx/a.jpg\nA dog.\tb.jpg",
        "image_name| comment_number| comment\nx/a.jpg| 0| A café, open.\nx/a.jpg| 1| Tables.\nb.jpg| 0| A dog.",
        "image;Caption 1;Caption 2\nx/a.jpg;A café, open.;Tables.\nb.jpg;A dog.;",
        "image;captions\nx/a.jpg;['A café, open.', 'Tables.']\nb.jpg;A dog.",
        "image;caption;description\nx/a.jpg;;A café, open.\nx/a.jpg;;Tables.\nb.jpg;;A dog.",
    ],
    ids=short,
)
def test_a_csv_file_reads_the_same_however_it_was_saved(folder, content):
    assert [text for _, text in folder.add({"texts.csv": content}).records()] == [text for _, text in RECORDS]
    source = folder.read()
    assert [source.images / record.image for record in source.records] == [
        folder.path / "images" / image for image, _ in RECORDS
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("captions.txt", CLEAN),
        ("misnamed.xls", CLEAN),
        ("Flickr8k.token.txt", TOKENS),
        ("results.token", TOKENS.replace("\n", "\r\n").encode("utf-16")),
        ("bare.tsv", "".join(f"{image}\t{text}\n" for image, text in RECORDS)),
        ("rows.json", ROWS),
        ("rows.json", json.dumps(ROWS, indent=2, ensure_ascii=False).encode("utf-8-sig")),
        ("rows.json", {"version": 1, "products": ROWS}),
        ("metadata.jsonl", "\n\n".join(json.dumps({"File_Name": image, "text": text}) for image, text in RECORDS)),
        ("mapping.json", LISTS),
        ("mapping.json", {image: {"captions": texts} for image, texts in LISTS.items()}),
        ("pandas.json", {key: {str(at): row[key] for at, row in enumerate(ROWS)} for key in ROWS[0]}),
        ("pandas.json", {"columns": ["image", "caption"], "index": [0, 1, 2], "data": RECORDS}),
        ("annotations/captions.json", COCO),
        ("dataset_coco.json", {"dataset": "coco", "images": KARPATHY}),
        ("metadata.parquet", parquet(ROWS)),
        ("metadata.parquet", parquet([{"image": {"path": image}, "captions": LISTS[image]} for image in LISTS])),
    ],
    ids=short,
)
def test_every_format_gives_the_same_records(folder, name, content):
    assert folder.add({name: content}).records() == RECORDS
    assert folder.records(data=name, images="images") == RECORDS


def test_a_token_file_loses_a_spreadsheets_quotes_and_keeps_its_own(folder):
    folder.add({"t.token": '"b.jpg#0"\t"A ""dog"", sitting."\nb.jpg#1\t" Stop " says a " sign "\n'})
    assert folder.records("text") == [('A "dog", sitting.',), ('" Stop " says a " sign "',)]


def test_an_older_encoding_is_read_once_it_is_named(folder):
    folder.add({"old.csv": CLEAN.encode("cp1252"), "new.csv": CLEAN})
    assert folder.records(encoding="cp1252") == RECORDS * 2


def test_rows_keep_their_line_split_and_group(folder):
    folder.add({"texts.csv": 'image,caption,Set,Patient\nx/a.jpg,"One.\nTwo.",Dev,p1\nb.jpg,Three.,,\n'})
    assert folder.records("text", "split", "group", "origin", group="patient") == [
        ("One.\nTwo.", "val", "p1", "texts.csv, line 2"),
        ("Three.", None, None, "texts.csv, line 4"),
    ]


def test_a_column_named_set_need_not_be_a_split(folder):
    assert (
        folder.add({"texts.csv": "image,caption,set\nb.jpg,A.,test\nb.jpg,B.,Summer\n"}).records("split")
        == [(None,)] * 2
    )


def test_columns_with_other_names_are_named_in_the_settings(folder):
    folder.add({"texts.txt": "Фото;Текст;Часть;caption\nb.jpg;Собака.;test;A dog.\n"})
    named = {"image_column": "фото", "text_column": "Текст", "split_column": "Часть"}
    assert folder.records("image", "text", "split", **named) == [("b.jpg", "Собака.", "test")]


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        ("t.csv", "image,caption\nb.jpg,Red, round.\n", "line 2: it has more cells"),
        ("t.csv", "image,caption,notes\nb.jpg,Red, round.,\n", "line 2: it has more cells"),
        ("t.csv", "image,caption,notes\nb.jpg,Red, round.\n", "line 2: its text seems to go on"),
        ("t.csv", "image,caption,notes,year\nb.jpg,In Paris, France, at night\n", "line 2: its text seems to go on"),
        ("t.csv", "image,caption,notes,year\nb.jpg,It is 1,200 mm long.\n", "line 2: its text seems to go on"),
        ("t.csv", "image, caption, notes\nb.jpg, Red, and round.\n", "line 2: its text seems to go on"),
        ("t.csv", "image;caption;notes\nb.jpg;Red; it is round.\n", "line 2: its text seems to go on"),
        ("t.csv", "image,alt\nb.jpg|x/a.jpg,From the front\n", "line 2: it has 2 photos"),
        ("t.csv", "image,caption\nThe rest of a broken line\n", "line 2: it has only one cell"),
        ("t.csv", "image,caption\n,Lost.\n", "line 2: it names no photo"),
        ("t.csv", "image,caption,split\nb.jpg,Odd.,later\n", "line 2: its split is 'later'"),
        ("t.csv", "image,caption\nb.jpg,#N/A\n", "line 2: its text is the spreadsheet error #N/A"),
        ("t.csv", f"image,caption\nb.jpg,{'a' * 1_000_001}\n", "line 2: it has a cell of 1,000,001 characters"),
        ("t.token", "b.jpg#0\tOne\tTwo\n", "line 1: it is not a photo's name, one tab"),
        ("t.json", [{"image": "b.jpg", "caption": {"en": "A dog."}}], "entry 1: it holds an object"),
        ("t.json", [{"image": "b.jpg", "caption": True}], "entry 1: it holds True"),
        ("t.parquet", parquet([{"image": "b.jpg", "caption": b"A dog."}]), "row 1: it holds bytes"),
    ],
    ids=short,
)
def test_a_row_that_would_be_misread_is_rejected(folder, name, content, problem):
    source = folder.add({name: content}).read()
    assert source.records == []
    assert [f"{name}, {problem}" in str(issue) for issue in source.rejected] == [True]


@pytest.mark.parametrize(
    "rows",
    [
        "image,caption,notes\nb.jpg,A dog,to check.\n",
        'image,caption,notes\nb.jpg,"A dog", to check.\n',
        "image,caption,price\nb.jpg,A dog, 12.50\n",
        "image,caption,notes\nb.jpg, A dog, checked\n",
        "image, caption, notes\nb.jpg, A dog, checked\n",
        "image,title,caption,notes\nb.jpg,Rex,A dog\nb.jpg,Rex,A dog,checked\n",
        "caption,image,notes\nA dog, b.jpg,\n",
        "image,caption,notes\n" + "b.jpg,A dog, checked\n" * 10,
    ],
)
def test_a_cell_after_the_text_is_not_taken_for_its_end(folder, rows):
    assert set(folder.add({"t.csv": rows}).records()) == {("b.jpg", "A dog")}


def test_a_coco_caption_for_an_unlisted_image_is_rejected(folder):
    source = folder.add({"c.json": COCO | {"images": COCO["images"][1:]}}).read()
    assert list(map(str, source.rejected)) == ["c.json, annotation 3: its image_id, 2, is not in the list of images"]


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("t.csv", "Title\nnr;words\n1;hello\n", {}, "columns seem to be: 'nr', 'words'"),
        ("t.csv", "", {}, "It is empty"),
        ("t.csv", CLEAN.encode("cp1252"), {}, "line 2, is not UTF-8"),
        ("t.txt", CLEAN.encode("cp1252"), {}, "line 2, is not UTF-8"),
        ("t.csv", "image,caption\nb.jpg,A\0.\n", {}, "line 2, holds a NUL"),
        ("t.csv", 'image,caption\na.jpg,"Never closed\nb.jpg,A dog.\n', {}, "line 2, is not valid CSV"),
        ("t.csv", 'image,caption\na.jpg,"Not closed\nb.jpg,A ruler of 12"\n', {}, "line 2, .* opens a quote"),
        ("t.csv", "image,caption,caption\na.jpg,One,Two\n", {}, "several columns named caption"),
        ("t.csv", "image,caption,description\nb.jpg,One,Two\n", {}, "'caption' or 'description'(?s:.*)text_column"),
        ("t.csv", "image,photo,text\nb.jpg,x/a.jpg,One\n", {}, "'image' or 'photo'(?s:.*)image_column"),
        ("t.csv", CLEAN, {"group": "patient"}, "no column 'patient'"),
        ("t.csv", CLEAN, {"text_column": "words"}, "one of: 'image', 'caption'"),
        ("t.jsonl", '{"image": "b.jpg", "text": "A."}\n{"image": \n', {}, "not valid JSON.*line 3"),
        ("t.json", '{"b.jpg": "One.", "b.jpg": "Two."}', {}, "the key 'b.jpg' twice"),
        ("t.json", "[" * 51 + "]" * 51, {}, "nested more than 50 deep"),
        ("t.json", "[" * 100_000, {}, "nested more than 50 deep"),
        ("t.json", {"image": ["b.jpg"], "caption": ["One.", "Two."]}, {}, "differ in length"),
        ("t.json", COCO | {"images": [{"id": 1, "file_name": name} for name in LISTS]}, {}, "have one id"),
        ("t.parquet", parquet(ROWS)[:-20], {}, "cannot be read as Parquet"),
        ("notes.txt", "Nothing here.", {}, "No texts were found in .*, which holds 2 photos"),
    ],
    ids=short,
)
def test_a_file_that_cannot_be_read_says_why(folder, name, content, options, message):
    with pytest.raises(ParacapError, match=message):
        folder.add({name: content}).read(**options)


def test_too_large_a_file_is_refused_packed_or_not(folder, monkeypatch):
    with (folder.path / "t.csv").open("wb") as file:
        file.truncate(2_100_000_000)
    with pytest.raises(ParacapError, match=r"t\.csv holds 2\.1 GB, and the limit"):
        folder.read()
    folder.add({"t.xlsx": folder.workbook(Texts=[["image", "caption"]] * 5000)})
    monkeypatch.setattr("paracap.data.limits.MAX_FILE_BYTES", 2 * (folder.path / "t.xlsx").stat().st_size)
    with pytest.raises(ParacapError, match="the limit for a file of texts"):
        folder.read("t.xlsx")


def test_the_stanford_layout_keeps_an_ids_first_paragraph(folder):
    rows = [{"image_id": id_, "paragraph": text} for id_, text in [(1, "First."), (1, "Second."), (2.0, "Other.")]]
    lists = {"train_split.json": [1], "val_split.json": [], "test_split.json": [2]}
    folder.add({"paragraphs_v1.json": rows} | lists, photos=["images/1.jpg", "images/2.jpg"])
    assert folder.records("image", "text", "split") == [("1.jpg", "First.", "train"), ("2.jpg", "Other.", "test")]

    (folder.path / "val_split.json").unlink()
    with pytest.raises(ParacapError, match=r"lacks val_split\.json"):
        folder.read()


def test_the_real_sets_are_read_whole_with_their_splits(real_data):
    splits = [record.split for record in read_source(real_data / "stanford").records]
    assert [splits.count(split) for split in ("train", "val", "test")] == [14_575, 2_487, 2_489]
    flickr = read_source(real_data / "flickr8k")
    splits = [record.split for record in flickr.records]
    assert ([splits.count("train"), splits.count("val")], len(splits)) == ([30_000, 5_000], 35_000)
    assert (flickr.rejected, flickr.images.name) == ([], "images")
