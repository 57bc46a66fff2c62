import os

import pytest

from paracap.core.files import read_json_lines, replacing, replacing_folder, write_json_lines, write_text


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


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o755])
def test_what_is_replaced_keeps_its_permissions_and_not_its_date(tmp_path, mode):
    text, other, folder = tmp_path / "text", tmp_path / "other", tmp_path / "folder"
    folder.mkdir(0o700)
    for file in text, other:
        file.touch()
        file.chmod(mode)
        os.utime(file, (0, 0))
    write_text(text, "new")
    with replacing(other) as draft, replacing_folder(folder):
        draft.write_bytes(b"new")
    assert [path.stat().st_mode & 0o777 for path in (text, other, folder)] == [mode, mode, 0o700]
    assert [(file.read_text(), file.stat().st_mtime > 0) for file in (text, other)] == [("new", True)] * 2


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    write_text(tmp_path / "new", "")
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_json_lines_keep_every_kind_of_line_break(tmp_path):
    rows = ["a\nb\rc\u2028d\x85e\ff", "g"]
    write_json_lines(tmp_path / "rows", rows)
    assert read_json_lines(tmp_path / "rows") == rows
