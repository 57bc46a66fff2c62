"""End the retraining runs that cannot end themselves, such as one whose machine has died, and report them."""

import json
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from uuid import UUID

from prefect import State
from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.filters import DeploymentFilter, FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ActionTypes, CallWebhook, ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture

from paracap.registry import webhook

HEARTBEAT_SECONDS = 60
SILENT_FOR, PENDING_FOR = timedelta(minutes=15), timedelta(hours=3)
# The flow's own hook gets this long to report a crash to the webhook, and emits this event if it has.
UNREPORTED_FOR, CRASH_REPORTED = timedelta(minutes=2), "paracap.crash-told"


def end_runs(deployment: UUID | str, matching: Mapping[str, object], state: State[Any]) -> None:
    """`matching` holds the fields of a FlowRunFilter."""
    ours = DeploymentFilter.model_validate({"id": {"any_": [deployment]}})
    with get_client(sync_client=True) as client:
        runs = client.read_flow_runs(deployment_filter=ours, flow_run_filter=FlowRunFilter.model_validate(matching))
        for run in runs:
            client.set_flow_run_state(run.id, state, force=state.is_crashed())


def close_lost_runs(client: SyncPrefectClient, deployment: UUID) -> None:
    """A run that stayed Pending or Running would hold its queue's one slot for good."""
    alive, started = _events("Running", "heartbeat"), _events("Running", "Crashed", "Failed", "Cancelled", "Completed")
    silent = ChangeFlowRunState(state=StateType.CRASHED, message=f"It sent no heartbeat for {SILENT_FOR}.")
    _automate(client, deployment, "close a silent run", alive, _events("*"), SILENT_FOR, silent)
    stuck = ChangeFlowRunState(state=StateType.CRASHED, message=f"It did not start in {PENDING_FOR}.")
    _automate(client, deployment, "close a run that never starts", _events("Pending"), started, PENDING_FOR, stuck)


def report_crashes(client: SyncPrefectClient, deployment: UUID, model: str) -> None:
    """The server keeps the webhook's address as a block's secret field."""
    fields = {"url": os.environ[webhook.ADDRESS], "headers": {"Content-Type": "application/json"}}
    block = Webhook.model_validate(fields).save(f"paracap-{deployment}", overwrite=True)
    message = "Retraining crashed: its process or its machine has gone."
    body = webhook.payload("failure", model, message, flow_run="{{ flow_run.id }}")
    call = CallWebhook.model_validate({"block_document_id": block, "payload": json.dumps(body)})
    crashed = _events("Crashed")
    _automate(client, deployment, "tell the webhook of a crash", crashed, {CRASH_REPORTED}, UNREPORTED_FOR, call)


def _events(*names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names}


def _automate(
    client: SyncPrefectClient,
    deployment: UUID,
    purpose: str,
    after: set[str],
    expect: set[str],
    within: timedelta,
    action: ActionTypes,
) -> None:
    """Have the server act on a run that follows one of the events `after` with none of `expect`."""
    owner, name = f"prefect.deployment.{deployment}", f"paracap: {purpose} ({deployment})"
    # A new trigger would forget the runs that the old one watches, such as one that a reboot has just killed.
    if known := client.read_automations_by_name(name):
        if known[0].actions != [action]:
            client.update_automation(known[0].id, AutomationCore(name=name, trigger=known[0].trigger, actions=[action]))
        return
    trigger = EventTrigger(
        match={"prefect.resource.id": "prefect.flow-run.*"},
        match_related={"prefect.resource.id": owner},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        after=after,
        expect=expect,
        within=within,
    )
    client.create_automation(AutomationCore(name=name, trigger=trigger, actions=[action], owner_resource=owner))
