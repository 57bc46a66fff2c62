"""The tasks that the training and the retraining flow share. DVC decides which stages have work to do."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from paracap.core.addresses import mlflow_page
from paracap.core.escape import for_markdown
from paracap.core.progress import NOTES_FILE, duration, note
from paracap.core.workspace import Workspace
from paracap.pipeline.stages import reproduce_stage
from paracap.registry.client import connect
from paracap.registry.gate import run_gate
from paracap.registry.versions import CHAMPION, Registry


@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def run_stage(workspace: Workspace, stage: str, force: bool = False) -> bool:
    """Returns whether it had work to do."""
    note(f"[{stage}]")
    with logging_notes(workspace):
        started = time.monotonic()
        # DVC cannot see the registry, so it cannot know that register is up to date.
        ran = reproduce_stage(workspace, stage, force=force or stage == "register")
        note(f"Done in {duration(time.monotonic() - started)}." if ran else "Up to date.")
    return ran and stage != "register"


@task(task_run_name="gate", cache_policy=NO_CACHE)
def gate(workspace: Workspace) -> bool:
    with logging_notes(workspace):
        return run_gate(workspace)


@task(task_run_name="summary", cache_policy=NO_CACHE)
def summarise(workspace: Workspace) -> str:
    """Leave a summary in Prefect's UI. Returns its first sentence."""
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        version = registry.holding(workspace.bundle)
        assert version
        run = registry.run_of(version)
    role = "the champion" if CHAMPION in version.aliases else "not the champion"
    said = f"Version {version.version} of {registry.name} is {role}."
    lines = [f"### {for_markdown(said)}", ""]
    if version.verdict:
        lines += [f"Gate: **{for_markdown(version.verdict)}**. {for_markdown(version.reason or '')}", ""]
    lines += ["| Score | Value |", "|---|---|"]
    shown = (key for key in version.scores if key.endswith((".cider", ".bleu_4")))
    lines += [*(f"| {for_markdown(key)} | {version.scores[key]:.1f} |" for key in shown), ""]
    if page := mlflow_page(workspace):
        lines.append(f"[The version](<{page}/#/models/{registry.name}/versions/{version.version}>).")
        if run:
            lines.append(f"[Its MLflow run](<{page}/#/experiments/{run.info.experiment_id}/runs/{version.run_id}>).")
    else:
        lines.append(f"The MLflow run is {version.run_id}.")
    create_markdown_artifact("\n".join(lines), key="summary", description=for_markdown(said))
    return said


@contextmanager
def logging_notes(workspace: Workspace) -> Iterator[None]:
    """What this process and its stages say goes into the task's log too. By a file, so that they keep the terminal."""
    logger, file, ended = get_run_logger(), workspace.state / "notes.log", threading.Event()
    file.write_bytes(b"")

    def forward() -> None:
        with file.open(encoding="utf-8", errors="replace") as notes:
            while True:
                is_last = ended.wait(0.5)
                for line in notes.read().splitlines():
                    logger.info("%s", line)
                if is_last:
                    return

    reader = threading.Thread(target=forward, daemon=True)
    reader.start()
    os.environ[NOTES_FILE] = str(file)
    try:
        yield
    finally:
        del os.environ[NOTES_FILE]
        ended.set()
        reader.join()
