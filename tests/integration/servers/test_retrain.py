"""The retraining flow and its deployment, in this process, on a temporary Prefect server. The stages are stubs."""

import os
import shutil
import subprocess
import sys
from types import SimpleNamespace
from unittest import mock
from uuid import uuid4

import httpx
import pytest
from colour_service import until
from dvc.cli import main as dvc
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError, TransientError
from paracap.core.files import write_json, write_text
from paracap.core.processes import is_healthy
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.flows import connection
from paracap.pipeline import retraining
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.versions import Registry, open_registry

MANUAL_RUN = """
from paracap.core.workspace import Workspace
from paracap.flows.connection import using_prefect
with using_prefect(Workspace.find()):
    from prefect import flow, runtime, task
    flow(lambda: task(lambda: input(f"{runtime.flow_run.id}\\n"))())()
"""


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefect")
    with mock.patch.dict(os.environ, PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL="CRITICAL"):
        server = connection.start_server(Workspace(folder, folder), 0, "secret")
        from prefect import get_client, settings
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker

        url = os.environ["PREFECT_API_URL"]
        server.wait_until(lambda: is_healthy(f"{url}/health"))
        # Another test may have imported Prefect, which then read no such variables.
        with settings.temporary_settings({settings.PREFECT_API_URL: url, settings.PREFECT_API_AUTH_STRING: "secret"}):
            with get_client(sync_client=True) as client:
                yield client
            for worker in (APILogWorker, EventsWorker):
                worker.drain_all()
        server.stop()


class Project:
    """A real workspace and registry. `ran` lists the stages, and `before[stage]` holds what each attempt does."""

    def __init__(self, folder, client, template):
        self.client, self.data, self.ran, self.before = client, folder / "data", [], {}
        for name in ("data", "encoder"):
            (folder / name).mkdir()
        self.add_data()
        root = shutil.copytree(template, folder / "shop")
        self.workspace = Workspace(root, root)
        params = {
            "names": dict.fromkeys(["model", "experiment", "deployment"], f"shop-{uuid4().hex}"),
            "data": {"path": str(self.data)},
            "features": {"encoder": str(folder / "encoder")},
            "schedule": {"settle_seconds": 0, "retry_seconds": [0]},
        }
        write_json(self.workspace.params_file, params)  # A short one, since each step reads it.
        with open_registry(self.workspace) as registry:
            registry.ensure_model()

    def add_data(self):
        with (self.data / "captions.csv").open("a") as file:
            file.write("image,caption\n")

    def set(self, *assignments):
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))

    def run_stage(self, _workspace, stage, force=False):
        self.ran.append(f"{stage} again" if force else stage)
        if self.before.get(stage):
            self.before[stage].pop(0)()
        return True

    def retrain(self):
        from paracap.flows.retrain import retrain

        return retrain(return_state=True)

    def pool(self):
        from paracap.flows.local_pool import LocalPool

        return LocalPool(self.workspace, is_own_server=True)

    def states(self, deployment):
        runs = [run for run in self.client.read_flow_runs() if run.deployment_id == deployment]
        return [run.state_name for run in sorted(runs, key=lambda run: run.created)]


@pytest.fixture
def project(tmp_path, monkeypatch, client, webhook, build_once, restored_environment):
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    from paracap.flows import retrain

    template = build_once("retrain-workspace", lambda folder: create_workspace(folder, "demo", None, None))
    project = Project(tmp_path, client, template)
    stubs = {"run_stage": lambda *it, **named: project.run_stage(*it, **named), "gate": lambda _: False}
    for name, stub in (stubs | {"summarise": lambda _: "A summary."}).items():
        monkeypatch.setattr(retrain, name, task(stub, name=name, cache_policy=NO_CACHE))
    for name in ("recover", "preflight"):
        monkeypatch.setattr(retrain, name, lambda _: None)
    monkeypatch.setattr(retrain, "stage_order", lambda _: ["split", "train"])
    monkeypatch.chdir(project.workspace.root)
    webhook.heard.clear()
    return project


