"""What can be checked of the compose files without a Docker engine."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from paracap.pipeline.scaffold import create_workspace

ROOT = Path(__file__).parents[3]
INFRA = ROOT / "infra"
REQUIRED = re.findall(r"(?m)^(\w+)=$", (INFRA / "env.example").read_text())


def contents(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.name != ".env"}


def compose(*files, **values):
    if not (program := shutil.which("docker-compose")):
        pytest.skip("docker-compose is not installed (see docs/development.md)")
    filled = {name: f"value-of-{name}" for name in REQUIRED} | {"PARACAP_SOURCE": str(ROOT), "PARACAP_STACK": "shop"}
    values = filled | values
    command = [program, "--env-file", os.devnull, *(f"--file={name}" for name in ("compose.yaml", *files))]
    return subprocess.run([*command, "config", "--format=json"], cwd=INFRA, env=values, capture_output=True, text=True)


def services(*files, **values):
    done = compose(*files, **values)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_init_writes_the_repositorys_infra_and_keeps_a_projects_own(tmp_path):
    assert contents(create_workspace(tmp_path / "new", "demo", None, None).root / "infra") == contents(INFRA)
    assert subprocess.run(["git", "check-ignore", "--quiet", "infra/.env"], cwd=tmp_path / "new").returncode == 0
    (tmp_path / "old" / "infra").mkdir(parents=True)
    (tmp_path / "old" / "infra" / "Dockerfile").write_text("mine")
    create_workspace(tmp_path / "old", "demo", None, None)
    assert contents(tmp_path / "old" / "infra") == contents(INFRA) | {"Dockerfile": "mine"}


@pytest.mark.parametrize("name", REQUIRED)
def test_nothing_starts_while_a_password_is_blank(name):
    done = compose(**{name: ""})
    assert done.returncode
    assert f"{name} is missing a value" in done.stderr


def test_every_password_is_the_users_own():
    secret = re.compile(r"PASSWORD|SECRET|TOKEN|AUTH_STRING")
    found = [it for each in services().values() for it in each["environment"].items() if secret.search(it[0])]
    assert len(found) > 10
    assert [name for name, value in found if "value-of-" not in value] == []


@pytest.mark.parametrize(("values", "address"), [({}, "127.0.0.1"), ({"PARACAP_BIND": "0.0.0.0"}, "0.0.0.0")])
def test_ports_are_on_loopback_unless_told_otherwise(values, address):
    ports = {name: port["host_ip"] for name, each in services(**values).items() for port in each.get("ports", [])}
    assert ports == dict.fromkeys(["storage", "mlflow", "prefect", "serve"], address)


def test_each_server_asks_for_its_password_and_storage_opens_no_other_port():
    found = services()
    assert "--app-name=paracap-basic-auth" in found["mlflow"]["command"]
    assert found["prefect"]["environment"]["PREFECT_SERVER_API_AUTH_STRING"] == "admin:value-of-PREFECT_PASSWORD"
    assert [flag for flag in found["storage"]["command"] if "ip" in flag] == ["-ip=127.0.0.1"]


def test_only_the_worker_takes_the_gpu_image():
    built = {name: it for name, it in services("compose.gpu.yaml").items() if "build" in it}
    targets = {name: it["build"]["target"] for name, it in built.items() if "target" in it["build"]}
    assert targets.pop("worker") == "gpu"
    assert set(targets.values()) == {"cpu"}
    assert re.findall(r"FROM base AS (\w+)", (INFRA / "Dockerfile").read_text()) == ["gpu", "cpu"]
