"""`paracap up` from start to Ctrl-C, with its real servers and one real retraining. test_retrain.py has the cases."""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from base64 import b64encode
from contextlib import ExitStack

import httpx
import numpy as np
import psutil
import pytest
from colour_service import until
from filelock import FileLock

from paracap.core.errors import ParacapError
from paracap.core.files import write_text
from paracap.core.processes import is_alive
from paracap.core.settings.params import edit_params
from paracap.data.demo.recipe import generate
from paracap.flows import up as command
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.champion_file import read_champion
from paracap.registry.versions import open_registry

SMALL = ["model.policy=fc", "model.width=16", "train.objective=xe"]
SMALL += ["train.epochs=1", "train.max_tokens=20", "decode.max_tokens=20", "decode.beam=1"]
SMALL += ["schedule.cron=null", "schedule.settle_seconds=0"]


def free_ports():
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)]


class Up:
    def __init__(self, workspace, folder, web):
        self.workspace, self.web, self.log, self.ports = workspace, web, folder / "up.log", free_ports()
        self.mlflow, self.prefect = (f"http://127.0.0.1:{port}" for port in self.ports)
        flags = [f"--mlflow-port={self.ports[0]}", f"--prefect-port={self.ports[1]}"]
        # No Java, since METEOR takes longer to start than this model does to train.
        (folder / "bin").mkdir()
        (folder / "bin" / "git").symlink_to(shutil.which("git"))
        env = os.environ | {"JAVA_HOME": str(folder), "PATH": str(folder / "bin")}
        with self.log.open("w") as log:
            arguments = [sys.executable, "-m", "paracap", "up", *flags]
            self.process = psutil.Popen(arguments, cwd=workspace.root, stdout=log, stderr=subprocess.STDOUT, env=env)

    def wait_for(self, condition):
        for _ in range(1200):
            if found := condition():
                return found
            with pytest.raises(psutil.TimeoutExpired):  # It must go on running.
                self.process.wait(0.5)
        pytest.fail(self.log.read_text())

    def sign_in(self):
        self.secret = (self.workspace.state / "up.secret").read_text()
        self.mlflow_login = {"Authorization": f"Bearer {self.secret}"}
        self.prefect_login = {"Authorization": f"Basic {b64encode(self.secret.encode()).decode()}"}

    def read(self, kind, **filters):
        def answer():
            # 503 says that SQLite is busy, and Prefect's own client retries too.
            it = self.web.post(f"{self.prefect}/api/{kind}/filter", json=filters, headers=self.prefect_login)
            return it.status_code != 503 and it

        return until(answer).raise_for_status().json()

    def schedule(self, seconds):
        file = self.workspace.params_file
        write_text(file, edit_params(file, [f"schedule.interval_seconds={seconds}"]))


@pytest.fixture
def running(tmp_path, webhook):
    (tmp_path / "demo.json").write_text('{"scenes": 40}')
    generate(tmp_path / "demo.json", tmp_path / "data")
    (tmp_path / "data" / "scenes.json").unlink()
    (tmp_path / "features").mkdir()  # Imported ones, so that no encoder is exported.
    for number, photo in enumerate(sorted((tmp_path / "data" / "images").iterdir())):
        np.savez(tmp_path / "features" / photo.stem, features=np.random.default_rng(number).random((2, 4)))
    settings = [*SMALL, f"features.encoder={tmp_path / 'features'}"]
    workspace = create_workspace(tmp_path / "our shop", str(tmp_path / "data"), None, "demo", settings)
    with httpx.Client(timeout=120, trust_env=False, verify=False) as web:
        started = Up(workspace, tmp_path, web)
        yield started
    if started.process.poll() is None:
        started.process.terminate()
        started.process.wait()
    print(started.log.read_text())


