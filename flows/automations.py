"""What a team's Prefect server does about a retraining whose machine has died, and so can report nothing itself."""

import json
import os
from datetime import timedelta
from uuid import UUID

from prefect.blocks.webhook import Webhook
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.events.actions import ActionTypes, CallWebhook, ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture

from paracap.registry import webhook

HEARTBEAT_SECONDS = 60
SILENT_FOR, PENDING_FOR = timedelta(minutes=15), timedelta(hours=3)
# The flow's own hook gets this long to tell the webhook of a crash, and emits this event if it has.
UNTOLD_FOR, CRASH_TOLD = timedelta(minutes=2), "paracap.crash-told"


def close_lost_runs(client: SyncPrefectClient, deployment: UUID) -> None:
    """A run that stayed Pending or Running would hold its queue's one place for good."""
    alive, started = _events("Running", "heartbeat"), _events("Running", "Crashed", "Failed", "Cancelled", "Completed")
    silent = ChangeFlowRunState(state=StateType.CRASHED, message=f"It gave no sign of life for {SILENT_FOR}.")
    _unless(client, deployment, "close a silent run", alive, _events("*"), SILENT_FOR, silent)
    stuck = ChangeFlowRunState(state=StateType.CRASHED, message=f"It did not start in {PENDING_FOR}.")
    _unless(client, deployment, "close a run that never starts", _events("Pending"), started, PENDING_FOR, stuck)


def tell_of_crashes(client: SyncPrefectClient, deployment: UUID, model: str) -> None:
    """The server keeps the address as a block's secret field."""
    block = Webhook.model_validate(
        {"url": os.environ[webhook.ADDRESS], "headers": {"Content-Type": "application/json"}}
    )
    saved = block.save(f"paracap-{deployment}", overwrite=True)
    said = "Retraining was cut off: its process or its machine has gone."
    body = webhook.payload("failure", model, said, flow_run="{{ flow_run.id }}")
    call = CallWebhook.model_validate({"block_document_id": saved, "payload": json.dumps(body)})
    _unless(client, deployment, "tell the webhook of a crash", _events("Crashed"), {CRASH_TOLD}, UNTOLD_FOR, call)


def _events(*names: str) -> set[str]:
    return {f"prefect.flow-run.{name}" for name in names}


def _unless(
    client: SyncPrefectClient,
    deployment: UUID,
    purpose: str,
    after: set[str],
    expect: set[str],
    within: timedelta,
    action: ActionTypes,
) -> None:
    """Act on a run that follows one of `after` with none of `expect`."""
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
