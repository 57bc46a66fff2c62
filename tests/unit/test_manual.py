"""The README and the manual name only what exists. tests/integration/test_manual.py runs their commands."""

import re
import runpy
import shlex
from pathlib import Path

import pytest
import typer.main

from paracap.cli.app import app
from paracap.core.settings.params import FIELDS, SECTIONS, assign

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REFERENCE = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
COMMANDS = typer.main.get_command(app).commands
FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def code(page):
    """Each line of a shell block, and each piece of inline code."""
    blocks = [text for kind, text in FENCED.findall(page.read_text(encoding="utf-8")) if kind == "sh"]
    return [*"".join(blocks).replace("\\\n", "").splitlines(), *re.findall(r"`([^`]+)`", prose(page))]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def source_text(*folders):
    files = [file for folder in folders for file in (ROOT / folder).rglob("*") if file.suffix in (".py", ".yaml")]
    return "\n".join(file.read_text(encoding="utf-8") for file in files)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        file = page.parent / path if path else page
        assert file.exists(), target
        assert not anchor or anchor in anchors(file), target


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


@each_page
def test_every_command_flag_and_make_target_exists(page):
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for line in code(page):
        if target := re.match(r"make ([\w-]+)", line):
            assert target[1] in targets, line
        if found := re.search(r"(?:^|\s)paracap ([a-z][\w-]*)([^|;&]*)", line.partition(" #")[0]):
            assert found[1] in COMMANDS, line
            flags = {flag for it in COMMANDS[found[1]].params for flag in (*it.opts, *it.secondary_opts)} | {"--help"}
            words = shlex.split(found[2])
            assert {word.partition("=")[0] for word in words if word.startswith("--")} <= flags, line
            assign({}, [word for word in words if re.match(r"[a-z]+\.[\w.:]+=", word)], line)


@each_page
def test_every_setting_and_source_file_exists(page):
    # The gate's tags and the files that stages write are named like settings.
    alike = r"gate\.(verdict|reason|against|added|attempt)|.*\.(db|npy|py|json|md|onnx|yaml|safetensors)"
    folders = [ROOT, ROOT / "src" / "paracap", *(ROOT / "src" / "paracap").glob("*/")]
    for name in code(page):
        if (setting := re.match(rf"({'|'.join(SECTIONS)})\.\w+", name)) and not re.fullmatch(alike, setting[0]):
            assert setting[0] in FIELDS, name
        if re.fullmatch(r"[\w/]+/[a-z_]+\.py", name):
            assert any((folder / name).exists() for folder in folders), name


@pytest.mark.parametrize(("page", "file"), [("training.md", "my_policy.py"), ("evaluation.md", "my_metric.py")])
def test_the_worked_examples_are_the_tested_files(page, file):
    example = (ROOT / "tests" / "examples" / file).read_text(encoding="utf-8")
    assert ("python", f"# {file}\n{example}") in FENCED.findall((ROOT / "docs" / page).read_text(encoding="utf-8"))


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs" / "reference.md").read_text(encoding="utf-8") == REFERENCE["reference"](), "Run `make docs`."


def test_the_reference_knows_exactly_the_sources_variables():
    used = set(re.findall(r"\bPARACAP_[A-Z0-9_]+", source_text("src", "components", "flows", "infra")))
    listed = set(re.findall(r"PARACAP_\w+", " ".join(REFERENCE["VARIABLES"])))
    assert used == listed | REFERENCE["INTERNAL_VARIABLES"], "Update docs/make_reference.py."


def test_every_page_that_the_code_names_exists():
    named = set(re.findall(r"docs/\w+\.md", source_text("src", "components", "flows", "benchmarks", "tests")))
    assert [name for name in named if not (ROOT / name).exists()] == []
