"""Register the retraining flow and its schedule with a Prefect server."""

import os
import sys
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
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
            raise ParacapError(
                f"The Prefect server has no work pool named {pool}.",
                "Choose one from `prefect work-pool ls`, or start a worker, which makes its pool.",
            ) from None
        clone = {"prefect.deployments.steps.git_clone": {"repository": git, "branch": branch}}
        deployment = register(client, workspace, pool, clone if git else _in_place(workspace), {})
        automations.close_lost_runs(client, deployment)
        if os.environ.get(webhook.ADDRESS):
            automations.tell_of_crashes(client, deployment, workspace.names().model)
    when = describe_schedule(workspace.settings().schedule)
    where = f"a clone of {git}" if git else workspace.root
    return f"{flow_name(workspace)}/{DEPLOYMENT} runs on {pool} {when}, in {where}."


def deploy_here(client: SyncPrefectClient, workspace: Workspace, pool: str) -> UUID:
    """For a worker of this same environment, which can start the flow directly and save seconds."""
    from prefect.utilities.processutils import command_to_string

    command = command_to_string([sys.executable, "-P", "-m", "prefect.engine"])
    return register(client, workspace, pool, _in_place(workspace), {"command": command})


def register(
    client: SyncPrefectClient, workspace: Workspace, pool: str, source: dict[str, Any], job: dict[str, Any]
) -> UUID:
    schedules = schedules_of(workspace.settings().schedule)
    # One run at a time, by a queue, which counts the runs in the database. A deployment's own limit rests on leases in
    # the server's memory: a restart under a run would crash it, and then keep its place taken for good.
    with suppress(ObjectAlreadyExists):
        client.create_work_queue(flow_name(workspace), concurrency_limit=1, work_pool_name=pool)
    heartbeats = {"PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(automations.HEARTBEAT_SECONDS)}
    return client.create_deployment(
        client.create_flow_from_name(flow_name(workspace)),
        DEPLOYMENT,
        description="Train, judge and perhaps promote a model, if the data or the settings have changed.",
        entrypoint="paracap.flows.retrain.retrain",
        pull_steps=[source],
        work_pool_name=pool,
        work_queue_name=flow_name(workspace),
        job_variables=job | {"env": NO_TELEMETRY | heartbeats},
        schedules=schedules,
    )


def schedules_of(settings: ScheduleSettings) -> list[DeploymentScheduleCreate]:
    if settings.interval_seconds:
        every = IntervalSchedule(interval=timedelta(seconds=settings.interval_seconds), anchor_date=ANCHOR)
        return [DeploymentScheduleCreate(schedule=every)]
    if settings.cron is None:
        return []
    try:
        return [DeploymentScheduleCreate(schedule=CronSchedule(cron=settings.cron, timezone=settings.timezone))]
    except ValidationError as error:
        if error.errors()[0]["loc"] == ("timezone",):
            cause, example = f"schedule.timezone, {settings.timezone!r}, is no time zone.", "UTC or Europe/Paris"
        else:
            cause, example = f"schedule.cron, {settings.cron!r}, is no cron line.", '"0 2 * * *", for 02:00 each day'
        raise ParacapError(cause, f"Correct it in params.yaml, to something like {example}.") from None


def describe_schedule(settings: ScheduleSettings) -> str:
    if settings.interval_seconds:
        return f"every {settings.interval_seconds:,} s"
    return f'at "{settings.cron}" ({settings.timezone})' if settings.cron else "only when asked"


def _in_place(workspace: Workspace) -> dict[str, Any]:
    return {"prefect.deployments.steps.set_working_directory": {"directory": str(workspace.root)}}
