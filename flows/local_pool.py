"""The work pool of `paracap up`: a process worker on this machine, which may have been stopped at any moment."""

import os
import shlex
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

import httpx
from prefect.client.orchestration import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.exceptions import ObjectAlreadyExists, ObjectNotFound
from prefect.states import Crashed
from prefect.workers.process import ProcessWorker

from paracap.core.errors import ParacapError
from paracap.core.files import value_digest
from paracap.core.progress import note
from paracap.core.workspace import Workspace
from paracap.pipeline.retraining import unfinished_marker
from paracap.pipeline.supervisor import Supervised
from paracap.registry import clones, promotion
from paracap.registry.versions import CHAMPION, open_registry

from .automations import close_lost_runs, end_runs
from .deploy import DEPLOYMENT, describe_schedule, flow_name, register
from .killed_runs import IN_PROGRESS, close_killed_runs

POLL_SECONDS = 2


class LocalPool:
    def __init__(self, workspace: Workspace, is_own_server: bool) -> None:
        """Create the pool and the deployment, and resume what the last worker left unfinished."""
        self.workspace, self.client, self.started = workspace, get_client(sync_client=True), datetime.now(UTC)
        # On a shared server, two clones of a workspace must not take each other's runs.
        clone = value_digest([socket.gethostname(), str(workspace.root)])[:8]
        self.name = "local" if is_own_server else f"local-{clone}"
        with suppress(ObjectNotFound):
            pool = self.client.read_deployment_by_name(f"{flow_name(workspace)}/{DEPLOYMENT}").work_pool_name
            if pool not in (None, self.name):
                hint = "Set PREFECT_API_URL to nothing to use a server of your own, or delete that deployment."
                raise ParacapError(f"This workspace's retraining is already deployed on the work pool {pool}.", hint)
        template = ProcessWorker.get_default_base_job_template()
        with suppress(ObjectAlreadyExists):
            self.client.create_work_pool(WorkPoolCreate(name=self.name, type="process", base_job_template=template))
        self._deploy()
        if not is_own_server:  # It may be unreachable just as a run ends, and never learn of that.
            close_lost_runs(self.client, self.deployment)
        end_runs(self.deployment, IN_PROGRESS, Crashed(message="`paracap up` was stopped during this run."))
        if unfinished_marker(workspace).exists():
            note("Resuming a retraining that was interrupted.")
            self.client.create_flow_run_from_deployment(self.deployment)

    def start_worker(self) -> Supervised:
        # Left to itself the worker would look for a package to install.
        command = ["prefect", "worker", "start", "--pool", self.name, "--type", "process", "--install-policy", "never"]
        env = os.environ | {"PREFECT_WORKER_QUERY_SECONDS": "3"}
        return Supervised("The worker", command, self.workspace.state / "logs" / "worker.log", env=env, stderr=None)

    def has_worker(self) -> bool:
        workers = self.client.read_workers_for_work_pool(self.name)
        return any(it.last_heartbeat_time and it.last_heartbeat_time >= self.started for it in workers)

    def watch(self, processes: Sequence[Supervised]) -> None:
        """Until a process stops, follow the schedule in params.yaml, killed commands, and promotions in MLflow's UI."""
        champion = published = problem = None
        while True:
            time.sleep(POLL_SECONDS)
            for process in processes:
                process.require_running()
            try:
                close_killed_runs(self.workspace)
                if self.schedule != describe_schedule(self.workspace):
                    self._deploy()
                    note(f"Retraining now runs {self.schedule}.")
                with open_registry(self.workspace) as registry:
                    # Only once it is stable, so that a promotion by paracap has time to record itself.
                    if champion == (champion := registry.with_alias(CHAMPION)):
                        promotion.sync_champion(registry)
                        if published != (published := champion):
                            clones.publish(registry)
                problem = None
            except (ParacapError, httpx.HTTPError) as error:
                if problem != (problem := str(error)):
                    note(problem)

    def _deploy(self) -> None:
        # The worker shares this environment, so it can start the flow directly and save seconds.
        schedule, command = describe_schedule(self.workspace), [sys.executable, "-P", "-m", "prefect.engine"]
        self.deployment = register(self.client, self.workspace, self.name, {"command": shlex.join(command)})
        self.schedule = schedule
