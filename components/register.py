"""Add the bundle to MLflow's registry, with its scores and its report. Running it again changes nothing."""

from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.registry.register import register


def run(workspace: Workspace, settings: Settings) -> None:
    register(workspace, settings)
