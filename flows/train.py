"""The training flow: a task for each stage of dvc.yaml. DVC decides which of them have work to do."""

import os
import time
from pathlib import Path

from prefect import flow, get_run_logger, task
from prefect.cache_policies import NO_CACHE
from prefect.runtime import flow_run

from paracap.ops.pipeline import stage_order
from paracap.ops.stages import reproduce_stage
from paracap.ops.tracking import PREFECT_RUN
from paracap.ops.workspace import Workspace
from paracap.progress import duration, note


@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def run_stage(workspace: Workspace, stage: str) -> None:
    note(f"[{stage}]")
    started = time.monotonic()
    # DVC cannot see the registry, so it cannot know that register is up to date.
    ran = reproduce_stage(workspace, stage, force=stage == "register")
    outcome = f"Done in {duration(time.monotonic() - started)}." if ran else "Up to date."
    note(outcome)
    get_run_logger().info(outcome)


@flow
def train(root: str) -> None:
    workspace = Workspace.find(Path(root))
    os.environ[PREFECT_RUN] = str(flow_run.id)
    with workspace.lock():
        for stage in stage_order(workspace):
            run_stage(workspace, stage)
