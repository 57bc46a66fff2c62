"""`paracap.load`. The registry is imported only when it is needed, so that a bundle's folder loads sooner."""

import os
from pathlib import Path

from paracap.inference.captioner import Captioner
from paracap.inference.manifest import MANIFEST


def load(ref: str | int | os.PathLike[str] = "champion") -> Captioner:
    """Load a bundle folder, or a version or an alias of the model of the workspace that this process is in."""
    if isinstance(ref, os.PathLike) or (isinstance(ref, str) and names_a_folder(ref)):
        return Captioner(ref)
    from paracap.core.workspace import Workspace
    from paracap.registry.reference import Reference

    workspace = Workspace.find()
    found = Reference(workspace.home, workspace.names().model, str(ref)).resolve()
    return Captioner(found.fetch(workspace.state), found.name)


def names_a_folder(ref: str, model: str | None = None) -> bool:
    """A bare name is a folder only if the registry has no use for it. `model` stands in for the workspace's."""
    if Path(ref).name != ref:
        return True
    if not (Path(ref) / MANIFEST).is_file():
        return False
    from paracap.core.workspace import NoWorkspaceError, Workspace
    from paracap.registry.reference import Reference

    try:
        workspace = Workspace.find()
    except NoWorkspaceError:
        return not (model and os.environ.get("MLFLOW_TRACKING_URI") and Reference(Path.cwd(), model, ref).is_reserved())
    return not Reference(workspace.home, model or workspace.names().model, ref).is_reserved()
