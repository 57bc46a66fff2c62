"""`paracap report`."""

import os
import sys
import webbrowser
from typing import Annotated

import typer


def report(
    model: Annotated[
        str | None, typer.Option(metavar="REF", help="Fetch the report of this version or alias instead.")
    ] = None,
    show: Annotated[bool, typer.Option("--open/--no-open", help="Open it in a browser, if there is one.")] = True,
) -> None:
    """Show the last run's scores, photos, attention, curves and model card."""
    from paracap.core.workspace import Workspace
    from paracap.registry.client import connect
    from paracap.registry.report import fetch_report, keep_report
    from paracap.registry.versions import Registry

    workspace = Workspace.find()
    with connect(workspace) as client:
        registry = Registry(client, workspace)
        if model is None:
            with workspace.lock():
                file = keep_report(registry)
        else:
            file = fetch_report(registry, registry.resolve(model))
    print(file, flush=True)
    if show and _has_browser():
        webbrowser.open(file.as_uri())


def _has_browser() -> bool:
    """Without a desktop, Python would start a text browser in the terminal."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
