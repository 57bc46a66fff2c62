"""The workspace, its encoder and its databases."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import FeatureSettings
from paracap.core.workspace import NoWorkspaceError, Workspace
from paracap.pipeline.doctor.finding import Finding
from paracap.registry.databases import Database

HUB_SECONDS = 10


def find() -> tuple[Workspace | None, Callable[[], Finding]]:
    """The workspace, if there is one that can be opened, and its check."""
    try:
        workspace = Workspace.find()
    except ParacapError as error:
        finding = Finding("absent" if isinstance(error, NoWorkspaceError) else "broken", error.cause, error.hint)
        return None, lambda: finding
    return workspace, partial(_usable, workspace)


def _usable(workspace: Workspace) -> Finding:
    from paracap.data.readers import require_data

    settings = workspace.settings()
    data = settings.data
    require_data(workspace.root / data.path, workspace.root / data.images if data.images else None)
    if not os.access(workspace.root, os.W_OK):
        raise ParacapError(f"{workspace.root} cannot be written to.", "Check its permissions.")
    return Finding("ok", f"{workspace.root}, for the model {settings.names.model}.")


def database(embedded: Database) -> Finding:
    if not embedded.require_intact():
        return Finding("absent", "It is not made yet.", "`paracap run` makes it.")
    return Finding("ok", f"{embedded.file.name} is sound and up to date.")


def encoder(workspace: Workspace | None) -> Finding:
    from paracap.encoders.hub import locate
    from paracap.encoders.sources import is_local, kind_of, located
    from paracap.inference.external import environment_folder, python_command

    if workspace is None:
        return _on_the_hub(FeatureSettings().encoder, may_ask=False)
    try:
        chosen = workspace.settings().features
    except ParacapError:
        return Finding("absent", "It cannot be checked until params.yaml can be read.")
    settings = located(chosen, workspace.root)
    if kind_of(settings) == "detectron2":
        python_command(chosen.encoder)
        return Finding("ok", f"{chosen.encoder}, with detectron2's environment in {environment_folder()}.")
    if not is_local(settings.encoder):
        return _on_the_hub(settings.encoder, may_ask=True)
    if kind_of(settings) == "pretrained":
        locate(settings.encoder)
    return Finding("ok", f"{chosen.encoder} is on this machine.")


def _on_the_hub(model: str, may_ask: bool) -> Finding:
    import huggingface_hub as hub

    name, _, revision = model.partition("@")
    try:
        config = hub.try_to_load_from_cache(name, "config.json", revision=revision or None)
        if isinstance(config, str) and any(Path(config).parent.glob("model*.safetensors")):
            return Finding("ok", f"{model} is downloaded.")
        if not may_ask:
            return Finding("absent", f"The default, {model}, is not downloaded.", "The first run with it does that.")
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json", revision=revision or None), timeout=HUB_SECONDS)
    except Exception as error:  # The hub passes on its HTTP library's errors, which share no base with its own.
        raise ParacapError(
            f"{model} is not downloaded, and cannot be: {str(error).strip().partition(chr(10))[0]}",
            "Check features.encoder and the network, or set it to a folder that holds the model.",
        ) from None
    return Finding("absent", f"{model} is not downloaded yet, and can be reached.", "`paracap run` downloads it.")
