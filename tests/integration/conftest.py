import os
import shutil
import socket
import sys
import time
from contextlib import suppress
from copy import deepcopy
from functools import cache
from pkgutil import resolve_name

import psutil
import pytest
from dvc.utils.serialize import parse_yaml

from paracap.registry.databases import MLFLOW, Database

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
STAY_ON_LOOPBACK = [
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
# Facts about the machine and its packages, each of which takes up to a second to work out.
CONSTANTS = [
    "mlflow.store.db.utils._get_latest_schema_revision",
    "paracap.pipeline.estimate._core_flops",
    "paracap.registry.provenance._requirements",
    "torch.onnx._internal.exporter._registration.ONNXRegistry.from_torchlib",
]


@pytest.fixture(scope="session", autouse=True)
def no_repeated_work():
    """A command does these a few times, but pytest's process stands in for hundreds. Other processes are untouched."""
    parsed = cache(parse_yaml)

    def parse_once(text, path, typ="safe"):
        return deepcopy(parsed(text, path)) if typ == "safe" else parse_yaml(text, path, typ)

    with pytest.MonkeyPatch.context() as patch:
        for name in CONSTANTS:
            patch.setattr(name, staticmethod(cache(resolve_name(name))))
        for module in ("dvc.utils.serialize", "dvc.utils.serialize._yaml"):
            patch.setattr(f"{module}.parse_yaml", parse_once)
        yield


class MlflowServer:
    """A real one on loopback, which a test can stop and start again."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.uri = f"http://127.0.0.1:{self.port}"
        self.folder = folder
        Database(MLFLOW, folder / "mlflow.db").ensure()

    def start(self):
        """As `mlflow server` starts it, which would first take as long again over its own imports."""
        command = [sys.executable, "-m", "uvicorn", "--host", "127.0.0.1", "--port", str(self.port)]
        environment = os.environ | {
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            "_MLFLOW_SERVER_FILE_STORE": "sqlite:///mlflow.db",
            "_MLFLOW_SERVER_ARTIFACT_ROOT": "mlflow-artifacts:/",
            "_MLFLOW_SERVER_ARTIFACT_DESTINATION": "./mlartifacts",
            "_MLFLOW_SERVER_SERVE_ARTIFACTS": "true",
        }
        environment.pop("MLFLOW_TRACKING_URI", None)
        self.process = psutil.Popen([*command, "mlflow.server.fastapi_app:app"], cwd=self.folder, env=environment)
        for _ in range(600):
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.2)

    def stop(self):
        if self.process.poll() is None:
            for process in [*self.process.children(recursive=True), self.process]:
                process.kill()
            self.process.wait()


@pytest.fixture
def mlflow_server(tmp_path_factory):
    server = MlflowServer(tmp_path_factory.mktemp("server"))
    server.start()
    yield server
    server.stop()


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", *STAY_ON_LOOPBACK])
