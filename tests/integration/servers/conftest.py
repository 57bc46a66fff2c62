"""A team's servers on loopback, set up as infra/compose.yaml sets them up: each wants a password.

PARACAP_TEST_SERVERS may name a folder with the environments mlflow/ and prefect/, to try other releases of those.
"""

import os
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
from werkzeug.security import generate_password_hash

from paracap.core.environment import turn_off_telemetry

# Old and new releases of the servers report to their makers unless they are told not to.
turn_off_telemetry()

PASSWORD = secrets.token_hex(12)
BUCKET = "paracap"
OTHER_RELEASES = os.environ.get("PARACAP_TEST_SERVERS")


def program(name, *folders):
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return Path(found).resolve() if found else pytest.skip(f"{name} is not installed (see docs/development.md)")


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
def team_mlflow(tmp_path_factory, postgres, s3):
    """The variables that lead to it, as its administrator. The account `reader` has the same password."""
    folder, (port,) = tmp_path_factory.mktemp("mlflow"), free_ports(1)
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///accounts.db\n"
        f"admin_username = admin\nadmin_password = {PASSWORD}\n"
    )
    command = [server_program("mlflow"), "server", "--app-name=basic-auth", "--host=127.0.0.1", f"--port={port}"]
    driver = "psycopg2" if OTHER_RELEASES else "psycopg"  # MLflow 2 has no other.
    command += [f"--backend-store-uri=postgresql+{driver}://paracap@127.0.0.1:{postgres}/mlflow", "--workers=1"]
    command += [f"--artifacts-destination=s3://{BUCKET}/mlflow"]
    variables = s3 | {
        "PATH": f"{command[0].parent}{os.pathsep}{os.environ['PATH']}",
        "PGPASSWORD": PASSWORD,
        "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
        "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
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
def team_prefect(tmp_path_factory, postgres):
    """The variables that lead to it."""
    folder, (port,) = tmp_path_factory.mktemp("prefect"), free_ports(1)
    command = [server_program("prefect"), "server", "start", "--host=127.0.0.1", f"--port={port}", "--no-ui"]
    variables = {
        "PGPASSWORD": PASSWORD,
        "PREFECT_HOME": str(folder),
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"postgresql+asyncpg://paracap@127.0.0.1:{postgres}/prefect",
        "PREFECT_SERVER_API_AUTH_STRING": f"admin:{PASSWORD}",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    }
    api = f"http://127.0.0.1:{port}/api"
    with running(command, folder, lambda: httpx.get(f"{api}/health", trust_env=False).is_success, variables):
        yield {"PREFECT_API_URL": api, "PREFECT_API_AUTH_STRING": f"admin:{PASSWORD}"}
