"""Load a transformers model, and measure its image processor so that a bundle can do the same without it."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from paracap.inference.manifest import Preprocessing


def quiet_transformers() -> Any:
    import transformers  # It takes seconds, and neither timm's models nor cached vectors need it.

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def load_model(folder: Path, auto_class: str = "AutoModel", dtype: torch.dtype = torch.float32) -> Any:
    """Nothing is unpickled, and no code from the folder is run."""
    loader = getattr(quiet_transformers(), auto_class)
    return loader.from_pretrained(folder, dtype=dtype, use_safetensors=True, trust_remote_code=False).eval()


def read_preprocessing(folder: Path, size: int | None = None) -> tuple[Preprocessing, bool]:
    """Also whether the model takes its channels as BGR. Raises ValueError if a bundle could not do the same.

    Each processor reads its settings in its own way, and some normalise twice, so a line is fitted to what it does.
    """
    processor = quiet_transformers().AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    own_size = _side(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    probe = np.random.default_rng(0).integers(256, size=(own_size, own_size, 3), dtype=np.uint8)
    made = processor(Image.fromarray(probe), do_resize=False, do_center_crop=False, return_tensors="np")
    if np.shape(made.get("pixel_values")) == (1, 3, own_size, own_size):
        given, channels = probe.reshape(-1, 3).T / 255, made["pixel_values"].reshape(3, -1).astype(np.float64)
        for is_bgr, outputs in ((False, channels), (True, channels[::-1])):
            # given = std * output + mean
            std, mean = np.transpose([np.polyfit(*pair, deg=1) for pair in zip(outputs, given, strict=True)])
            if np.allclose(std[:, None] * outputs + mean[:, None], given, atol=1e-4):
                return Preprocessing(size=size or own_size, mean=_rounded(mean), std=_rounded(std)), is_bgr
    raise ValueError(f"its {type(processor).__name__} does more to a photo than resize it and scale each channel")


def _side(size: Any) -> int:
    if side := size and (size.get("height") or size.get("shortest_edge")):
        return int(side)
    raise ValueError("its image processor has no fixed size")


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    """Without the fit's noise, which would make an encoder's digest differ between machines."""
    return tuple(float(f"{value:.5g}") if abs(value) > 1e-5 else 0.0 for value in values)
