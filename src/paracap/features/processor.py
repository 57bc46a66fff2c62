"""A transformers model's preprocessing, read as data."""

from pathlib import Path
from typing import Any

from paracap.files import read_json
from paracap.runtime.manifest import Preprocessing

PROCESSOR = "preprocessor_config.json"


def read_preprocessing(folder: Path, size: int | None = None) -> Preprocessing:
    processor = read_json(folder / PROCESSOR)
    own_size = _side(processor["crop_size"] if processor.get("do_center_crop") else processor["size"])
    standardised = processor.get("do_normalize", "image_mean" in processor)
    mean, std = (processor["image_mean"], processor["image_std"]) if standardised else (0.0, 1.0)
    return Preprocessing(size=size or own_size, mean=_channels(mean), std=_channels(std))


def _side(size: int | dict[str, Any]) -> int:
    return size if isinstance(size, int) else size.get("height") or size["shortest_edge"]


def _channels(values: float | list[float]) -> tuple[float, ...]:
    return tuple(values) if isinstance(values, list) else (values,) * 3


def quieten_transformers() -> None:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
