"""`paracap doctor`: look, change nothing, and contact only what the environment or params.yaml names."""

import os
from collections.abc import Callable, Iterator
from functools import partial

from paracap.core.addresses import log_in_to_up
from paracap.core.errors import ParacapError, from_os_error
from paracap.pipeline.doctor import machine, project, servers
from paracap.pipeline.doctor.finding import Finding
from paracap.pipeline.schedule.prefect_server import named_server
from paracap.registry.databases import MLFLOW, PREFECT, Database

Check = Callable[[], Finding]


def examine() -> Iterator[tuple[str, Finding]]:
    """Each subject with its finding, as soon as that is known. No check stops another."""
    for subject, check in _checks():
        try:
            yield subject, check()
        except (ParacapError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            yield subject, Finding("broken", error.cause, error.hint)
        except ImportError as error:
            yield subject, Finding("broken", f"A library does not load: {error}", "Install paracap again.")


def _checks() -> Iterator[tuple[str, Check]]:
    workspace, about_workspace = project.find()
    yield "GPU", machine.gpu
    yield "ONNX Runtime", machine.onnx_runtime
    yield "Java", machine.java
    yield "Disk", partial(machine.disk, workspace)
    yield "Workspace", about_workspace
    yield "Encoder", partial(project.encoder, workspace)
    prefect: tuple[str, Check] | None = None
    try:
        if named_server():
            prefect = "Prefect server", servers.prefect
        elif workspace:
            prefect = "Prefect database", partial(project.database, Database(PREFECT, workspace.prefect_database))
    except ParacapError as error:
        prefect = "Prefect server", partial(Finding, "broken", error.cause, error.hint)
    if workspace:
        log_in_to_up(workspace)
    if os.environ.get("MLFLOW_TRACKING_URI"):
        yield "MLflow server", partial(servers.mlflow, "MLFLOW_TRACKING_URI", "experiments")
    elif workspace:
        yield "MLflow database", partial(project.database, Database(MLFLOW, workspace.mlflow_database))
    if os.environ.get("MLFLOW_REGISTRY_URI"):
        yield "MLflow registry", partial(servers.mlflow, "MLFLOW_REGISTRY_URI", "registered-models")
    if prefect:
        yield prefect
    if workspace:
        yield "paracap up", partial(servers.standing, workspace)
