"""A shared server, and scheduled runs whose machines die. The test plays the worker."""

import os
import subprocess
import sys
import time

import httpx
import pytest

from paracap.pipeline.scaffold import create_workspace

# Ten seconds is the shortest wait that Prefect allows.
DEPLOY = """
from datetime import timedelta
from paracap.cli.app import main
from paracap.flows import automations
automations.SILENT_FOR = automations.PENDING_FOR = timedelta(seconds=10)
automations.UNREPORTED_FOR = timedelta(seconds=30)
main()
"""
CRASH_HOOK = """
import sys
from prefect import get_client
from paracap.flows.retrain import retrain
run = get_client(sync_client=True).read_flow_run(sys.argv[1])
retrain.on_crashed_hooks[0](retrain, run, run.state)
"""


@pytest.mark.slow
def test_a_lost_run_frees_its_slot_and_is_reported_once(shared_prefect, webhook, tmp_path):
    workspace = create_workspace(tmp_path / "shop", "demo", None, None, ["schedule.cron=null"])
    variables = os.environ | shared_prefect | {"PREFECT_HOME": str(tmp_path / "prefect")}

    def python(*arguments):
        subprocess.run([sys.executable, "-c", *arguments], cwd=workspace.root, env=variables, check=True)

    def post(route, **body):
        login = tuple(shared_prefect["PREFECT_API_AUTH_STRING"].split(":"))
        answer = httpx.post(f"{shared_prefect['PREFECT_API_URL']}/{route}", json=body, auth=login, timeout=120)
        return answer.raise_for_status().json()

    def offered():
        return [it["flow_run"]["id"] for it in post("work_pools/shared/get_scheduled_flow_runs")]

    def take(*states):
        (run,) = offered()
        for state in states:
            assert post(f"flow_runs/{run}/set_state", state={"type": state})["status"] == "ACCEPT"
        return run

    def until(condition):
        for _ in range(600):
            if condition():
                return
            time.sleep(0.5)
        pytest.fail("What the test waited for never happened.")

    post("work_pools/", name="shared", type="process")
    python(DEPLOY, "deploy", "--pool=shared")
    (deployment,) = post("deployments/filter")
    assert deployment["global_concurrency_limit"] is None  # Its lease would not outlive a restart of the server.
    for _ in range(5):
        post(f"deployments/{deployment['id']}/create_flow_run")

    healthy = take("PENDING", "RUNNING", "COMPLETED")
    self_reported = take("PENDING", "RUNNING", "CRASHED")
    python(CRASH_HOOK, self_reported)
    never_started = take("PENDING")
    assert offered() == []
    until(offered)
    killed = take("PENDING", "RUNNING")
    watching = post("automations/filter")
    python(DEPLOY, "deploy", "--pool=shared")
    assert post("automations/filter") == watching

    until(lambda: killed in [it["flow_run"] for it in webhook.heard])
    assert [(it["event"], it["model"], it["flow_run"]) for it in webhook.heard] == [
        ("failure", workspace.names().model, run) for run in (self_reported, never_started, killed)
    ]
    assert len(offered()) == 1
    assert post("flow_runs/filter", flow_runs={"id": {"any_": [healthy]}})[0]["state_type"] == "COMPLETED"
