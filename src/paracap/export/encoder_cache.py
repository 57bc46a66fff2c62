"""Keep the last exported encoder, so that new photos do not cost a new export, or PyTorch's import."""

import shutil
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from paracap.core.files import file_digest, replacing_folder, value_digest
from paracap.core.images import ImageSource
from paracap.core.progress import working
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.detectron2 import export_external
from paracap.encoders.hub import FILES, locate
from paracap.encoders.sources import kind_of, local_inputs
from paracap.inference.manifest import encoder_files, files_digest, read_encoder_info

# With the settings and the weights, these decide what an export writes.
LIBRARIES = ("onnx", "onnxscript", "timm", "torch", "transformers")
SOURCES = (
    "export/encoder.py",
    "export/graphs.py",
    "encoders/pretrained.py",
    "encoders/processor.py",
    "encoders/detectron2.py",
    "encoders/detectron2_converter.py",
)


def provide_encoder(
    settings: FeatureSettings, folder: Path, check_photos: Sequence[ImageSource], kept: Path
) -> float | None:
    """As `export_encoder`, but returns None if the folder `kept` held that very export, which was checked then.

    detectron2's model is only copied, so it has no difference either.
    """
    copy = kept / _recipe_digest(settings)[:16]
    difference = None
    kept.parent.mkdir(parents=True, exist_ok=True)
    # A grid's trials come here without the workspace's lock.
    with FileLock(kept.with_suffix(".lock")):
        if not _is_whole(copy):
            shutil.rmtree(kept, ignore_errors=True)
            with replacing_folder(copy) as draft, working("Exporting the encoder"):
                if kind_of(settings) == "detectron2":
                    export_external(settings, draft)
                else:
                    from paracap.export.encoder import export_encoder

                    difference = export_encoder(settings, draft, check_photos)
        shutil.copytree(copy, folder, dirs_exist_ok=True)
    return difference


def _recipe_digest(settings: FeatureSettings) -> str:
    code = [files("paracap").joinpath(name).read_text(encoding="utf-8") for name in SOURCES]
    return value_digest([settings.model_dump(), _weights(settings), code, [version(name) for name in LIBRARIES]])


def _weights(settings: FeatureSettings) -> object:
    if kind_of(settings) == "detectron2":
        return files_digest(local_inputs(settings))
    source, revision = locate(settings.encoder)
    return revision or {file.name: file_digest(file) for pattern in FILES for file in source.glob(pattern)}


def _is_whole(folder: Path) -> bool:
    try:
        info = read_encoder_info(folder)
        digest = files_digest(encoder_files(folder, info))
        return info.kind != "absent" and digest == (info.graph_digest if info.kind == "onnx" else info.files_digest)
    except (OSError, ValueError):
        return False
