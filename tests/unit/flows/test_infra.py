"""What the Dockerfile says, which can be checked without a Docker engine."""

import re
import tomllib
from pathlib import Path

from paracap.core.environment import NO_TELEMETRY

ROOT = Path(__file__).parents[3]
INFRA = ROOT / "infra"


def test_the_images_take_paracap_from_a_clone_and_report_to_nobody():
    text = (INFRA / "Dockerfile").read_text()
    installs = re.findall(r"pip install (.*)", text)
    assert len(installs) == 3
    assert not any("paracap" in line for line in installs)
    copied = [name for line in re.findall(r"COPY --from=paracap (.*) \S+", text) for name in line.split()]
    assert {"pyproject.toml", "src", "components", "flows"} <= set(copied)
    assert all((ROOT / name).exists() for name in copied)
    assert NO_TELEMETRY.items() <= dict(re.findall(r'(\w+)="?(\w*)', text)).items()


def test_both_images_have_every_extra_that_users_can_install():
    extras = set(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]) - {"dev"}
    installed = re.findall(r"'\.\[(.*?)\]'", (INFRA / "Dockerfile").read_text())
    assert [set(it.split(",")) for it in installed] == [extras] * 2
