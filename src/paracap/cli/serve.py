"""`paracap serve`."""

import logging
import os
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from paracap.cli import completion
from paracap.core.errors import ParacapError

NAME_VARIABLE = "PARACAP_MODEL_NAME"

Host = Annotated[str, typer.Option(help="The address to listen on. Off loopback, set PARACAP_TOKEN.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any free port.")]


def serve(
    model: Annotated[
        str,
        typer.Option(metavar="REF", help="An alias, a version or a bundle folder.", autocompletion=completion.aliases),
    ] = "champion",
    host: Host = "127.0.0.1",
    port: Port = 8000,
    name: Annotated[
        str | None, typer.Option(envvar=NAME_VARIABLE, help="The registered model, if not the workspace's.")
    ] = None,
    assignments: Annotated[
        list[str] | None, completion.set_option("A serve setting, for this run only.", "serve.")
    ] = None,
) -> None:
    """Caption photos on a page and over HTTP, and follow the alias as it moves.

    Open its address in a browser, or POST photos to /caption as files in the multipart field `images`.
    Ctrl-C answers the requests in progress, and stops.
    """
    from paracap.core.files import scratch_folder
    from paracap.core.processes import listen
    from paracap.core.settings.params import read_sections, section_settings
    from paracap.core.workspace import Workspace
    from paracap.registry.load import names_a_folder
    from paracap.registry.reference import Found, Reference
    from paracap.serving.access import TOKEN_VARIABLE, Access
    from paracap.serving.app import create_app
    from paracap.serving.server import run
    from paracap.serving.service import Service

    access = Access(host, os.environ.get(TOKEN_VARIABLE, ""))
    is_folder = names_a_folder(model, name)
    try:
        workspace = Workspace.find()
    except ParacapError as error:
        if not (is_folder or (name and os.environ.get("MLFLOW_TRACKING_URI"))):
            other = f"With no workspace, give --model a bundle folder, or set MLFLOW_TRACKING_URI and {NAME_VARIABLE}."
            raise ParacapError(error.cause, f"{error.hint} {other}") from None
        workspace = None
    # A mistake in another section must not stop the service.
    values = read_sections(workspace.params_file, ["format", "names", "serve"]) if workspace else {}
    if name:
        values["names"] = {"model": name, "experiment": "unused", "deployment": "unused"}
    settings = section_settings("serve", values, assignments or [], "in params.yaml, or after --set or --name")
    log_to_standard_error()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(host, port, "the service"))
        if workspace and os.access(workspace.home, os.W_OK):
            downloads = stack.enter_context(scratch_folder(workspace.state))  # A run removes it after a kill.
        else:
            downloads = Path(stack.enter_context(TemporaryDirectory("", "paracap-serve-", ignore_cleanup_errors=True)))
        if is_folder:
            bundle = Found(None, model, lambda _: Path(model))
            service = Service(lambda: bundle, None, downloads, settings.serve)
            service.watcher.load(bundle)  # No promotion will fix a folder, so there is nothing to wait for.
        else:
            reference = partial(Reference, workspace.home if workspace else downloads, settings.names.model)
            service = Service(reference(model).poll, reference("challenger").poll, downloads, settings.serve)
        app = create_app(service, access, None if is_folder else reference("champion").poll)
        run(service, app, listener, settings.serve.max_requests)
    os._exit(0)  # Python would wait for the threads of any download that MLflow has begun.


def log_to_standard_error() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for name, level in (
        ("paracap.serving", logging.INFO),
        ("paracap.review", logging.INFO),
        ("uvicorn", logging.WARNING),
    ):
        logger = logging.getLogger(name)
        logger.addHandler(handler)
        logger.setLevel(level)
        logger.propagate = False
