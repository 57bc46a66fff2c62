"""Named overlays on the defaults, which `paracap init` writes out in full."""

from typing import Any

from paracap.errors import ParacapError

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {},
    "demo": {
        "features": {"encoder": "timm/resnet18.a1_in1k", "size": 160},
        "teb": {"size": 32},
        "model": {"width": 96, "dropout": 0.0},
        "train": {
            "epochs": 4,
            "learning_rate": 0.005,
            "max_tokens": 60,
            "rl_weight": 0.02,
            "repeat_penalty": 0.5,
        },
        "decode": {"min_tokens": 0, "repeat_penalty": 0.5, "max_tokens": 60},
    },
}


def preset(name: str) -> dict[str, dict[str, Any]]:
    if name not in PRESETS:
        raise ParacapError(f"There is no preset named {name!r}.", f"Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]
