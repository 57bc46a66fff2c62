"""`paracap serve`."""

import logging
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from paracap.cli import completion
from paracap.core.errors import ParacapError

if TYPE_CHECKING:
    from paracap.core.settings.schema import Settings
    from paracap.core.workspace import Workspace
    from paracap.registry.following import Found

NAME_VARIABLE = "PARACAP_MODEL_NAME"


def serve(
    model: Annotated[
        str,
        typer.Option(metavar="REF", help="An alias, a version or a bundle folder.", autocompletion=completion.aliases),
    ] = "champion",
    host: Annotated[str, typer.Option(help="The address to listen on. Off loopback, set PARACAP_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")] = 8000,
    name: Annotated[
        str | None, typer.Option(envvar=NAME_VARIABLE, help="The registered model, if not the workspace's.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="KEY=VALUE",
            help="A serve setting, for this run only.",
            autocompletion=completion.serve_settings,
        ),
    ] = None,
) -> None:
    """Caption photos on a page and over HTTP, and follow the alias as it moves.

    Open its address in a browser, or POST photos to /caption as files in the multipart field `images`.
    Ctrl-C answers the requests in progress, and stops.
    """
    from paracap.core.processes import listen
    from paracap.registry.following import Reference
    from paracap.registry.load import names_a_folder
    from paracap.serving.access import TOKEN_VARIABLE, Access
    from paracap.serving.server import Service

    access = Access(host, os.environ.get(TOKEN_VARIABLE, ""))
    is_folder = names_a_folder(model, name)
    workspace = _find_workspace(needed=not (is_folder or (name and os.environ.get("MLFLOW_TRACKING_URI"))))
    settings = _settings(workspace, name, assignments or [])
    _log_to_standard_error()
    with listen(host, port, "the service") as listener, _downloads(workspace) as downloads:
        home = workspace.home if workspace else downloads
        resolve = _folder(Path(model)) if is_folder else Reference(home, settings.names.model, model).resolve
        challenger = None if is_folder else Reference(home, settings.names.model, "challenger").resolve
        service = Service(resolve, downloads, access, settings.serve, "" if is_folder else model, challenger)
        if is_folder:
            # No promotion will fix a folder, so there is nothing to wait for.
            service.follower.switch_to(resolve())
        service.run(listener)
    if service.is_polling:
        os._exit(0)  # Python would wait for the threads of MLflow's download.


def _find_workspace(needed: bool) -> "Workspace | None":
    from paracap.core.workspace import Workspace

    try:
        return Workspace.find()
    except ParacapError as error:
        if not needed:
            return None
        otherwise = f"With no workspace, give --model a bundle folder, or set MLFLOW_TRACKING_URI and {NAME_VARIABLE}."
        raise ParacapError(error.cause, f"{error.hint} {otherwise}") from None


def _settings(workspace: "Workspace | None", name: str | None, assignments: list[str]) -> "Settings":
    """Only `names` and `serve` are read, so that a slip in another section does not stop the service."""
    from paracap.core.settings.params import FIELDS, assign, read_sections, validate
    from paracap.core.settings.schema import NameSettings

    values = read_sections(workspace.params_file, ["format", "names", "serve"]) if workspace else {}
    if name or not workspace:
        values["names"] = dict.fromkeys(NameSettings.model_fields, "unused") | {"model": name or "unused"}
    hint = f"Choose from: {', '.join(key for key in FIELDS if key.startswith('serve.'))}."
    if unused := [it for it in assignments if not it.strip().startswith("serve.")]:
        raise ParacapError(f"The setting {unused[0].partition('=')[0]} has no use here.", hint)
    assign(values, assignments, hint)
    return validate(values | {"data": {"path": "unused"}}, "in params.yaml, or after --set or --name")


@contextmanager
def _downloads(workspace: "Workspace | None") -> Iterator[Path]:
    from paracap.core.files import scratch_folder

    if workspace and os.access(workspace.home, os.W_OK):
        # Here the next run clears away what a killed service leaves.
        with scratch_folder(workspace.state) as folder:
            yield folder
    else:
        with tempfile.TemporaryDirectory(prefix="paracap-serve-", ignore_cleanup_errors=True) as name:
            yield Path(name)


def _folder(bundle: Path) -> Callable[[], "Found"]:
    from paracap.registry.following import Found

    return lambda: Found(None, str(bundle), lambda _: bundle)


def _log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name, level in (("paracap.serving", logging.INFO), ("uvicorn", logging.WARNING)):
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        logger.setLevel(level)
        logger.propagate = False
