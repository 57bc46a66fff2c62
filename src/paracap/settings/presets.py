"""Named overlays on the defaults, which `paracap init` writes out in full."""

from typing import Any

from paracap.errors import ParacapError

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "default": {},
    "demo": {
        "features": {"encoder": "timm/resnet18.a1_in1k", "size": 160},
        "teb": {"size": 32},
        "model": {"width": 96, "dropout": 0.1},
        "train": {
            "epochs": 8,
            "learning_rate": 0.006,
            "learning_rate_decay": 0.8,
            "max_tokens": 60,
            "rl_weight": 0.05,
            "samples": 2,
            "repeat_penalty": 0.5,
        },
        "decode": {"repeat_penalty": 0.5, "max_tokens": 60},
    },
}


def preset(name: str) -> dict[str, dict[str, Any]]:
    if name not in PRESETS:
        raise ParacapError(f"There is no preset named {name!r}.", f"Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]
