"""`paracap restore`."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import typer


def restore(
    version: Annotated[str, typer.Argument(metavar="VERSION", help="A version's number, or an alias.")],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to make the new workspace.")],
) -> None:
    """Make a workspace with a version's code, settings and data. Exits 1 if any of it is lost."""
    from paracap.core.escape import printable
    from paracap.core.workspace import Workspace
    from paracap.pipeline.restore import RECORD, restore_version
    from paracap.registry.client import connect, is_embedded, tracking_uri
    from paracap.registry.own_code import code_tags
    from paracap.registry.versions import Registry

    workspace = Workspace.find()
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        found = registry.resolve(version)
        restored = restore_version(registry, found, folder)
    origin, code = restored.origin, restored.origin["paracap.code"]
    is_running = code == code_tags()["paracap.code"]

    lines = [f"Restored version {found.version} of {registry.name} in {folder}.", ""]
    lines.append(f"Code: {_describe(origin)}, on Python {origin['python']}.")
    lines.append("  That is the code now running." if is_running else "  That is not the code now running.")
    if restored.trained_by and restored.trained_by.get("paracap.code") != code:
        lines.append(f"  Its weights were trained earlier, by other code: {_describe(restored.trained_by)}.")
    commit = origin["workspace.commit"]
    lines.append("Settings: params.yaml, dvc.yaml and dvc.lock, as they stood.")
    lines += [f"  The workspace was at commit {commit}."] if commit else []
    lines += [f"  The encoder was {origin['encoder']}."] if origin["encoder"] else []
    if restored.start_from:
        lines.append(f"  It began from the weights of version {restored.start_from}, which only this registry has.")
    lines += ["Data and other inputs:", *(f"  {sentence}" for sentence in restored.found)]
    lines += ["", "To train it again:" if restored.is_whole else "This is not all that the version was made from."]
    if restored.is_whole:
        lines.append(f"  cd {shlex.quote(str(folder))}")
        if not is_running:
            lines.append("  python -m venv .venv && source .venv/bin/activate")
            lines.append(f"  pip install --no-deps {RECORD}/paracap-*.whl -r {RECORD}/requirements.txt")
        registry_uri = f"MLFLOW_TRACKING_URI={shlex.quote(tracking_uri(workspace))} "
        lines.append(f"  {registry_uri if restored.start_from and is_embedded() else ''}paracap run")
    print("\n".join(map(printable, lines)))
    raise typer.Exit(0 if restored.is_whole else 1)


def _describe(tags: Mapping[str, str | None]) -> str:
    commit = tags.get("paracap.commit")
    return f"paracap {tags.get('paracap.version', 'of an unknown version')}" + (f", commit {commit}" if commit else "")
