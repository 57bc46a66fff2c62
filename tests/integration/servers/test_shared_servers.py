"""paracap on PostgreSQL, S3, and the MLflow and Prefect servers of infra/compose.yaml."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import boto3
import httpx
import pytest
from mlflow import MlflowClient
from mlflow.entities import ViewType

import paracap
from paracap.core.errors import ParacapError
from paracap.core.settings.params import edit_params, read_names
from paracap.data.demo.recipe import generate
from paracap.inference.manifest import bundle_digest
from paracap.pipeline.scaffold import create_workspace
from paracap.pipeline.stage_process import started_by_dvc
from paracap.registry import preflight as access

pytestmark = pytest.mark.external

SCRIPTS = Path(sysconfig.get_path("scripts"))
SMALL = ["features.encoder=encoder", "features.size=32", "features.grid=2", "model.policy=fc", "model.width=16"]
SMALL += ["train.objective=xe", "train.epochs=1", "train.max_tokens=30", "decode.max_tokens=30", "decode.beam=1"]
SMALL += ["data.test_share=0.3", "gate.min_photos=10", "schedule.settle_seconds=0", "schedule.retry_seconds=[]"]


@pytest.fixture
def workspace(tmp_path, monkeypatch, shared_mlflow):
    for name, value in shared_mlflow.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return create_workspace(tmp_path, "demo", None, None)


@pytest.fixture
def other_site(tmp_path):
    """A page on another port of this machine."""
    (tmp_path / "site").mkdir()
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_the_access_check_leaves_no_run_to_be_seen(workspace):
    for _ in range(2):
        access.require_write_access(workspace)
    client = MlflowClient()
    experiments = [client.get_experiment_by_name(workspace.names().experiment).experiment_id]
    assert client.search_runs(experiments) == []
    assert len(client.search_runs(experiments, run_view_type=ViewType.DELETED_ONLY)) == 2


@pytest.mark.parametrize("password", ["", "not-the-password"])
def test_a_bare_train_stage_stops_at_a_bad_login(workspace, monkeypatch, password):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", password)
    refused = pytest.raises(ParacapError, match=r"(?s)Nothing was trained.*login.*MLFLOW_TRACKING_PASSWORD")
    with refused, started_by_dvc(workspace, "train"):
        pass


def test_an_account_that_may_only_read_is_told_what_it_lacks(workspace, monkeypatch):
    access.require_write_access(workspace)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "reader")
    with pytest.raises(ParacapError, match=r"(?s)could not write a run.*EDIT on the experiment"):
        access.require_write_access(workspace)
    workspace.params_file.write_text(workspace.params_file.read_text().replace("experiment: ", "experiment: own-"))
    with pytest.raises(ParacapError, match=r"(?s)could not change the registered model.*MANAGE"):
        access.require_write_access(workspace)


def test_files_that_go_straight_to_s3_need_its_keys_and_its_library(workspace, monkeypatch, s3):
    MlflowClient().create_experiment(workspace.names().experiment, "s3://paracap/direct")
    for name, value in s3.items():
        monkeypatch.setenv(name, value)
    access.require_write_access(workspace)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-the-key")
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", s3["AWS_ENDPOINT_URL"])  # Or MLflow would reuse its last client.
    with pytest.raises(ParacapError, match=r"(?s)could not store a file.*AWS_SECRET_ACCESS_KEY"):
        access.require_write_access(workspace)
    monkeypatch.setenv("MLFLOW_S3_ENDPOINT_URL", s3["AWS_ENDPOINT_URL"] + "/")
    monkeypatch.setitem(sys.modules, "boto3", None)
    with pytest.raises(ParacapError, match=r"(?s)needs boto3.*s3 extra"):
        access.require_write_access(workspace)


def test_an_older_mlflow_is_refused(workspace, monkeypatch):
    monkeypatch.setattr(access, "OLDEST_MLFLOW", "99.0")
    with pytest.raises(ParacapError, match=r"runs MLflow \d+\.\d+\.\d+\.\nparacap needs 99.0 or later"):
        access.require_write_access(workspace)


def test_a_login_in_the_address_is_used_and_taken_out_of_it(workspace, monkeypatch, shared_mlflow):
    uri, user, password = shared_mlflow.values()
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("//", f"//{user}:{password}@"))
    access.require_write_access(workspace)
    assert os.environ["MLFLOW_TRACKING_URI"] == uri


def ask_from_the_page(page, url, **options):
    """The status that the page's script gets to see, with the browser's login attached."""
    script = "([url, options]) => fetch(url, {credentials: 'include', ...options}).then(it => it.status, () => null)"
    return page.evaluate(script, [url, options])


@pytest.mark.skipif("PARACAP_TEST_SERVERS" in os.environ, reason="it is about the release in the images")
def test_mlflows_ui_works_and_another_ports_page_cannot_use_its_login(workspace, shared_mlflow, browser, other_site):
    uri, user, password = shared_mlflow.values()
    client, name, api = MlflowClient(), workspace.names().model, f"{uri}/ajax-api/2.0/mlflow/registered-models"
    client.create_registered_model(name)
    client.create_model_version(name, "s3://paracap/nothing")
    with browser.new_context(http_credentials={"username": user, "password": password}) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        # The UI's assistant could have the server look for a language model on other ports.
        page.route("**/mlflow/assistant/**", lambda route: route.abort())
        page.goto(f"{uri}/#/models/{name}/versions/1")
        page.get_by_title("Add aliases").click()
        dialog = page.get_by_role("dialog", name="alias for model version 1")
        dialog.get_by_role("combobox").fill("champion")
        page.keyboard.press("Enter")
        dialog.get_by_role("button", name="Save aliases").click()
        dialog.wait_for(state="hidden")
        assert ask_from_the_page(page, f"{api}/search") == 200
        page.close()

        page = context.new_page()  # With no routes, under which Playwright would answer preflights itself.
        page.goto(other_site)
        body = json.dumps({"name": name, "alias": "theirs", "version": "1"})
        post = {"method": "POST", "body": body, "headers": {"Content-Type": "application/json"}}
        seen = [ask_from_the_page(page, f"{api}/search"), ask_from_the_page(page, f"{api}/alias", **post)]
    assert (seen, client.get_registered_model(name).aliases) == ([None, None], {"champion": "1"})


@pytest.mark.skipif("PARACAP_TEST_SERVERS" in os.environ, reason="it is about the release in the images")
def test_neither_prefect_nor_its_ui_calls_another_host(shared_prefect, browser, other_site):
    api, login = shared_prefect.values()
    with httpx.Client(base_url=api, auth=tuple(login.split(":")), timeout=120, trust_env=False) as web:
        # Prefect's own route answers 404 to this one, and asks GitHub for those that it knows.
        assert web.get("/collections/views/unknown").json() == {}
        web.post("/flows/", json={"name": "our-flow"}).raise_for_status()
    with browser.new_context() as context:
        context.add_init_script(f"localStorage.setItem('prefect-password', btoa('{login}'))")
        page = context.new_page()
        page.goto(api.removesuffix("api") + "v2/flows", timeout=120_000)
        page.get_by_text("our-flow").wait_for(timeout=120_000)
        fetched = page.evaluate("url => fetch(url, {mode: 'no-cors'}).then(() => true, () => false)", other_site)
    assert not fetched


def test_prefect_gives_a_browser_no_login_to_attach_by_itself(shared_prefect):
    """A browser attaches cookies, and passwords that a server has prompted for. The UI's own lies in its storage."""
    url, other = f"{shared_prefect['PREFECT_API_URL']}/flows/filter", {"Origin": "http://localhost:1"}
    login = tuple(shared_prefect["PREFECT_API_AUTH_STRING"].split(":"))
    answers = [httpx.post(url, json={}, headers=other, auth=it, timeout=120, trust_env=False) for it in (None, login)]
    assert [answer.status_code for answer in answers] == [401, 200]
    for answer in answers:
        assert not {"www-authenticate", "set-cookie", "access-control-allow-credentials"} & set(answer.headers)