@pytest.fixture
def always_new(monkeypatch):
    """For the tests that need not ask DVC what has changed."""
    monkeypatch.setattr(retraining, "has_new_inputs", lambda _: True)
    monkeypatch.setattr(retraining, "inputs_digest", lambda _: "digest")


def raising(error):
    return mock.Mock(side_effect=error)


def test_the_temporary_server_obeys_only_its_own_run(client):
    url = f"{os.environ['PREFECT_API_URL']}/flows/"
    headers = [{}, {"Origin": "http://shop.example"}, {"Host": "shop.example"}]
    answers = [httpx.post(url, json={"name": "theirs"}, headers=it, trust_env=False) for it in headers]
    assert [answer.status_code for answer in answers] == [401, 403, 400]
    assert "theirs" not in [flow.name for flow in client.read_flows()]


def test_it_trains_only_when_the_data_or_the_settings_are_new(project):
    done = CliRunner().invoke(app, ["retrain"], catch_exceptions=False)
    assert (done.exit_code, project.ran) == (0, ["split", "train"])
    assert project.retrain().name == "NothingNew"
    project.add_data()
    assert retraining.has_new_inputs(project.workspace)
    retraining.record_inputs(project.workspace, retraining.inputs_digest(project.workspace))
    project.set("decode.max_tokens=7")
    assert retraining.has_new_inputs(project.workspace)
    assert not retraining.unfinished_marker(project.workspace).exists()


def test_a_warm_start_names_the_champion_and_is_no_reason_to_train_again(project, monkeypatch):
    project.set("schedule.warm_start=true")
    monkeypatch.setattr(retraining, "promotion", mock.Mock())
    monkeypatch.setattr(Registry, "with_alias", lambda *_: SimpleNamespace(version=4))
    monkeypatch.setattr(retraining, "open_synced", open_registry)  # That version has no files to give to DVC.
    assert project.retrain().name == "Completed"
    assert project.workspace.settings().train.start_from == 4
    project.set("train.start_from=5")
    assert not retraining.has_new_inputs(project.workspace)


def test_it_never_overlaps_a_manual_run(project):
    script = "from paracap.core.workspace import Workspace\nwith Workspace.find().lock(): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as manual:
        manual.stdout.readline()
        assert (project.retrain().name, project.ran) == ("Skipped", [])
        manual.communicate(b"\n")


def test_data_that_arrives_during_the_split_is_read_again(project):
    project.before["split"] = [project.add_data]
    assert project.retrain().name == "Completed"
    assert [it for it in project.ran if "split" in it] == ["split", "split again"]
    assert not retraining.has_new_inputs(project.workspace)


def test_a_transient_error_is_retried_and_then_left_for_the_next_start(project, webhook, always_new):
    project.before["train"] = [raising(TransientError("It was killed.", "Run again."))] * 3
    assert (project.retrain().name, project.ran.count("train")) == ("Failed", 2)
    assert retraining.unfinished_marker(project.workspace).exists()
    assert (project.retrain().name, project.ran.count("train")) == ("Completed", 4)
    assert [it["event"] for it in webhook.heard] == ["failure"]


def test_a_users_mistake_fails_at_once_and_is_reported_once(project, webhook, always_new):
    project.before["split"] = [raising(ParacapError("<!channel> does not exist.", "Correct it."))] * 2
    assert ([project.retrain().name for _ in range(2)], project.ran.count("split")) == (["Failed"] * 2, 2)
    (alert,) = webhook.heard
    assert (alert["event"], "&lt;!channel&gt; does not exist" in alert["text"]) == ("failure", True)
    assert not retraining.unfinished_marker(project.workspace).exists()


def test_it_retries_a_push_to_an_unreachable_remote(project, tmp_path, monkeypatch, always_new):
    from paracap.flows import retrain

    (remote := tmp_path / "remote").write_text("A file, where the remote's folder should be.")
    assert dvc(["remote", "add", "--default", "store", str(remote)]) == 0
    (project.workspace.root / "kept.txt").write_text("kept")
    project.set("schedule.remote=true")
    project.before["train"] = [lambda: dvc(["add", "kept.txt"])]
    monkeypatch.setattr(retrain, "note", lambda text: "Retrying" in text and remote.unlink())
    assert project.retrain().name == "Completed"
    assert "kept" in [file.read_text() for file in remote.rglob("*") if file.is_file()]


