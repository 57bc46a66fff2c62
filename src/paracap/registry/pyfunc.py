"""Wrap a bundle as an MLflow model, with a signature and an input example."""

import base64
import io
from importlib.resources import files
from pathlib import Path
from typing import Any

from PIL import Image

from paracap.core.files import remove, scratch_folder
from paracap.inference.manifest import MANIFEST, read_manifest
from paracap.registry.artifacts import BUNDLE_IN_MODEL, MODELS, Artifact
from paracap.registry.versions import Registry, Version

# In 1, which has no tag, the model had no signature, and read any path that a request named.
PYFUNC_TAG, PYFUNC_FORMAT = "paracap.pyfunc", 2
REQUIREMENTS = "requirements.txt"


def save_pyfunc(bundle: Path, folder: Path) -> None:
    import mlflow.pyfunc
    import pandas as pd
    from mlflow.models import ModelSignature
    from mlflow.types.schema import AnyType, ColSpec, ParamSchema, ParamSpec, Schema

    manifest = read_manifest(bundle)
    # MLflow drops any column that is not listed. It calls that of a plain list 0, and finds it only in first place.
    photos: list[Any] = [0, "image", *(f"image_{number}" for number in range(2, manifest.photos + 1))]
    # MLflow fails a whole request for a column of another type, such as the floats that pandas makes of a blank one.
    # The price is that its server parses no CSV.
    inputs = Schema([ColSpec(AnyType(), name, required=False) for name in dict.fromkeys([*photos, *manifest.fields])])
    Image.new("RGB", (8, 8), "grey").save(grey := io.BytesIO(), "PNG")
    example = {"image": base64.b64encode(grey.getvalue()).decode()}
    mlflow.pyfunc.save_model(
        str(folder),
        python_model=str(files("paracap.registry") / "mlflow_model.py"),
        artifacts={"bundle": str(bundle)},
        signature=ModelSignature(
            inputs, Schema([ColSpec(AnyType())]), ParamSchema([ParamSpec("length", "long", None)])
        ),
        input_example=pd.DataFrame([dict.fromkeys(manifest.fields, "") | example]),
        pip_requirements=(bundle / REQUIREMENTS).read_text(encoding="utf-8").splitlines(),
    )


def update_pyfuncs(registry: Registry) -> list[Version]:
    """Give today's code and signature to the versions that have older ones, and return those. Their bundles stay."""
    updated = []
    for version in registry.versions():
        stored = registry.client.get_model_version(registry.name, str(version.version))
        if not version.bundle or int(stored.tags.get(PYFUNC_TAG, 1)) >= PYFUNC_FORMAT:
            continue
        models = {registry.files(version, MODELS)}
        if (source := str(stored.source)).endswith(f"/{MODELS}/{version.bundle[:16]}"):
            # On a server, MLflow goes on loading from its run a version that paracap has copied out of it.
            models.add(Artifact(registry.workspace, source.rsplit("/", 2)[0]).part(MODELS, version.bundle))
        if whole := [model for model in models if (model / BUNDLE_IN_MODEL / MANIFEST).exists()]:
            for model in whole:
                _replace_code(model)
            registry.set_tags(version, {PYFUNC_TAG: str(PYFUNC_FORMAT)})
            updated.append(version)
    return updated


def _replace_code(model: Artifact) -> None:
    """Two small files stand in for the bundle, which need not cross the network and back."""
    with scratch_folder(model.workspace.state) as scratch, model.uploading() as folder:
        (stand_in := scratch / Path(BUNDLE_IN_MODEL).name).mkdir()
        for name in (MANIFEST, REQUIREMENTS):
            with (model / BUNDLE_IN_MODEL / name).downloading() as file:
                file.rename(stand_in / name)
        save_pyfunc(stand_in, folder)
        remove(folder / BUNDLE_IN_MODEL)
