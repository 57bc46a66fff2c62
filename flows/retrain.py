"""The retraining flow: the training flow, for when nobody is watching."""

import os
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from typing import Any, TypeVar

from prefect import State, Task, flow, task
from prefect.cache_policies import NO_CACHE
from prefect.client.orchestration import get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.events import emit_event
from prefect.runtime import deployment, flow_run
from prefect.states import Cancelled, Completed

from paracap.core.environment import collect_seldom
from paracap.core.errors import ParacapError, TransientError, from_os_error
from paracap.core.escape import without_logins
from paracap.core.progress import note
from paracap.core.settings.schema import Settings
from paracap.core.workspace import BusyError, Workspace
from paracap.pipeline import remote
from paracap.pipeline.dvc_repo import recover, stage_order
from paracap.pipeline.runner import preflight
from paracap.pipeline.schedule import retraining
from paracap.pipeline.settle import outside_inputs, snapshot, wait_until_still
from paracap.registry import webhook
from paracap.registry.tracking import PREFECT_RUN

from .automations import CRASH_TOLD
from .steps import gate, logging_notes, run_stage, summarise

Result = TypeVar("Result")

NOTHING_NEW = "No new data or settings, so there is nothing to train."


def _tell_of_crash(_flow: object, run: FlowRun, state: State[Any]) -> None:
    """The worker calls this too, when the flow's own process has died."""
    if webhook.tell("failure", _model_name(), f"Retraining was cut off. {state.message or ''}", flow_run=str(run.id)):
        owner = {
            "prefect.resource.id": f"prefect.deployment.{run.deployment_id}",
            "prefect.resource.role": "deployment",
        }
        emit_event(CRASH_TOLD, {"prefect.resource.id": f"prefect.flow-run.{run.id}"}, related=[owner])


@flow(on_crashed=[_tell_of_crash])
def retrain() -> State[None]:
    """Train, judge and perhaps promote a model, if the data or the settings have changed."""
    collect_seldom()
    if deployment.id:
        _cancel_overdue_runs()
    try:
        workspace = Workspace.find()
    except ParacapError as error:
        webhook.tell("failure", _model_name(), f"Retraining failed. {error}", flow_run=str(flow_run.id))
        raise
    os.chdir(workspace.root)
    os.environ[PREFECT_RUN] = str(flow_run.id)
    try:
        with workspace.lock():
            name, said = _retrain(workspace, workspace.settings())
            retraining.finish(workspace)
    except BusyError:
        name, said = "Skipped", "Another run is using the workspace, so this one is skipped."
    except Exception as error:
        _report(workspace, from_os_error(error) if isinstance(error, OSError) else error)
        raise
    note(said)
    return Completed(name=name, message=said)


def _cancel_overdue_runs() -> None:
    """They have queued behind the last run, or while no worker ran, and this one does the work of all."""
    ours = DeploymentFilter.model_validate({"id": {"any_": [deployment.id]}})
    overdue = {"state": {"type": {"any_": ["SCHEDULED"]}}, "next_scheduled_start_time": {"before_": datetime.now(UTC)}}
    with get_client(sync_client=True) as client:
        for run in client.read_flow_runs(deployment_filter=ours, flow_run_filter=FlowRunFilter.model_validate(overdue)):
            client.set_flow_run_state(run.id, Cancelled(message=f"The run {flow_run.name} does its work."))


def _retrain(workspace: Workspace, settings: Settings) -> tuple[str, str]:
    """Returns the name and the message of the flow's last state."""
    schedule, outside = settings.schedule, list(chain(*outside_inputs(workspace, settings).values()))
    patient = partial(_patient, waits=schedule.retry_seconds)

    def step(name: str, work: Callable[[Workspace], Result]) -> Result:
        @task(name=name, task_run_name=name, cache_policy=NO_CACHE)
        def run() -> Result:
            with logging_notes(workspace):
                return work(workspace)

        return patient(run)()

    def settle() -> None:
        step("settle", lambda _: bool(wait_until_still(outside, schedule.settle_seconds)))

    def split() -> tuple[bool, str]:
        """Again, if a copy began meanwhile. Returns whether it had work, and the digest of what it read."""
        is_again = False
        while True:
            before = snapshot(outside)
            try:
                done = (patient(run_stage)(workspace, "split", force=is_again), retraining.inputs_digest(workspace))
                if snapshot(outside) == before:
                    return done
            except ParacapError:
                if snapshot(outside) == before:
                    raise
            settle()
            is_again = True

    step("recover", recover)
    settle()
    if schedule.remote:
        step("pull", remote.pull_data)
    if not step("look for news", retraining.has_news):
        return "NothingNew", NOTHING_NEW

    retraining.work_mark(workspace).touch()
    step("preflight", preflight)
    if schedule.remote:
        step("fetch", remote.fetch_outputs)
    if schedule.warm_start:
        step("warm start", retraining.start_from_champion)
    worked, inputs = False, ""
    for stage in stage_order(workspace):
        if stage == "split":
            ran, inputs = split()
            worked |= ran
        else:
            worked |= patient(run_stage)(workspace, stage)
    worked |= patient(gate)(workspace)
    if schedule.remote:
        step("push", remote.push)
    step("remember", partial(retraining.remember_inputs, digest=inputs))
    return ("Completed", patient(summarise)(workspace)) if worked else ("NothingNew", NOTHING_NEW)


def _patient(step: Task[..., Result], waits: list[float]) -> Task[..., Result]:
    def may_pass(_task: object, _run: object, state: State[Any]) -> bool:
        if isinstance(state.data, TransientError):
            note(f"{state.data.cause} That may pass.")
        return isinstance(state.data, TransientError)

    if not waits:
        return step
    return step.with_options(retries=len(waits), retry_delay_seconds=waits, retry_condition_fn=may_pass)


def _report(workspace: Workspace, error: Exception) -> None:
    if isinstance(error, ParacapError) and not isinstance(error, TransientError):
        retraining.work_mark(workspace).unlink(missing_ok=True)
    said = without_logins(f"Retraining failed. {error if isinstance(error, ParacapError) else repr(error)}")
    if deployment.id:  # A command prints its own error.
        note(said)
    if retraining.is_new_failure(workspace, said):
        webhook.tell("failure", _model_name(), said, flow_run=str(flow_run.id))


def _model_name() -> str:
    try:
        return Workspace.find().names().model
    except ParacapError:
        return "paracap"
