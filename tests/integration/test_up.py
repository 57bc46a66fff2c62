"""`paracap up` with its real servers: data arrives, the schedule fires, and the gate judges.

The tests share one workspace and run in order, as a team's week would.
"""

import csv
import hashlib
import os
import random
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from base64 import b64encode
from contextlib import ExitStack

import httpx
import psutil
import pytest
from mlflow import MlflowClient

from paracap.core.files import read_json, write_text
from paracap.core.processes import is_alive
from paracap.core.settings.params import edit_params
from paracap.data.demo.recipe import generate, load_truth
from paracap.pipeline.scaffold import create_workspace

SMALL = [
    "features.size=32",
    "data.min_word_count=3",
    "teb.epochs=2",
    "model.width=32",
    "train.objective=xe",
    "train.epochs=5",
    "train.batch_size=8",
    "train.learning_rate=0.005",
    "decode.beam=1",
    "gate.promote=auto",
    "gate.max_slowdown=1000",  # No test may depend on the clock.
    "schedule.cron=null",
    "schedule.settle_seconds=1",
    "schedule.warm_start=true",
]
FIRST_TEST, TEST, VAL, FEW = 60, 80, 20, 12


class Team:
    def __init__(self, folder, encoder, heard, patch):
        (folder / "demo.json").write_text('{"scenes": 480}')
        generate(folder / "demo.json", folder / "all")
        # Plainer than the demo's own texts, so that an encoder with random weights sees all that they say.
        scenes = [
            {"image": image, "caption": f"Above is {scene.sky} sky. Below is {scene.ground} ground."}
            for image, scene in load_truth(folder / "all").items()
        ]
        self.test, self.val, self.train = scenes[:TEST], scenes[TEST : TEST + VAL], scenes[TEST + VAL :]
        self.folder, self.heard, self.patch = folder, heard, patch
        self.drop(self.train[:FEW], self.test[:FIRST_TEST])
        settings = [*SMALL, f"features.encoder={encoder}"]
        self.workspace = create_workspace(folder / "our shop", str(folder / "data"), None, "demo", settings)
        self.name = self.workspace.names().model
        with ExitStack() as held:
            ports = [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(2)]
        self.flags = ["--mlflow-port", str(ports[0]), "--prefect-port", str(ports[1])]
        self.mlflow_page, self.prefect_page = (f"http://127.0.0.1:{port}" for port in ports)
        self.log = folder / "up.log"
        self.web = httpx.Client(timeout=120, verify=False)  # Loading certificates takes longer than a request.

    def drop(self, train, test):
        (self.folder / "data").mkdir(exist_ok=True)
        parts = {"train": train, "val": self.val, "test": test}
        rows = [(it["image"], it["caption"], split) for split, part in parts.items() for it in part]
        for image, _, _ in rows:
            shutil.copy(self.folder / "all" / "images" / image, self.folder / "data")
        with (self.folder / "data" / "captions.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("image", "caption", "split"), *rows])

    def set(self, *assignments):
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))

    def paracap(self, *arguments, status=0, **variables):
        command = [sys.executable, "-m", "paracap", *arguments]
        done = subprocess.run(
            command, cwd=self.workspace.root, env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done

    def start(self):
        with self.log.open("w") as log:
            command = [sys.executable, "-m", "paracap", "up", *self.flags]
            # METEOR takes longer to start than these models take to train.
            variables = os.environ | {"JAVA_HOME": str(self.folder), "PATH": str(self.folder / "bin")}
            self.up = psutil.Popen(command, cwd=self.workspace.root, stdout=log, stderr=log, env=variables)
        self.wait_for(lambda: "Ready." in self.log.read_text())
        self.secret = (self.workspace.state / "up.secret").read_text()
        self.login = {"Authorization": f"Basic {b64encode(self.secret.encode()).decode()}"}

    @property
    def mlflow(self):
        """As the manual has a script log in."""
        self.patch.setenv("MLFLOW_TRACKING_TOKEN", self.secret)
        return MlflowClient(self.mlflow_page, self.mlflow_page)

    def wait_for(self, condition):
        for _ in range(900):
            if found := condition():
                return found
            assert self.up.poll() is None, self.log.read_text()
            time.sleep(1)
        pytest.fail(self.log.read_text())

    def stop(self, how):
        family = self.up.children(recursive=True)
        self.up.send_signal(how)
        status = self.up.wait(timeout=120)
        psutil.wait_procs(family, timeout=60)
        assert not [process for process in family if is_alive(process.pid)]
        return status

    def prefect(self, route, **body):
        # 503 says that SQLite is busy, and Prefect's own client tries again too.
        address = f"{self.prefect_page}/api/{route}"
        while (answer := self.web.post(address, json=body, headers=self.login)).status_code == 503:
            time.sleep(0.5)
        return answer.raise_for_status().json()

    def runs(self, *states):
        found = self.prefect(
            "flow_runs/filter", sort="EXPECTED_START_TIME_ASC", flow_runs={"state": {"type": {"any_": states}}}
        )
        return [run for run in found if run["start_time"]]

    def ask(self, meanwhile=lambda: None):
        """Start a run as Prefect's UI does, and return it once it has ended."""
        run = self.create_run()
        meanwhile()
        return self.wait_for(lambda: [it for it in self.runs("COMPLETED", "FAILED") if it["id"] == run["id"]])[0]

    def create_run(self):
        return self.prefect(f"deployments/{self.prefect('deployments/filter')[0]['id']}/create_flow_run")

    def tags(self, version):
        return self.mlflow.get_model_version(self.name, str(version)).tags

    def aliases(self):
        return {alias: int(number) for alias, number in self.mlflow.get_registered_model(self.name).aliases.items()}

    def last_heard(self):
        return self.heard[-1]["event"], self.heard[-1].get("version")


@pytest.fixture(scope="module")
def team(tmp_path_factory, tiny_encoder, webhook):
    with pytest.MonkeyPatch.context() as patch:
        team = Team(tmp_path_factory.mktemp("up"), tiny_encoder, webhook.heard, patch)
        (team.folder / "bin").mkdir()
        (team.folder / "bin" / "git").symlink_to(shutil.which("git"))
        team.start()
        with team.web:
            yield team
        if team.up.poll() is None:
            team.stop(signal.SIGTERM)


def test_it_prints_addresses_that_answer_only_on_loopback_and_only_with_the_secret(team):
    mlflow_login = {"Authorization": f"Bearer {team.secret}"}
    for page, login, route in [
        (team.mlflow_page, mlflow_login, "/api/2.0/mlflow/registered-models/search"),
        (team.prefect_page, team.login, "/api/collections/views/aggregate-worker-metadata"),
    ]:
        assert page in team.log.read_text()
        assert "<html" in team.web.get(page, headers=login, follow_redirects=True).text
        assert [team.web.get(page + route, headers=it).status_code for it in ({}, login)] == [401, 200]
        for foreign in ({"Host": "example.com"}, {"Origin": "http://localhost:1"}):
            assert team.web.get(page + route, headers=login | foreign).status_code in (400, 403)
    # The sign-in page leaves the secret where Prefect's UI looks for it.
    key = re.search(rb'setItem\(("[^"]+")', team.web.get(f"{team.prefect_page}/signin").content)[1].strip(b'"')
    assert any(key in file.read_bytes() for file in team.workspace.state.glob("prefect/ui/v2/**/*.js"))
    family = team.up.children(recursive=True)
    assert {it.laddr.ip for process in family for it in process.net_connections()} == {"127.0.0.1"}
    assert not any(team.secret in " ".join(process.cmdline()) for process in family)
    assert "already running" in team.paracap("up", status=2).stderr


def test_the_first_run_makes_a_version_with_each_stages_log_and_a_summary(team):
    run = team.ask()
    assert run["state"]["message"].startswith(f"Version 1 of {team.name} is ")
    # It is poor on purpose, so it may not beat its wrong-photo control and become champion by itself.
    team.mlflow.set_registered_model_alias(team.name, "champion", "1")
    ours = {"flow_run_id": {"any_": [run["id"]]}}
    logs = team.prefect("logs/filter", logs=ours)
    (line,) = (it for it in logs if it["message"].startswith("Epoch 1 of 5"))
    assert team.prefect("task_runs/filter", task_runs={"id": {"any_": [line["task_run_id"]]}})[0]["name"] == "train"
    (summary,) = team.prefect("artifacts/filter", artifacts=ours)
    assert (
        f"{team.mlflow_page}/#/experiments/1/runs/{team.mlflow.get_model_version(team.name, '1').run_id}"
        in summary["data"]
    )


def test_the_schedule_finds_new_data_and_carries_on_after_a_kill_and_the_better_model_is_promoted(team):
    team.drop(team.train, team.test)
    team.set("schedule.interval_seconds=5")
    team.wait_for(lambda: "Starting from the weights of version 1.\nEpoch 1 of" in team.log.read_text())
    assert team.runs("RUNNING")[0]["auto_scheduled"]
    team.stop(signal.SIGKILL)

    team.set("schedule.interval_seconds=null")
    team.start()
    team.wait_for(lambda: team.runs("COMPLETED")[1:])
    assert "will carry on now" in team.log.read_text()
    assert "Encoded" not in team.log.read_text()
    assert (len(team.runs("CRASHED")), team.runs("RUNNING")) == (1, [])
    assert team.aliases() == {"champion": 2}
    assert team.last_heard() == ("promotion", 2)
    tags = team.tags(2)
    assert (tags["gate.verdict"], tags["gate.against"]) == ("passed", "1")
    assert (tags["gate.photos"], tags["gate.added.photos"]) == (str(TEST), str(TEST - FIRST_TEST))
    assert float(tags["gate.gain_low"]) > 0
    scored = read_json(team.workspace.reports / "metrics.json")["test"]["cider"]
    assert float(tags["gate.challenger.cider"]) == pytest.approx(scored, rel=1e-5)


def test_with_no_new_data_a_run_says_so_though_the_champion_has_changed_and_cancels_those_that_wait(team):
    state = team.ask(meanwhile=team.create_run)["state"]
    assert team.prefect("flow_runs/filter", sort="EXPECTED_START_TIME_DESC")[0]["state_type"] == "CANCELLED"
    assert (state["name"], state["message"][:11]) == ("NothingNew", "No new data")
    assert team.workspace.settings().train.start_from == 1


def test_a_run_never_overlaps_a_manual_one(team):
    with team.workspace.lock():
        assert team.ask()["state"]["name"] == "Skipped"


def test_a_worse_model_is_refused(team):
    team.set("decode.max_tokens=3")
    assert "Gate: refused." in team.paracap("run").stdout
    assert team.runs("COMPLETED")[-1]["deployment_id"] is None  # A manual run shows in the same UI.
    assert team.aliases() == {"champion": 2, "challenger": 3}
    assert "it is worse" in team.tags(3)["gate.reason"]
    assert team.last_heard() == ("refusal", 3)


def test_a_model_of_shuffled_texts_is_refused_at_any_margin_and_a_remote_that_is_away_is_tried_again(team):
    texts = random.Random(0).sample([scene["caption"] for scene in team.train], len(team.train))
    team.drop([scene | {"caption": text} for scene, text in zip(team.train, texts, strict=True)], team.test)
    team.set("decode.max_tokens=60", "gate.margin=1000", "schedule.warm_start=false", "train.start_from=null")
    remote = team.folder / "remote"
    remote.write_text("A file, where the remote's folder should be.")
    with (team.workspace.root / ".dvc" / "config").open("a") as config:
        config.write(f"    remote = store\n['remote \"store\"']\n    url = {remote}\n")
    team.set("train.epochs=1", "schedule.remote=true", f"schedule.retry_seconds={[2] * 50}")

    def hint():
        team.wait_for(lambda: "That may pass." in team.log.read_text())
        remote.unlink()

    assert team.ask(meanwhile=hint)["state"]["name"] == "Completed"
    assert team.aliases() == {"champion": 2, "challenger": 4}
    tags = team.tags(4)
    assert (tags["gate.verdict"], float(tags["gate.gain_high"]) < 0) == ("refused", True)
    assert "wrong" in tags["gate.reason"]
    weights = hashlib.md5((team.workspace.model / "weights.safetensors").read_bytes()).hexdigest()
    assert (remote / "files" / "md5" / weights[:2] / weights[2:]).exists()


def test_a_users_mistake_fails_the_run_at_once_and_is_told(team):
    team.set("data.path=<!channel>")
    run = team.ask()
    assert (run["state_type"], team.heard[-1]["event"]) == ("FAILED", "failure")
    assert "&lt;!channel&gt; does not exist" in team.heard[-1]["text"]
    tasks = team.prefect("task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
    assert {it["run_count"] for it in tasks} == {1}


def test_moving_the_alias_in_mlflow_is_a_promotion_that_rollback_undoes(team):
    team.mlflow.set_registered_model_alias(team.name, "champion", "4")
    team.wait_for(lambda: team.last_heard() == ("promotion", 4))
    # With a stale login, which paracap replaces for its own server.
    variables = {"MLFLOW_TRACKING_URI": team.mlflow_page, "MLFLOW_TRACKING_TOKEN": "stale"}
    assert "Version 2 of" in team.paracap("rollback", **variables).stdout
    assert (team.aliases(), team.last_heard()) == ({"champion": 2}, ("rollback", 2))


def test_ctrl_c_stops_everything_and_a_taken_port_is_named(team):
    assert team.stop(signal.SIGINT) == 0
    assert "Traceback" not in team.log.read_text()
    kept = [team.log, *(file for file in team.workspace.root.rglob("*") if file.is_file())]
    assert [file for file in kept if team.secret.encode() in file.read_bytes()] == []
    with socket.create_server(("127.0.0.1", int(team.flags[3]))):
        said = team.paracap("up", *team.flags, status=2).stderr
    assert f"Port {team.flags[3]} is taken, so Prefect cannot start." in said
