"""The encoder's local files, as inputs of the features stage."""

from paracap.features.sources import kind_of, local_inputs, located
from paracap.ops.running.dependencies import require_watched, watch
from paracap.ops.workspace import Workspace
from paracap.settings.schema import FeatureSettings


def watch_feature_inputs(workspace: Workspace, settings: FeatureSettings) -> None:
    watch(workspace, "features", local_inputs(located(settings, workspace.root)))


def require_watched_inputs(workspace: Workspace, settings: FeatureSettings) -> None:
    found = located(settings, workspace.root)
    # A workspace is free to leave a pretrained model's folder out.
    if kind_of(found) != "pretrained":
        require_watched(workspace, "features", local_inputs(found))
