import os
import shutil
import socket
import sys
import time
from contextlib import suppress

import psutil
import pytest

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


class MlflowServer:
    """A real one on loopback, which a test can stop and start again."""

    def __init__(self, folder):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.uri = f"http://127.0.0.1:{self.port}"
        self.folder = folder
        Database(MLFLOW, folder / "mlflow.db").ensure()

    def start(self):
        command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port)]
        environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        environment.pop("MLFLOW_TRACKING_URI", None)
        self.process = psutil.Popen([*command, "--workers", "1"], cwd=self.folder, env=environment)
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
