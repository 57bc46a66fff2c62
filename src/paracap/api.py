"""`paracap.load`."""

import os
from pathlib import Path

from paracap.runtime.captioner import Captioner
from paracap.runtime.manifest import MANIFEST


def load(ref: str | int | os.PathLike[str] = "champion") -> Captioner:
    """Load a bundle folder, or a version or an alias of the model of the workspace that this process is in."""
    if isinstance(ref, os.PathLike) or (isinstance(ref, str) and names_a_folder(ref)):
        return Captioner(ref)

    # Each import waits until it is needed: MLflow's alone takes longer than a caption.
    from paracap.ops.versions.local_registry import find_local_version
    from paracap.ops.workspace import Workspace

    workspace = Workspace.find()
    model = workspace.names().model
    if local := find_local_version(workspace, model, str(ref)):
        return Captioner(local.bundle, f"{model}/{local.version}")

    from paracap.ops.recording.mlflow_client import connect
    from paracap.ops.versions.registry import Registry

    with connect(workspace) as client:
        registry = Registry(client, workspace)
        version = registry.resolve(str(ref))
        return Captioner(registry.fetch_bundle(version), f"{model}/{version.version}")


def names_a_folder(ref: str) -> bool:
    return Path(ref).name != ref or (Path(ref) / MANIFEST).is_file()