def check_access(up):
    """The servers answer only on loopback, only with the secret, and only to their own pages."""
    for page, login, route in [
        (up.mlflow, up.mlflow_login, "/api/2.0/mlflow/registered-models/search"),
        (up.prefect, up.prefect_login, "/api/hello"),
    ]:
        assert page in up.log.read_text()
        assert "<html" in up.web.get(page, headers=login, follow_redirects=True).text
        assert [up.web.get(page + route, headers=it).status_code for it in ({}, login)] == [401, 200]
        for foreign in ({"Host": "example.com"}, {"Origin": "http://localhost:1"}):
            assert up.web.get(page + route, headers=login | foreign).status_code in (400, 403)
    # The sign-in page leaves the secret where Prefect's UI looks for it.
    key = re.search(rb'setItem\("([^"]+)"', up.web.get(f"{up.prefect}/signin").content)[1]
    assert any(key in file.read_bytes() for file in up.workspace.state.glob("prefect/ui/v2/**/*.js"))
    # Every route by which Prefect would fetch its catalogues from GitHub is answered here.
    routes = up.web.get(f"{up.prefect}/api/openapi.json", headers=up.prefect_login).json()["paths"]
    assert [it for it in routes if "collections" in it] == ["/collections/views/{view}"]
    assert up.web.get(f"{up.prefect}/api/collections/views/unknown", headers=up.prefect_login).json() == {}
    descendants = up.process.children(recursive=True)
    assert {it.laddr.ip for process in descendants for it in process.net_connections()} == {"127.0.0.1"}
    assert not any(up.secret in " ".join(process.cmdline()) for process in descendants)


def check_scheduled_retraining(up):
    """A schedule that is set meanwhile fires, and leaves a version with each stage's log and a summary."""
    up.schedule(3)
    up.wait_for(lambda: "[split]" in up.log.read_text())
    up.schedule("null")
    up.wait_for(lambda: re.search(r"Version 1 of .* champion\.|Retraining (failed|crashed)", up.log.read_text()))
    ended = {"state": {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED"]}}}
    run = up.wait_for(lambda: up.read("flow_runs", flow_runs=ended, sort="START_TIME_ASC"))[0]
    assert (run["auto_scheduled"], run["state_name"]) == (True, "Completed")
    ours = {"flow_run_id": {"any_": [run["id"]]}}
    (line,) = (it for it in up.read("logs", logs=ours) if it["message"].startswith("Epoch 1 of 1"))
    assert up.read("task_runs", task_runs={"id": {"any_": [line["task_run_id"]]}})[0]["name"] == "train"
    with open_registry(up.workspace) as registry:
        (version,) = registry.versions()
    (summary,) = up.read("artifacts", artifacts=ours)
    assert re.search(rf"{up.mlflow}/#/experiments/\d+/runs/{version.run_id}", summary["data"])


def check_promotion_in_mlflow(up, heard):
    """An alias that is moved in MLflow is reported as a promotion, and reaches the tracked file."""
    with open_registry(up.workspace) as registry:
        first = registry.client.get_model_version(registry.name, "1")
        registry.client.create_model_version(registry.name, first.source, first.run_id, first.tags)
    alias = {"name": registry.name, "alias": "champion", "version": "2"}
    url = f"{up.mlflow}/api/2.0/mlflow/registered-models/alias"
    up.web.post(url, json=alias, headers=up.mlflow_login).raise_for_status()
    up.wait_for(lambda: ("promotion", 2) in [(it["event"], it.get("version")) for it in heard])
    up.wait_for(lambda: getattr(read_champion(up.workspace, registry.name), "version", None) == 2)


def check_login_of_other_commands(up):
    """paracap replaces a stale login for its own server."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", up.mlflow)
        for name in ("TOKEN", "USERNAME", "PASSWORD"):
            patch.setenv(f"MLFLOW_TRACKING_{name}", "stale")
        with open_registry(up.workspace) as registry:
            assert registry.with_alias("champion").version == 2


def check_ctrl_c(up):
    """It stops everything, and no file keeps the secret."""
    descendants = up.process.children(recursive=True)
    up.process.send_signal(signal.SIGINT)
    assert up.process.wait(timeout=120) == 0
    until(lambda: not any(is_alive(process.pid) for process in descendants))
    assert "Traceback" not in up.log.read_text()
    kept = [up.log, *(file for file in up.workspace.root.rglob("*") if file.is_file())]
    assert [file for file in kept if up.secret.encode() in file.read_bytes()] == []


def test_from_its_start_to_ctrl_c(running, webhook):
    running.wait_for(lambda: "Ready." in running.log.read_text())
    running.sign_in()
    check_access(running)
    check_scheduled_retraining(running)
    check_promotion_in_mlflow(running, webhook.heard)
    check_login_of_other_commands(running)
    check_ctrl_c(running)


def test_a_taken_port_or_a_second_start_is_refused(tmp_path, monkeypatch):
    workspace, (free, _) = create_workspace(tmp_path, "demo", None, None), free_ports()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(ParacapError, match=rf"(?s)Port {port} .*in use.*--prefect-port"):
            command.up(workspace, free, port)
        with FileLock(workspace.state / "up.lock"), pytest.raises(ParacapError, match="already running"):
            command.up(workspace, free, port)