class Project:
    """A shared git repository, and whichever clone of it is in use."""

    def __init__(self, folder):
        self.folder, self.root, self.origin = folder, folder / "first", folder / "origin.git"

    def call(self, *command, status=0, **variables):
        command = list(map(str, command))
        done = subprocess.run(command, cwd=self.root, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def stock(self, scenes):
        """A longer run of scenes begins with the shorter."""
        shutil.rmtree(self.root / "data", ignore_errors=True)
        (self.folder / "demo.json").write_text(f'{{"scenes": {scenes}}}')
        generate(self.folder / "demo.json", self.root / "data")
        (self.root / "data" / "scenes.json").unlink()

    def publish(self):
        self.call("dvc", "push")
        self.call("git", "add", "--all")
        self.call("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "--message", "Publish")
        self.call("git", "push", self.origin, "HEAD:refs/heads/main")

    def version(self, number):
        return MlflowClient().get_model_version(self.name, str(number))

    def states(self, kind="flow"):
        login = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":"))
        address, order = f"{os.environ['PREFECT_API_URL']}/{kind}_runs/filter", {"sort": "EXPECTED_START_TIME_ASC"}
        return [run["state_name"] for run in httpx.post(address, json=order, auth=login, trust_env=False).json()]


@pytest.fixture
def project(tmp_path_factory, tiny_encoder, s3, shared_mlflow, shared_prefect):
    project = Project(tmp_path_factory.mktemp("project"))
    # No Java, since METEOR takes longer to start than this model does to train.
    (project.folder / "bin").mkdir()
    for name in ("git", "sh", "bash", "uname"):
        (project.folder / "bin" / name).symlink_to(shutil.which(name))
    path = {"PATH": f"{SCRIPTS}{os.pathsep}{project.folder / 'bin'}", "JAVA_HOME": "", "SHELL": "/bin/sh"}
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (s3 | shared_mlflow | shared_prefect | path).items():
            patch.setenv(name, value)
        patch.setenv("PREFECT_HOME", str(project.folder / "prefect"))
        project.stock(60)
        shutil.copytree(tiny_encoder, project.root / "encoder")
        project.name = create_workspace(project.root, str(project.root / "data"), None, "demo", SMALL).names().model
        project.call("git", "init", "--bare", "--initial-branch=main", project.origin)
        project.call("dvc", "remote", "add", "--default", "shared", "s3://paracap/dvc")
        project.call("dvc", "add", "data")
        yield project


