"""The table of stages, held to the components, the settings and the repository's own dvc.yaml."""

import ast
import shutil
from pathlib import Path

import grimp
import pytest

from paracap.core.settings.params import FIELDS, SECTIONS, read_yaml
from paracap.core.workspace import Workspace
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.pipeline.stages import STAGES, upstream

ROOT = Path(__file__).parents[3]
# These start a stage and record it, and have no say in what it writes.
BOOKKEEPING = {"pipeline", "registry"}


@pytest.fixture(scope="module")
def library():
    return grimp.build_graph("paracap", cache_dir=None)


def packages_reached(library, component):
    nodes = ast.walk(ast.parse((ROOT / "components" / f"{component}.py").read_bytes()))
    imports = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    names = {name for it in imports for name in (it.module, *(f"{it.module}.{alias.name}" for alias in it.names))}
    found, waiting = set(), names & library.modules
    while waiting := {it for it in waiting - found if it != "paracap" and it.split(".")[1] not in BOOKKEEPING}:
        found |= waiting
        waiting = {imported for module in waiting for imported in library.find_modules_directly_imported_by(module)}
    return {module.split(".")[1] for module in found}


@pytest.mark.parametrize("name", [name for name, stage in STAGES.items() if stage.deps and stage.outs])
def test_a_stage_lists_the_packages_that_its_component_reaches(library, name):
    assert STAGES[name].packages == " ".join(sorted(packages_reached(library, name)))


def test_a_trial_runs_no_package_that_its_stages_do_not_list(library):
    assert packages_reached(library, "trial") <= {it for stage in STAGES.values() for it in stage.packages.split()}


def test_the_repositorys_dvc_file_is_what_the_table_gives(tmp_path):
    """`paracap stage scan` brings it up to date."""
    shutil.copy(ROOT / "params.yaml", tmp_path)
    (tmp_path / "src" / "paracap").mkdir(parents=True)
    update_dvc_file(Workspace(tmp_path, tmp_path))
    assert update_dvc_file(Workspace(tmp_path, tmp_path)) == []
    own, expected = (read_yaml(folder / "dvc.yaml") for folder in (ROOT, tmp_path))
    for entry in (*own["stages"].values(), *expected["stages"].values()):
        entry.get("deps", []).sort()
    assert own == expected


def test_each_stage_has_a_component_and_each_section_one_stage():
    assert {path.stem for path in (ROOT / "components").glob("[!_]*.py")} == {*STAGES, "trial"}
    watched = [section for stage in STAGES.values() for section in stage.sections]
    assert sorted([*watched, "compute", "mlflow", "gate", "schedule", "serve"]) == sorted(SECTIONS)
    assert {setting for stage in STAGES.values() for setting in stage.plugin_settings} <= set(FIELDS)


def test_each_stage_comes_after_those_that_it_reads():
    assert all(set(upstream(name)) <= set(list(STAGES)[:index]) for index, name in enumerate(STAGES))