def test_a_scheduled_run_cancels_those_that_are_overdue(project, client, always_new):
    from prefect.flow_engine import run_flow

    from paracap.flows.retrain import retrain

    project.set("schedule.cron=null")
    deployment = project.pool().deployment
    first, _ = (client.create_flow_run_from_deployment(deployment) for _ in range(2))
    run_flow(retrain, flow_run=first)
    assert project.states(deployment) == ["Completed", "Cancelled"]


def test_up_closes_the_run_that_it_was_killed_under_and_resumes_it(project, client):
    from prefect.states import Running

    project.set("schedule.cron=null")
    deployment = project.pool().deployment
    client.create_flow_run_from_deployment(deployment, state=Running())
    retraining.unfinished_marker(project.workspace).touch()
    project.pool()
    assert project.states(deployment) == ["Crashed", "Scheduled"]


def test_the_next_command_closes_a_killed_ones_run_and_task_and_leaves_a_living_ones(project, client):
    from prefect.client.schemas.filters import FlowRunFilter

    from paracap.flows.killed_runs import close_killed_runs

    def states():
        ours = FlowRunFilter.model_validate({"id": {"any_": [run]}})
        found = *client.read_flow_runs(flow_run_filter=ours), *client.read_task_runs(flow_run_filter=ours)
        return [it.state_name for it in found]

    with subprocess.Popen([sys.executable, "-c", MANUAL_RUN], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as manual:
        run = manual.stdout.readline().decode().strip()
        until(lambda: states() == ["Running", "Running"])
        close_killed_runs(project.workspace)
        assert states() == ["Running", "Running"]
        manual.kill()
    with connection.using_prefect(project.workspace):
        assert states() == ["Crashed", "Crashed"]


def test_deploy_registers_the_schedule_on_a_pool_that_up_then_leaves_alone(project, client):
    from prefect.client.schemas.actions import WorkPoolCreate

    def deploy(*flags):
        return CliRunner().invoke(app, ["deploy", *flags], catch_exceptions=False).stdout

    client.create_work_pool(WorkPoolCreate(name="gpu", type="process"))
    for flags, cause in [
        (["--pool=absent"], "no work pool named absent"),
        (["--pool=gpu", "--branch=main"], "without --git"),
        (["--pool=gpu", "--git=https://me:secret@git.invalid/shop.git"], "holds credentials"),
    ]:
        with pytest.raises(ParacapError, match=cause):
            deploy(*flags)
    name = deploy("--pool=gpu", "--git=https://git.invalid/shop.git").split()[0]
    deployment = client.read_deployment_by_name(name)
    assert (deployment.work_pool_name, deployment.schedules[0].schedule.cron) == ("gpu", "0 2 * * *")
    assert "git.invalid" in str(deployment.pull_steps)
    assert client.read_work_queue(deployment.work_queue_id).concurrency_limit == 1
    with pytest.raises(ParacapError, match="work pool gpu"):
        project.pool()
    project.set("schedule.cron=nightly")
    with pytest.raises(ParacapError, match=r"schedule\.cron"):
        deploy("--pool=gpu")


def test_a_wrong_login_or_an_older_server_is_refused(project, monkeypatch):
    from prefect.settings import PREFECT_API_AUTH_STRING, temporary_settings

    with (
        temporary_settings({PREFECT_API_AUTH_STRING: "me:hunter2"}),
        pytest.raises(ParacapError, match="Set PREFECT_API_AUTH_STRING") as refused,
    ):
        CliRunner().invoke(app, ["retrain"], catch_exceptions=False)
    assert "hunter2" not in str(refused.value)
    monkeypatch.setattr(connection, "OLDEST_PREFECT", "99.0")
    with pytest.raises(ParacapError, match=r"needs 99\.0 or later"):
        CliRunner().invoke(app, ["retrain"], catch_exceptions=False)
