"""Shared servers on loopback, started with the commands and variables in infra/compose.yaml.

PARACAP_TEST_SERVERS may name a folder with the environments mlflow/ and prefect/, to try other releases of those.
"""

import os
import re
import secrets
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import boto3
import httpx
import psutil
import pytest
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from ruamel.yaml import YAML
from werkzeug.security import generate_password_hash

from paracap.core.environment import turn_off_telemetry

# Old and new releases of the servers report to their makers unless they are told not to.
turn_off_telemetry()

PASSWORD = f"x{secrets.token_hex(12)}"  # YAML would read digits alone as a number.
BUCKET = "paracap"
OTHER_RELEASES = os.environ.get("PARACAP_TEST_SERVERS")


def program(name, *folders):
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).resolve() if found else pytest.skip(f"{name} is not installed (see docs/development.md)")


def from_compose(service, replacements):
    """Its command and its variables, with the containers' addresses replaced and a password for each blank."""
    text = (Path(__file__).parents[3] / "infra" / "compose.yaml").read_text()
    for old, new in ({"--host=0.0.0.0": "--host=127.0.0.1"} | replacements).items():
        assert old in text
        text = text.replace(old, new)
    text = re.sub(r"\$\{\w+:\?.*?\}", PASSWORD, re.sub(r"\$\{\w+:-(.*?)\}", r"\1", text))
    found = YAML(typ="safe").load(text)["services"][service]
    name, *arguments = found["command"].split() if isinstance(found["command"], str) else found["command"]
    assert "--host=127.0.0.1" in arguments
    return [server_program(name), *arguments], found["environment"]


def server_program(name):
    return Path(OTHER_RELEASES, name, "bin", name) if OTHER_RELEASES else Path(sys.executable).with_name(name)


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(command, folder, is_ready, variables=None, **options):
    ours = ("AWS_", "MLFLOW_", "PG", "PREFECT_")
    quiet = ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_MODEL_CATALOG_URI", "PREFECT_SERVER_ANALYTICS_ENABLED")
    inherited = {name: value for name, value in os.environ.items() if name in quiet or not name.startswith(ours)}
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            command, cwd=folder, env=inherited | (variables or {}), stdout=log, stderr=log, **options
        )
        try:
            for _ in range(1200):
                with suppress(httpx.HTTPError, BotoCoreError, ClientError):
                    if process.poll() is not None or is_ready():
                        break
                time.sleep(0.25)
            log.seek(0)
            assert process.poll() is None, log.read()
            yield
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [*process.children(recursive=True), process]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
            process.wait()


@pytest.fixture
def restored_environment(monkeypatch):
    """For code that sets variables itself."""
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture(scope="module")
def postgres():
    """Its port. It has the databases mlflow and prefect."""
    tools = program("initdb", *sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)).parent
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        make = [
            tools / "initdb",
            "--username=paracap",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "data",
        ]
        subprocess.run([*make, "--encoding=UTF8"], cwd=folder, user=user, check=True, capture_output=True)

        def create(name):
            command = [tools / "createdb", "-h", "127.0.0.1", "-p", str(port), "-U", "paracap", name]
            return not subprocess.run(command, env={"PGPASSWORD": PASSWORD}, capture_output=True).returncode

        command = [tools / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", str(port), "-k", ""]
        with running(command, folder, lambda: create("mlflow"), user=user):
            assert create("prefect")
            yield port


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """The variables that lead to it."""
    folder, weed = tmp_path_factory.mktemp("s3"), program("weed")
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "paracap",
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    client = boto3.client(
        "s3",
        "us-east-1",
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        aws_access_key_id="paracap",
        aws_secret_access_key=PASSWORD,
        config=Config(retries={"total_max_attempts": 1}, defaults_mode="legacy"),
    )
    command = [weed, "server", "-s3", "-dir=.", "-ip=127.0.0.1", "-s3.port.iceberg=0", "-volume.max=0"]
    command += ["-master.volumeSizeLimitMB=64", "-volume.minFreeSpace=100MiB"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    with running(command, folder, lambda: client.create_bucket(Bucket=BUCKET), variables):
        yield variables


@pytest.fixture(scope="module")
def shared_mlflow(tmp_path_factory, postgres, s3):
    """The variables that lead to it, as its administrator. The account `reader` has the same password."""
    folder, (port,) = tmp_path_factory.mktemp("mlflow"), free_ports(1)
    command, variables = from_compose("mlflow", {"5000": str(port), "@postgres/": f"@127.0.0.1:{postgres}/"})
    variables |= s3 | {"PATH": f"{command[0].parent}{os.pathsep}{os.environ['PATH']}"}
    variables["MLFLOW_AUTH_CONFIG_PATH"] = "auth.ini"  # So that every release treats `reader` alike.
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///accounts.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\n"
    )
    if OTHER_RELEASES:  # MLflow 2 has no paracap beside it, no checks of hosts and origins, and only the older driver.
        flags = [it.replace("paracap-basic", "basic").replace("psycopg", "psycopg2") for it in command[1:]]
        command[1:] = [it.replace("workers=2", "workers=1") for it in flags if "allowed" not in it]
    uri = f"http://127.0.0.1:{port}"
    with running(command, folder, lambda: httpx.get(f"{uri}/health", trust_env=False).is_success, variables):
        users, reader = f"{uri}/api/2.0/mlflow/users/create", {"username": "reader", "password": PASSWORD}
        httpx.post(users, json=reader, auth=("admin", PASSWORD), trust_env=False, timeout=120).raise_for_status()
        # The server's own hash is slow on purpose, and it is checked at every request.
        with closing(sqlite3.connect(folder / "accounts.db")) as accounts, accounts:
            accounts.execute(
                "UPDATE users SET password_hash = ?", [generate_password_hash(PASSWORD, "pbkdf2:sha256:1")]
            )
        yield {"MLFLOW_TRACKING_URI": uri, "MLFLOW_TRACKING_USERNAME": "admin", "MLFLOW_TRACKING_PASSWORD": PASSWORD}


@pytest.fixture(scope="module")
def shared_prefect(tmp_path_factory, postgres):
    """The variables that lead to it."""
    folder, (port,) = tmp_path_factory.mktemp("prefect"), free_ports(1)
    places = {"4200": str(port), "@postgres/": f"@127.0.0.1:{postgres}/", "/home/paracap/ui": str(folder / "ui")}
    command, variables = from_compose("prefect", places)
    if OTHER_RELEASES:  # They have no paracap beside them.
        command = [server_program("prefect"), "server", "start", "--host=127.0.0.1", f"--port={port}"]
    variables |= {"PREFECT_HOME": str(folder), "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false"}
    api = f"http://127.0.0.1:{port}/api"
    with running(command, folder, lambda: httpx.get(f"{api}/health", trust_env=False).is_success, variables):
        yield {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": f"admin:{PASSWORD}"}
