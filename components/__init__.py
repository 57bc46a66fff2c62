"""One module a stage, each with `run(workspace, settings)`: read the inputs, call the library, write the outputs."""

from importlib import import_module
from types import ModuleType

from paracap.core.workspace import Workspace
from paracap.pipeline.stage_process import running


def component(stage: str) -> ModuleType:
    """Imported only when it is asked for, since some take seconds."""
    return import_module(f".{stage}", __name__)


def run_component(workspace: Workspace, stage: str) -> None:
    with running(workspace, stage) as settings:
        component(stage).run(workspace, settings)
