import re
import shutil
import socket
import sqlite3
import threading
from base64 import b64encode
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import huggingface_hub.constants
import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.addresses import publishing
from paracap.core.workspace import Workspace
from paracap.inference import cuda
from paracap.registry import databases

LOGIN = "me:secret"


@pytest.fixture
def server():
    """Stands in for the hub, and under /shared for servers that want a login."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            is_known = self.headers["Authorization"] == f"Basic {b64encode(LOGIN.encode()).decode()}"
            status = 404 if "no-such" in self.path else 200 if is_known or "shared" not in self.path else 401
            self.send_response(status)
            self.send_header("Content-Type", "application/json" if "/api/" in self.path else "text/html")
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(b"{}" if "/api/" in self.path and status == 200 else b"Some text.")

        do_HEAD = do_POST = do_GET  # noqa: N815

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.host = [], f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def doctor(tmp_path, monkeypatch, server, restored_environment):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(cuda, "find_gpu", lambda: None)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=5e9))
    address = f"http://{server.host}/{{repo_id}}/resolve/{{revision}}/{{filename}}"
    for name, value in {"HF_HUB_CACHE": str(tmp_path / "hub"), "HUGGINGFACE_CO_URL_TEMPLATE": address}.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)

    def doctor():
        def everything():
            return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

        before, done = everything(), CliRunner().invoke(app, ["doctor"], catch_exceptions=False)
        assert everything() == before
        rows = re.findall(r"(?m)^(ok|absent|BROKEN) +(.+?)  +(.*(?:\n {26}.*)*)", done.stdout)
        broken = {subject: said for state, subject, said in rows if state == "BROKEN"}
        assert done.exit_code == bool(broken)
        assert all("\n" in said for said in broken.values()), "Each has its hint."
        return SimpleNamespace(states={it: state for state, it, _ in rows}, broken=broken, text=done.stdout)

    return doctor


@pytest.fixture
def workspace(tmp_path, doctor):
    workspace = Workspace(tmp_path / "here", tmp_path / "here")
    workspace.dvc_file.write_text("vars:\n  - paracap_workspace: 1\n")
    names = "names: {model: shop, experiment: shop, deployment: shop}"
    workspace.params_file.write_text(f"{names}\ndata: {{path: .}}\nfeatures: {{encoder: some/eyes}}\n")
    return workspace


def test_outside_a_workspace_what_is_absent_is_not_broken_and_nobody_is_asked(doctor, server):
    absent = dict.fromkeys(["GPU", "Java", "Workspace", "Encoder"], "absent")
    assert doctor().states == absent | {"ONNX Runtime": "ok", "Disk": "ok"}
    assert server.asked == []


def test_a_broken_machine(doctor, tmp_path, monkeypatch):
    (tmp_path / "java").write_text("#!/bin/sh\necho 'No runtime.' >&2; exit 1")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e8))
    monkeypatch.setattr(cuda, "find_gpu", lambda: cuda.Gpu(11, (8, 0)))
    monkeypatch.setattr("paracap.pipeline.doctor.COUNT_GPUS", "import no_torch")
    broken = doctor().broken
    assert list(broken) == ["GPU", "ONNX Runtime", "Java", "Disk"]
    assert "Upgrade the NVIDIA driver" in broken["ONNX Runtime"]
    assert "No runtime." in broken["Java"]
    assert "0.2 GB" in broken["Disk"]


def test_the_encoder_is_reachable_or_downloaded_or_neither(doctor, workspace, server, tmp_path):
    assert (doctor().states["Encoder"], server.asked) == ("absent", ["/some/eyes/resolve/main/config.json"])
    kept = tmp_path / "hub" / "models--some--eyes"
    for name in ("refs/main", "snapshots/abc/config.json", "snapshots/abc/model.safetensors"):
        (kept / name).parent.mkdir(parents=True, exist_ok=True)
        (kept / name).write_text("abc")
    assert (doctor().states["Encoder"], len(server.asked)) == ("ok", 1)
    workspace.params_file.write_text(workspace.params_file.read_text().replace("eyes", "no-such"))
    assert list(doctor().broken) == ["Encoder"]


def test_each_checker_and_the_judge_are_checked_too(doctor, workspace):
    (workspace.root / "own").mkdir()
    for name in ("config.json", "model.safetensors"):
        (workspace.root / "own" / name).touch()
    models = "decode: {checker: Salesforce/blip-vqa-base}\nevaluate: {checker: own, judge: some/no-such}\n"
    workspace.params_file.write_text(workspace.params_file.read_text() + models)
    found = doctor()
    assert (found.states["decode.checker"], list(found.broken)) == ("absent", ["evaluate.checker", "evaluate.judge"])
    assert "no calibration" in found.broken["evaluate.checker"]
    (workspace.root / "own" / "calibration.json").write_text('{"slope": 1, "intercept": 0}')
    assert doctor().states["evaluate.checker"] == "ok"


def test_only_the_downloads_need_room_for_the_models(doctor, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3e9))
    assert doctor().broken["Disk"].startswith("There is only 3.0 GB for downloads (HF_HOME).")


def test_a_mistake_in_the_settings_and_a_damaged_page_are_both_found(doctor, workspace):
    databases.Database(databases.MLFLOW, workspace.mlflow_database).ensure()
    with closing(sqlite3.connect(workspace.mlflow_database)) as database:
        database.execute("CREATE TABLE on_the_last_page AS SELECT 1")
    assert doctor().states["MLflow database"] == "ok"
    workspace.mlflow_database.write_bytes(workspace.mlflow_database.read_bytes()[:-4096] + bytes(4096))
    workspace.params_file.write_text(workspace.params_file.read_text() + "train: {epoch: 3}\n")
    broken = doctor().broken
    assert list(broken) == ["Workspace", "MLflow database"]
    assert "is damaged" in broken["MLflow database"]


def test_servers_and_their_logins(doctor, server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{LOGIN}@{server.host}/shared")
    monkeypatch.setenv("PREFECT_API_URL", f"http://{server.host}/shared/api")
    found = doctor()
    assert (found.states["MLflow server"], "secret" in found.text) == ("ok", False)
    assert "PREFECT_API_AUTH_STRING" in found.broken["Prefect server"]
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", LOGIN)
    assert not doctor().broken
    monkeypatch.setenv("PREFECT_API_URL", f"http://{server.host}/shared")
    assert "end in /api" in doctor().broken["Prefect server"]
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"http://me:wrong@{server.host}/shared")
    assert "MLFLOW_TRACKING_PASSWORD" in doctor().broken["MLflow registry"]


def test_servers_that_are_silent(doctor, workspace, server, monkeypatch):
    with publishing(workspace, {"mlflow": f"http://{server.host}"}, "key"):
        assert doctor().states["paracap up"] == "ok"
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://{LOGIN}@{host}")
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", f"postgresql+psycopg://{LOGIN}@{host}/registry")
        monkeypatch.setenv("PREFECT_API_URL", f"http://{LOGIN}@{host}/api")
        with publishing(workspace, {"mlflow": f"http://{host}"}, "key"):
            found = doctor()
    assert list(found.broken) == ["MLflow server", "MLflow registry", "Prefect server", "paracap up"]
    assert "secret" not in found.text
