"""Things that the repository has to say twice, held equal."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import get_args

from ruamel.yaml import YAML

from paracap.core.settings.params import FIELDS, SECTIONS, read_params
from paracap.core.settings.schema import POLICY_NAMES
from paracap.pipeline.stages import STAGES
from paracap.policies.storage import POLICIES
from paracap.training.recipes import RECIPES

ROOT = Path(__file__).parents[2]
TEMPLATE = ROOT / "src/paracap/pipeline/templates/dvc.yaml"


def test_the_repositorys_stages_are_the_templates_plus_their_source():
    source_line = re.compile(r"^ +- ((?:src|components)/.*)\n", re.MULTILINE)
    own = (ROOT / "dvc.yaml").read_text(encoding="utf-8").replace("      - ${data.images}\n", "")
    assert source_line.sub("", own) == TEMPLATE.read_text(encoding="utf-8")
    assert all((ROOT / path).exists() for path in source_line.findall(own))


def test_each_stage_has_a_component_and_each_section_one_stage():
    stages = YAML().load(TEMPLATE)["stages"]
    assert {name: stage.get("params", []) for name, stage in stages.items()} == STAGES
    assert {path.stem for path in (ROOT / "components").glob("[!_]*.py")} == {*STAGES, "trial"}
    watched = [section for stage in stages.values() for section in stage.get("params", [])]
    assert sorted([*watched, "compute", "mlflow", "gate", "schedule", "serve"]) == sorted(SECTIONS)


def test_the_repositorys_params_are_valid_and_list_every_setting():
    read_params(ROOT / "params.yaml")
    written = YAML().load(ROOT / "params.yaml")
    assert {f"{section}.{key}" for section in SECTIONS for key in written[section]} == set(FIELDS)


def test_the_settings_offer_each_policy_and_objective():
    assert set(get_args(FIELDS["train.objective"].annotation)) == set(RECIPES)
    assert tuple(POLICIES) == POLICY_NAMES


def test_the_wheel_lists_every_package():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {".".join(path.parent.relative_to(ROOT / "src").parts) for path in ROOT.glob("src/**/__init__.py")}
    assert set(listed) == found | {"paracap.components", "paracap.flows"}


def test_help_loads_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "paracap", "--help"], capture_output=True, text=True
    )
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "caption" in done.stdout
    assert "typer" in loaded
    assert loaded.isdisjoint({"numpy", "pydantic", "torch", "mlflow", "dvc", "prefect", "onnxruntime"})
