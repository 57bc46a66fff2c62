import io
import json

import pyarrow
import pyarrow.parquet
import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError

PHOTOS = [f"{number}.png" for number in range(100)]
TABLE = "image,caption\n" + "".join(f"{name},A grey square.\n" for name in PHOTOS)


def check(folder, *options):
    return CliRunner().invoke(app, ["check", str(folder.path), *options])


def printed(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def folder(folder):
    return folder.add(photos=PHOTOS)


def test_each_problem_is_listed_with_its_file_and_row(folder):
    rows = ["gone.png,A.", "broken.png,A.", "../out.png,A.", f"1.png,{'a' * 20_001}", "2.png,", "copy.png,A."]
    files = {"broken.png": "no photo", "copy.png": folder.photo("0.png"), "../out.png": folder.photo("out")}
    folder.add({"t.csv": TABLE + "\n".join([*rows, "3.png,A  grey square."])} | files, photos=["new.png"])
    before = {path: path.read_bytes() for path in folder.path.iterdir()}
    result = check(folder)
    assert result.exit_code == 0
    for line in [
        "Usable: 100 photos with 102 texts.",
        "t.csv, line 102: the photo gone.png is missing",
        "t.csv, line 103: the photo broken.png cannot be read: it is none of JPEG",
        "t.csv, line 104: the photo ../out.png lies outside the photo folder",
        "t.csv, line 105: its text has 20,001 characters, and the limit is 20,000",
        "t.csv, line 106: the text for 2.png is empty",
        "t.csv, line 107: copy.png is a duplicate of 0.png (t.csv, line 2)",
        "t.csv, line 108: the text for 3.png is a duplicate of t.csv, line 5",
        "Photos that no row names (1):\n  new.png",
    ]:
        assert line in result.stdout
    assert {path: path.read_bytes() for path in folder.path.iterdir()} == before


def test_lengths_and_coverage_are_by_split(folder):
    rows = ["0.png,A cat.,train", "1.png,A big red dog.,train", "2.png,A cow.,val", "3.png,No no no no no.,val"]
    folder.add({"t.csv": "image,caption,split\n" + "\n".join(rows)})
    lines = [" ".join(line.split()) for line in check(folder, "--set", "data.min_word_count=2").stdout.splitlines()]
    assert {"Tokens, shortest 3 3 -", "Tokens, longest 5 6 -", "Vocabulary coverage 50.0% 33.3% -"} <= set(lines)


def test_records_are_in_input_order_even_from_data_too_small_to_train_on(folder):
    folder.add({"t.csv": 'image,caption\nin/a.png,"Один\n  два"\n1.png,\n0.png,Two.\nin/a.png,Three.\n'}, ["in/a.png"])
    result = check(folder, "--records")
    assert result.exit_code == 0
    assert [(it["image"], it["text"]) for it in printed(result)] == [
        ("a.png", "Один два"),
        ("0.png", "Two."),
        ("a.png", "Three."),
    ]
    assert "too little to train on" in check(folder).stdout


def test_a_copy_in_a_second_split_is_rejected(folder):
    folder.add({"t.csv": "image,caption,split\n0.png,A.,val\ncopy.png,B.,test\n", "copy.png": folder.photo("0.png")})
    result = check(folder, "--records")
    assert printed(result) == [{"image": "0.png", "text": "A.", "split": "val"}]
    assert "line 3: copy.png would be in test" in result.stderr


def test_many_bad_rows_stop_it_but_photos_without_a_text_do_not(folder):
    assert check(folder.add({"t.csv": TABLE + "later.png,\n" * 500})).exit_code == 0
    error = check(folder.add({"t.csv": TABLE + "gone.png,A.\n" * 6})).exception
    assert isinstance(error, ParacapError)
    assert "6 of 106 texts cannot be used, which is more than 5%" in error.cause
    assert check(folder, "--set", "data.max_bad_share=0.1").exit_code == 0


def test_a_part_of_the_stanford_set_is_no_error(folder):
    rows = [{"image_id": id_, "paragraph": "A square."} for id_ in range(10)]
    result = check(folder.add({"paragraphs_v1.json": rows}, photos=["0.jpg"]))
    assert (result.exit_code, "9 more photos are listed but absent" in result.stdout) == (0, True)


def test_odd_characters_neither_reach_the_terminal_nor_the_model(folder):
    folder.add({"t.json": [{"image": "\x1b[2J.png", "text": "A."}, {"image": "0.png", "text": "Half \ud83d"}]})
    output = check(folder).stdout
    assert "the photo \\x1b[2J.png is missing" in output
    assert "entry 2: its text has a character that is not valid Unicode" in output


def test_photos_inside_a_parquet_file_are_unpacked(folder):
    cells = [{"bytes": folder.photo("a"), "path": "../a.png"}, {"bytes": folder.photo("b"), "path": None}]
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"image": cell, "text": "A."} for cell in cells]), buffer)
    result = check(folder.add({"part.parquet": buffer.getvalue(), "0.txt": "B."}), "--records")
    assert [row["image"] for row in printed(result)] == ["a.png", "part-2", "0.png"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.encoding=ansi-ish", "is not an encoding"),
        ("train.epochs=2", "no use here"),
        ("data.colum=a", "no setting"),
    ],
)
def test_a_bad_setting_is_named(folder, setting, message):
    assert message in check(folder, "--set", setting).exception.cause
