"""Pin each Hugging Face model to one commit. The pin is in params.yaml, where DVC, git and a restore all see it."""

from collections.abc import Collection
from contextlib import suppress

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_text
from paracap.core.progress import note
from paracap.core.settings.params import edit_params, is_pinned
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.encoders.hub import find_commit
from paracap.encoders.sources import encoder_source, local_folder
from paracap.inference.manifest import VOCABULARY, read_manifest


def write_pins(workspace: Workspace, sections: Collection[str]) -> None:
    """For a stage that is about to run. DVC reads a stage's settings when it ends, and so records the pin."""
    if pins := _new_pins(workspace, workspace.settings(), sections):
        assignments = [f"{key}={model}" for key, model in pins.items()]
        write_text(workspace.params_file, edit_params(workspace.params_file, assignments))
        note(f"Pinned {', '.join(assignments)} in params.yaml.")


def pinned(workspace: Workspace, settings: Settings, sections: Collection[str]) -> Settings:
    """The settings as `write_pins` would leave them."""
    values = settings.model_dump()
    for key, model in _new_pins(workspace, settings, sections).items():
        section, name = key.split(".")
        values[section][name] = model
    return Settings.model_validate(values)


def _new_pins(workspace: Workspace, settings: Settings, sections: Collection[str]) -> dict[str, str]:
    models = {}
    if "features" in sections and encoder_source(settings.features, workspace.root).hub_model:
        models["features.encoder"] = settings.features.encoder
    if "model" in sections and settings.model.policy == "pretrained":
        models["model.base"] = settings.model.base
    if "evaluate" in sections and settings.evaluate.judge:
        models["evaluate.judge"] = settings.evaluate.judge
    pins = {}
    for key, model in models.items():
        if is_pinned(model) or local_folder(model, workspace.root):
            continue
        # One that cannot be found is left to the stage, which says why.
        if commit := _used_last(workspace).get(model) or find_commit(model):
            pins[key] = f"{model.partition('@')[0]}@{commit}"
    return pins


def _used_last(workspace: Workspace) -> dict[str, str]:
    """The commit of each model in the bundle. A workspace that was trained without pins keeps those weights."""
    with suppress(ParacapError, OSError, ValueError):
        encoder = read_manifest(workspace.bundle).encoder
        models = [f"{encoder.name}@{encoder.revision}", read_json(workspace.bundle / VOCABULARY).get("base", "")]
        return dict(model.rsplit("@", 1) for model in models if is_pinned(model))
    return {}
