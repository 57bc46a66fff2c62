"""Pin each Hugging Face model to one commit. The pin is in params.yaml, where DVC, git and a restore all see it."""

from collections.abc import Collection
from contextlib import suppress

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_text
from paracap.core.progress import note
from paracap.core.settings.params import assign, edit_params, is_pinned
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.encoders.hub import find_commit
from paracap.encoders.sources import local_folder
from paracap.inference.manifest import VOCABULARY, read_manifest
from paracap.pipeline.inputs import named_models


def write_pins(workspace: Workspace, sections: Collection[str]) -> None:
    """For a stage that is about to run. DVC reads a stage's settings when it ends, and so records the pin."""
    if pins := _new_pins(workspace, workspace.settings(), sections):
        write_text(workspace.params_file, edit_params(workspace.params_file, pins))
        note(f"Pinned {', '.join(pins)} in params.yaml.")


def pinned(workspace: Workspace, settings: Settings, sections: Collection[str]) -> Settings:
    """The settings as `write_pins` would leave them."""
    values = settings.model_dump()
    assign(values, _new_pins(workspace, settings, sections), hint="")
    return Settings.model_validate(values)


def _new_pins(workspace: Workspace, settings: Settings, sections: Collection[str]) -> list[str]:
    """Each as KEY=NAME@COMMIT. A model that cannot be found is left to its stage, which says why."""
    pins = []
    for key, model in named_models(workspace, settings, sections).items():
        is_open = not (is_pinned(model) or local_folder(model, workspace.root))
        if is_open and (commit := _used_last(workspace).get(model) or find_commit(model)):
            pins.append(f"{key}={model.partition('@')[0]}@{commit}")
    return pins


def _used_last(workspace: Workspace) -> dict[str, str]:
    """The commit of each model in the bundle. A workspace that was trained without pins keeps those weights."""
    with suppress(ParacapError, OSError, ValueError):
        encoder = read_manifest(workspace.bundle).encoder
        models = [f"{encoder.name}@{encoder.revision}", read_json(workspace.bundle / VOCABULARY).get("base", "")]
        return dict(model.rsplit("@", 1) for model in models if is_pinned(model))
    return {}
