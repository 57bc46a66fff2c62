"""`paracap.load`."""

import os
from pathlib import Path

from paracap.inference.captioner import Captioner
from paracap.inference.manifest import MANIFEST


def load(ref: str | int | os.PathLike[str] = "champion") -> Captioner:
    """Load a bundle folder, or a version or an alias of the model of the workspace that this process is in."""
    if isinstance(ref, os.PathLike) or (isinstance(ref, str) and names_a_folder(ref)):
        return Captioner(ref)

    # Each import waits until it is needed: MLflow's alone takes longer than a caption.
    from paracap.core.workspace import Workspace
    from paracap.registry.local_registry import find_local_version

    workspace = Workspace.find()
    model = workspace.names().model
    if local := find_local_version(workspace, model, str(ref)):
        return Captioner(local.bundle, f"{model}/{local.version}")

    from paracap.registry.client import connect
    from paracap.registry.versions import Registry

    with connect(workspace) as client:
        registry = Registry(client, workspace)
        version = registry.resolve(str(ref))
        return Captioner(registry.fetch_bundle(version), f"{model}/{version.version}")


def names_a_folder(ref: str, model: str | None = None) -> bool:
    """A bare name is a folder only if the registry has no use for it. `model` stands in for the workspace's."""
    if Path(ref).name != ref:
        return True
    if not (Path(ref) / MANIFEST).is_file():
        return False

    from paracap.core.workspace import NoWorkspaceError, Workspace
    from paracap.registry.following import is_registry_name

    try:
        workspace = Workspace.find()
    except NoWorkspaceError:
        return not (model and os.environ.get("MLFLOW_TRACKING_URI") and is_registry_name(Path.cwd(), model, ref))
    return not is_registry_name(workspace.home, model or workspace.names().model, ref)
