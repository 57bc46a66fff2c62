"""Register the retraining flow and its schedule with a Prefect server."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from pydantic import ValidationError

from paracap.core.environment import NO_TELEMETRY
from paracap.core.errors import ParacapError
from paracap.core.settings.schema import ScheduleSettings
from paracap.core.workspace import Workspace
from paracap.registry import webhook

from . import automations

DEPLOYMENT = "retrain"
# Intervals count from here, so that a restart does not put the next run off.
ANCHOR = datetime(2025, 1, 1, tzinfo=UTC)


def flow_name(workspace: Workspace) -> str:
    return f"{workspace.names().deployment}-retrain"


def deploy(workspace: Workspace, pool: str, git: str | None, branch: str | None) -> str:
    """`paracap deploy`. Returns what it did."""
    with get_client(sync_client=True) as client:
        try:
            client.read_work_pool(pool)
        except ObjectNotFound:
            hint = "Choose one from `prefect work-pool ls`, or start a worker, which creates its pool."
            raise ParacapError(f"The Prefect server has no work pool named {pool}.", hint) from None
        deployment = register(client, workspace, pool, {}, git, branch)
        automations.close_lost_runs(client, deployment)
        if os.environ.get(webhook.ADDRESS):
            automations.report_crashes(client, deployment, workspace.names().model)
    where = f"a clone of {git}" if git else workspace.root
    return f"{flow_name(workspace)}/{DEPLOYMENT} runs on {pool} {describe_schedule(workspace)}, in {where}."


def register(
    client: SyncPrefectClient,
    workspace: Workspace,
    pool: str,
    job_variables: dict[str, str],
    git: str | None = None,
    branch: str | None = None,
) -> UUID:
    schedule = _schedule(workspace.settings().schedule)
    # One run at a time, by a queue, which counts the runs in the database. A deployment's own limit rests on leases in
    # the server's memory: a restart during a run would crash it, and then keep its slot taken for good.
    with suppress(ObjectAlreadyExists):
        client.create_work_queue(flow_name(workspace), concurrency_limit=1, work_pool_name=pool)
    clone = {"prefect.deployments.steps.git_clone": {"repository": git, "branch": branch}}
    in_place = {"prefect.deployments.steps.set_working_directory": {"directory": str(workspace.root)}}
    heartbeats = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(automations.HEARTBEAT_SECONDS)}
    return client.create_deployment(
        client.create_flow_from_name(flow_name(workspace)),
        DEPLOYMENT,
        description="Train a model and put it through the gate, if the data or the settings have changed.",
        entrypoint="paracap.flows.retrain.retrain",
        pull_steps=[clone if git else in_place],
        work_pool_name=pool,
        work_queue_name=flow_name(workspace),
        job_variables=job_variables | {"env": NO_TELEMETRY | heartbeats},
        schedules=[DeploymentScheduleCreate(schedule=schedule)] if schedule else [],
    )


def describe_schedule(workspace: Workspace) -> str:
    settings = workspace.settings().schedule
    if settings.interval_seconds:
        return f"every {settings.interval_seconds:,} s"
    return f'at "{settings.cron}" ({settings.timezone})' if settings.cron else "only when asked"


def _schedule(settings: ScheduleSettings) -> IntervalSchedule | CronSchedule | None:
    if settings.interval_seconds:
        return IntervalSchedule(interval=timedelta(seconds=settings.interval_seconds), anchor_date=ANCHOR)
    try:
        return None if settings.cron is None else CronSchedule(cron=settings.cron, timezone=settings.timezone)
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("timezone",):
            cause, example = f"schedule.timezone, {settings.timezone!r}, is not a time zone.", "UTC or Europe/Paris"
        else:
            cause, example = f"schedule.cron, {settings.cron!r}, is not valid.", '"0 2 * * *", for 02:00 each day'
        raise ParacapError(cause, f"Correct it in params.yaml, to something like {example}.") from None
