import pytest

from paracap.files import read_json_lines, replacing_folder, write_json_lines


def test_a_failed_write_leaves_the_old_output_and_nothing_else(tmp_path):
    def write(text, fail):
        with replacing_folder(tmp_path / "out") as draft:
            (draft / "file").write_text(text)
            if fail:
                raise OSError("disk full")

    write("first", fail=False)
    write("second", fail=False)
    with pytest.raises(OSError, match="disk full"):
        write("third", fail=True)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert (tmp_path / "out" / "file").read_text() == "second"


def test_json_lines_keep_every_kind_of_line_break(tmp_path):
    rows = ["a\nb\rc\u2028d\x85e\ff", "g"]
    write_json_lines(tmp_path / "rows", rows)
    assert read_json_lines(tmp_path / "rows") == rows
