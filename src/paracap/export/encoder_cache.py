"""Cache the last exported encoder, so that new photos cost neither a new export nor PyTorch's import."""

import shutil
from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from paracap.core.files import replacing_folder, value_digest
from paracap.core.images import ImageSource
from paracap.core.progress import note, working
from paracap.encoders.detectron2 import export_detectron2
from paracap.encoders.hub import locate, model_digest
from paracap.encoders.sources import EncoderSource
from paracap.inference.manifest import files_digest

# With the settings and the weights, these decide what an export writes.
LIBRARIES = ("onnx", "onnx-ir", "onnxscript", "timm", "torch", "transformers")
SOURCES = (
    "export/encoder.py",
    "export/graphs.py",
    "export/quantize.py",
    "encoders/pretrained.py",
    "encoders/vision_tower.py",
    "encoders/depth.py",
    "encoders/processor.py",
    "encoders/detectron2.py",
    "encoders/detectron2_converter.py",
)


def provide_encoder(source: EncoderSource, folder: Path, check_photos: Sequence[ImageSource], cache: Path) -> None:
    """Write the encoder into `folder` in the form that ships, as a copy if `cache` holds that very export."""
    if source.kind == "plugin":  # Its code may read anything, so no key could tell that it is unchanged.
        _export(source, folder, check_photos)
        return
    cache.parent.mkdir(parents=True, exist_ok=True)
    key = _key(source)
    # A sweep's trials come here without the workspace's lock.
    with FileLock(cache.with_suffix(".lock")):
        if any(copy.name == f"{key}-{_checksum(copy)}" for copy in cache.glob(f"{key}-*")):
            shutil.copytree(next(cache.glob(f"{key}-*")), folder, dirs_exist_ok=True)
            note(f"Reused the export of {source.name}.")
            return
        shutil.rmtree(cache, ignore_errors=True)
        _export(source, folder, check_photos)
        with replacing_folder(cache / f"{key}-{_checksum(folder)}") as temp:
            shutil.copytree(folder, temp, dirs_exist_ok=True)


def _export(source: EncoderSource, folder: Path, check_photos: Sequence[ImageSource]) -> None:
    with working("Exporting the encoder"):
        if source.kind == "detectron2":
            export_detectron2(source.settings, folder)
            return
        from paracap.export.encoder import export_encoder  # It imports PyTorch.

        difference = export_encoder(source.settings, folder, check_photos)
    note(f"Exported {source.name}. In fp32 it agrees with PyTorch to {difference:.0e}.")


def _key(source: EncoderSource) -> str:
    weights = model_digest(*locate(source.model)) if source.model else files_digest(source.files)
    if depth := source.settings.depth:
        weights += model_digest(*locate(depth, role="depth model", setting="features.depth"))
    code = [files("paracap").joinpath(name).read_text(encoding="utf-8") for name in SOURCES]
    return value_digest([source.settings.model_dump(), weights, code, [version(name) for name in LIBRARIES]])[:16]


def _checksum(folder: Path) -> str:
    return files_digest(sorted(folder.iterdir()))[:16]
