import sys

import pytest

from paracap.core import plugins
from paracap.core.errors import ParacapError


@pytest.fixture
def root(tmp_path):
    (tmp_path / "own_package").mkdir()
    return tmp_path


def load(root, source):
    (root / "own_package" / "style.py").write_text(source)
    plugins.add_search_path(root, ["own_package.style:Mine"])
    return plugins.load_class("own_package.style:Mine", "some.setting", dict)


@pytest.mark.parametrize("name", ["One", "Another"])
def test_a_class_beside_params_is_found_and_not_an_earlier_tests(root, name):
    assert load(root, f"class {name}(dict): pass\nMine = {name}").__name__ == name


def test_built_in_names_leave_the_search_path_alone(root):
    plugins.add_search_path(root, ["cider", "google/siglip2", "https://host/model", "a:b:c", ":b"])
    assert str(root) not in sys.path


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class Other: pass", r"style\.py has no Mine"),
        ("class Mine: pass", "not a subclass of dict"),
        ("class Mine(:", "SyntaxError"),
        ("import no_such_library", "No module named 'no_such_library'"),
    ],
)
def test_a_fault_names_the_setting(root, source, message):
    with pytest.raises(ParacapError, match=message) as caught:
        load(root, source)
    assert "some.setting" in caught.value.cause


def test_a_traceback_holds_only_the_users_frames(root):
    with pytest.raises(ParacapError, match="ZeroDivisionError") as caught:
        load(root, "def fail():\n    1 / 0\nfail()")
    files = [line for line in caught.value.cause.splitlines() if line.startswith("  File")]
    assert ["style.py" in line for line in files] == [True, True]


def test_a_missing_module_says_where_to_put_it():
    with pytest.raises(ParacapError, match=r"Put own_package/style\.py beside params\.yaml"):
        plugins.load("own_package.style:Mine", "some.setting")


def test_source_files_follow_imports_without_running_them(root):
    (root / "mine.py").write_text("import numpy, helper\nraise SystemExit")
    (root / "helper.py").write_text("from own_package.style import x\nimport mine")
    (root / "own_package" / "style.py").write_text("def broken(:")
    (root / "cider.py").write_text("")
    found = plugins.source_files(root, ["mine:Mine", "cider", "numpy:mean"])
    assert [source.name for source in found] == ["helper.py", "mine.py", "own_package"]
