"""The work pool of `paracap up`: a process worker on this machine, which may have been stopped at any moment."""

import socket
from contextlib import suppress
from datetime import UTC, datetime

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import actions, filters
from prefect.client.schemas.objects import StateType
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Crashed
from prefect.workers.process import ProcessWorker

from paracap.core.errors import ParacapError
from paracap.core.files import value_digest
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.pipeline.schedule.retraining import work_mark

from .automations import close_lost_runs
from .deploy import DEPLOYMENT, deploy_here, flow_name

UNDER_WAY = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]


class LocalPool:
    def __init__(self, client: SyncPrefectClient, workspace: Workspace, is_own_server: bool) -> None:
        self.client = client
        self.workspace = workspace
        # On a team's server, two clones of a workspace must not take each other's runs.
        place = value_digest([socket.gethostname(), str(workspace.root)])[:8]
        self.name = "local" if is_own_server else f"local-{place}"
        self._is_own_server = is_own_server
        self._opened = datetime.now(UTC)

    def open(self) -> None:
        """Call it before the worker starts."""
        with suppress(ObjectNotFound):
            there = self.client.read_deployment_by_name(f"{flow_name(self.workspace)}/{DEPLOYMENT}").work_pool_name
            if there not in (None, self.name):
                raise ParacapError(
                    f"This workspace's retraining is deployed on the work pool {there} already.",
                    "Set PREFECT_API_URL to nothing to use a server of your own, or delete that deployment.",
                )
        template = ProcessWorker.get_default_base_job_template()
        with suppress(ObjectAlreadyExists):
            self.client.create_work_pool(
                actions.WorkPoolCreate(name=self.name, type="process", base_job_template=template)
            )
        self.deploy()
        if not self._is_own_server:  # It may be away just as a run ends, and never hear of that.
            close_lost_runs(self.client, self.deployment)
        self._close_abandoned_runs()
        if work_mark(self.workspace).exists():
            note("A retraining was cut off, and will carry on now.")
            self.client.create_flow_run_from_deployment(self.deployment)

    def deploy(self) -> None:
        self.deployment = deploy_here(self.client, self.workspace, self.name)

    def has_worker(self) -> bool:
        workers = self.client.read_workers_for_work_pool(self.name)
        return any(it.last_heartbeat_time and it.last_heartbeat_time >= self._opened for it in workers)

    def _close_abandoned_runs(self) -> None:
        ours = filters.DeploymentFilter(id=filters.DeploymentFilterId(any_=[self.deployment]))
        state = filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=UNDER_WAY))
        for run in self.client.read_flow_runs(
            deployment_filter=ours, flow_run_filter=filters.FlowRunFilter(state=state)
        ):
            self.client.set_flow_run_state(run.id, Crashed(message="`paracap up` was stopped under it."), force=True)
