"""`paracap.load`."""

import os
from pathlib import Path

from paracap.runtime.captioner import Captioner
from paracap.runtime.manifest import MANIFEST


def load(ref: str | int | os.PathLike[str] = "champion") -> Captioner:
    """Load a bundle folder, or a version or an alias of the model of the workspace that this process is in."""
    if isinstance(ref, os.PathLike) or (isinstance(ref, str) and _names_a_folder(ref)):
        return Captioner(ref)

    # Imported here so that a bundle folder loads without MLflow's seconds of start-up.
    from paracap.ops.mlflow_client import connect
    from paracap.ops.registry import Registry
    from paracap.ops.workspace import Workspace

    workspace = Workspace.find()
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        version = registry.resolve(str(ref))
        return Captioner(registry.fetch_bundle(version), f"{registry.name}/{version.version}")


def _names_a_folder(ref: str) -> bool:
    return Path(ref).name != ref or (Path(ref) / MANIFEST).is_file()
