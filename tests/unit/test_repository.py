"""Things that the repository has to say twice, held equal."""

import tomllib
from pathlib import Path
from typing import get_args

from ruamel.yaml import YAML

from paracap.core.settings.params import FIELDS, SECTIONS, read_params
from paracap.core.settings.schema import POLICY_NAMES
from paracap.policies.storage import POLICIES
from paracap.training.recipes import RECIPES

ROOT = Path(__file__).parents[2]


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