def run_and_publish(project):
    assert f"Version 1 of {project.name}" in project.call("paracap", "run")
    project.call("paracap", "promote", 1)  # So tiny a model does not beat its wrong-photo control.
    project.publish()
    assert project.states() == ["Completed"]
    assert project.states("task")[:8] == ["Completed"] * 8  # These travel by a websocket, with its own login.
    assert not any((project.root / name).exists() for name in ("mlflow.db", "mlartifacts", ".paracap/prefect"))
    kept = {it["Key"].rpartition("/")[2] for it in boto3.client("s3").list_objects(Bucket="paracap")["Contents"]}
    assert {"encoder.onnx", "dvc.lock", "params.yaml"} <= kept


def retrain_in_a_fresh_clone(project, monkeypatch):
    project.call("git", "clone", project.origin, project.folder / "second")
    shutil.rmtree(project.root)
    project.root = project.folder / "second"
    project.call("dvc", "pull")
    monkeypatch.chdir(project.root)
    bundle, photo = project.root / "artifacts" / "bundle", project.root / "data" / "images" / "scene-0001.png"
    assert bundle_digest(bundle) == project.version(1).tags["paracap.bundle"]
    assert paracap.load(bundle).caption([photo]) == paracap.load("champion").caption([photo]) != [""]

    project.stock(80)
    project.call("dvc", "add", "data")
    params = project.root / "params.yaml"
    params.write_text(edit_params(params, ["schedule.warm_start=true"]))
    assert "from the weights of version 1" in project.call("paracap", "retrain")
    tags = project.version(2).tags
    assert (tags["gate.against"], int(tags["gate.photos"]) > int(tags["gate.added.photos"]) > 0) == ("1", True)
    assert MlflowClient().get_model_version_by_alias(project.name, "champion").version == "1"
    assert "paracap.report" in tags


def restore_with_no_cache(project):
    shutil.rmtree(project.root / ".dvc" / "cache")
    assert "DVC's copy from then" in project.call("paracap", "restore", 1, project.folder / "third")
    third = Project(project.folder)
    third.root = project.folder / "third"
    third.call("dvc", "pull")
    assert len(list(third.root.glob("data/images/*"))) == 60
    assert bundle_digest(third.root / "artifacts" / "bundle") == project.version(1).tags["paracap.bundle"]
    assert third.call("dvc", "status", "split", "features", "teb", "train", "export", "--json") == "{}\n"


def retrain_on_a_worker(project):
    params = project.root / "params.yaml"
    params.write_text(edit_params(params, ["schedule.remote=true", "schedule.cron=null"]))
    project.stock(100)
    project.call("dvc", "add", "data")
    project.call("git", "checkout", "dvc.lock")
    project.publish()
    worker = ["prefect", "worker", "start", "--pool=shared", "--type=process", "--install-policy=never", "--run-once"]
    project.call(*worker)
    project.call("paracap", "deploy", "--pool=shared", f"--git={project.origin.as_uri()}", "--branch=main")
    for _ in range(2):
        project.call("prefect", "deployment", "run", f"{read_names(params).deployment}-retrain/retrain")
        said = project.call(*worker)
    assert project.states()[-2:] == ["Completed", "NothingNew"], said
    assert project.version(3).tags["gate.against"] == "1"
    assert "data is unchanged" in project.call("paracap", "restore", 3, project.folder / "fourth")


@pytest.mark.slow
def test_a_project_outlives_each_machine_that_trains_it(project, monkeypatch):
    run_and_publish(project)
    retrain_in_a_fresh_clone(project, monkeypatch)
    restore_with_no_cache(project)
    retrain_on_a_worker(project)
