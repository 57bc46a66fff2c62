"""The tasks that the training and the retraining flow share. DVC decides which stages have work to do."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Client, Listener
from tempfile import TemporaryDirectory, gettempdir

from prefect import get_run_logger, task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from paracap.components import run_component
from paracap.core.addresses import mlflow_page
from paracap.core.escape import for_markdown
from paracap.core.progress import NOTES_ADDRESS, duration, note
from paracap.core.workspace import Workspace
from paracap.pipeline.dvc_file import has_own_command, is_frozen
from paracap.pipeline.dvc_repo import commit
from paracap.pipeline.recovery import recording
from paracap.pipeline.runner import EVERY_TIME, reproduce_stage
from paracap.registry.gate import run_gate
from paracap.registry.report import report_verdict
from paracap.registry.versions import CHAMPION, open_registry


@task(task_run_name="{stage}", cache_policy=NO_CACHE)
def run_stage(workspace: Workspace, stage: str, force: bool = False) -> bool:
    """Returns whether it had work to do."""
    note(f"[{stage}]")
    with logging_notes():
        started = time.monotonic()
        always = stage in EVERY_TIME and not is_frozen(workspace, stage)
        if always and not has_own_command(workspace, stage):
            run_component(workspace, stage)
            commit(workspace, stage)
        elif not reproduce_stage(workspace, stage, force or always):
            note("Up to date.")
            return False
        note(f"Done in {duration(time.monotonic() - started)}.")
    return stage not in EVERY_TIME


@task(task_run_name="gate", cache_policy=NO_CACHE)
def gate(workspace: Workspace) -> bool:
    with logging_notes(), recording(workspace, "gate"):
        if has_decided := run_gate(workspace):
            report_verdict(workspace)
        return has_decided


@task(task_run_name="summary", cache_policy=NO_CACHE)
def summarise(workspace: Workspace) -> str:
    """Leave a summary in Prefect's UI. Returns its first sentence."""
    with open_registry(workspace) as registry:
        if (version := registry.current()) is None:
            return "The model is not registered."
        run = registry.run_of(version)
    role = "the champion" if CHAMPION in version.aliases else "not the champion"
    headline = f"Version {version.version} of {registry.name} is {role}."
    lines = [f"### {for_markdown(headline)}", ""]
    if version.verdict:
        lines += [f"Gate: **{for_markdown(version.verdict)}**. {for_markdown(version.reason or '')}", ""]
    lines += ["| Score | Value |", "|---|---|"]
    shown = (key for key in version.scores if key.endswith((".truth", ".coverage", ".words", ".cider", ".bleu_4")))
    lines += [*(f"| {for_markdown(key)} | {version.scores[key]:.1f} |" for key in shown), ""]
    if page := mlflow_page(workspace):
        lines.append(f"[The version](<{page}/#/models/{registry.name}/versions/{version.version}>).")
        if run:
            lines.append(f"[Its MLflow run](<{page}/#/experiments/{run.info.experiment_id}/runs/{version.run_id}>).")
    else:
        lines.append(f"The MLflow run is {version.run_id}.")
    create_markdown_artifact("\n".join(lines), key="summary", description=for_markdown(headline))
    return headline


@contextmanager
def logging_notes() -> Iterator[None]:
    """What this process and its stages say goes into the task's log too. By a socket, so they keep the terminal."""
    logger, end = get_run_logger(), b"\0"  # No note holds a control character.

    def forward() -> None:
        while True:
            with listener.accept() as sender, suppress(EOFError, OSError):  # The sender was killed.
                if (message := sender.recv_bytes()) == end:
                    return
                logger.info("%s", message.decode())

    # Only this user can open the folder. A socket's path may have only about 100 characters.
    with (
        TemporaryDirectory(dir="/tmp" if len(gettempdir()) > 60 else None) as folder,
        Listener(f"{folder}/notes", backlog=64) as listener,
    ):
        reader = threading.Thread(target=forward, daemon=True)
        reader.start()
        os.environ[NOTES_ADDRESS] = str(listener.address)
        try:
            yield
        finally:
            with Client(os.environ.pop(NOTES_ADDRESS)) as connection:
                connection.send_bytes(end)
            reader.join()
