"""What kind of thing features.encoder names, and which of this machine's files it stands for."""

import os
import re
from pathlib import Path
from typing import Literal

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import FeatureSettings
from paracap.inference.imported import is_feature_file

Kind = Literal["pretrained", "detectron2", "imported"]

_BASE = re.compile(r"""(?m)^_BASE_ *: *(?:"(.*?)"|'(.*?)'|(\S+))""")


def is_local(encoder: str) -> bool:
    return Path(encoder).exists()


def kind_of(settings: FeatureSettings) -> Kind:
    path = Path(settings.encoder)
    if path.suffix.lower() in (".yaml", ".yml"):
        return "detectron2"
    if path.is_dir() and not any(path.glob("model*.safetensors")):
        return "imported" if any(map(is_feature_file, path.rglob("*"))) else "pretrained"
    return "imported" if is_feature_file(path) else "pretrained"


def located(settings: FeatureSettings, root: Path) -> FeatureSettings:
    """The settings with their paths made absolute from `root`. Raises if a file is missing or has no use."""
    path = _from(root, settings.encoder)
    weights = settings.weights and _from(root, settings.weights)
    found = settings.model_copy(update={"encoder": path if is_local(path) else settings.encoder, "weights": weights})
    kind, hint = kind_of(found), "Correct it. A relative path starts at the workspace."
    if kind == "imported" and not is_local(path):
        raise ParacapError(f"features.encoder names {path}, which does not exist.", hint)
    if weights and kind != "detectron2":
        raise ParacapError(
            f"features.weights is for detectron2, and {settings.encoder} is not one of its .yaml configs.",
            "Set features.weights to null.",
        )
    if weights and not Path(weights).is_file():
        raise ParacapError(f"features.weights names {weights}, which is not a file.", hint)
    if kind == "detectron2" and is_local(path) and not weights:
        # A config's own MODEL.WEIGHTS is where its training started.
        raise ParacapError(
            f"The config {settings.encoder} has no weights.", "Set features.weights to its .pth, .pkl or .safetensors."
        )
    return found


def local_folder(model: str, root: Path = Path()) -> Path | None:
    """The folder that a model's name stands for, if it is one."""
    folder = Path(_from(root, model))
    return folder if folder.is_dir() else None


def local_inputs(settings: FeatureSettings) -> list[Path]:
    """The files and folders that these located settings read."""
    inputs = [Path(settings.encoder)] if is_local(settings.encoder) else []
    while inputs and kind_of(settings) == "detectron2" and (base := _base_config(inputs[-1])) and base not in inputs:
        inputs.append(base)
    return inputs + ([Path(settings.weights)] if settings.weights else [])


def _base_config(config: Path) -> Path | None:
    named = config.is_file() and _BASE.search(config.read_text(encoding="utf-8", errors="replace"))
    base = Path(_from(config.parent, "".join(named.groups("")))) if named else None
    return base if base and base.is_file() else None


def _from(folder: Path, path: str) -> str:
    return os.path.normpath(folder.absolute() / os.path.expanduser(path))  # noqa: PTH111 (Path's raises on ~nobody)
