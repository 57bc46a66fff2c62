"""Named overlays on the defaults, which `paracap init` writes out in full."""

from typing import Any

from paracap.core.errors import ParacapError

VISION_LANGUAGE_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

# The papers' presets spell every setting out, so that no default can move them. Where a paper is silent, they take
# what the code that it was compared with or built on used.
_CRL_PAPER: dict[str, dict[str, Any]] = {
    "data": {"min_word_count": 5},
    "features": {
        "encoder": "timm/resnet101.tv_in1k",
        "size": 224,
        "grid": 7,
        "regions": 50,
        "weights": None,
        "trained_on": None,
        "depth": None,
    },
    "teb": {"encoder": None, "size": 512, "epochs": 40, "seed": 0},
    "model": {
        "policy": "updown",
        "teb": False,
        "width": 512,
        "attention_width": 512,
        "dropout": 0.5,
        "layers": 6,
        "heads": 8,
        "base": VISION_LANGUAGE_MODEL,
        "prompt": "Describe the image.",
        "rank": 16,
        "options": {},
    },
    "train": {
        "objective": "crl-paper",
        "curiosity": None,
        "monitor": "cider",
        "epochs": 25,
        "unpaired_epochs": 0,
        "unpaired_texts": None,
        "seed": 0,
        "start_from": None,
        "batch_size": 16,
        "learning_rate": 6e-4,
        "learning_rate_decay": 0.8,
        "decay_every": 3,
        "max_tokens": 175,
        "repeat_penalty": 0.0,
        "warm_up_epochs": 40,
        "fine_tune_rate": 5e-5,
        "fine_tune_texts": None,
        "imitation_decay": 0.9,
        "rl_weight": 1.0,
        "samples": 1,
        "temperature": 1.0,
        "reward": {"bleu_4": 1.0, "cider": 2.0},
        "td_lambda": 1.0,
        "curiosity_weight": 1.0,
        "action_weight": 0.2,
        "state_weight": 0.8,
        "kl_weight": 0.0,
    },
    "decode": {
        "beam": 1,
        "repeat_penalty": 0.0,
        "echo_penalty": 0.0,
        "length_penalty": 0.0,
        "max_tokens": 175,
        "min_tokens": 0,
        "length": 0,
        "whole_sentences": False,
        "consensus": 0.0,
        "checker": None,
        "min_support": 0.5,
    },
}
# Diversity (Melas-Kyriazi et al., 2018) with TEB, which is that paper's best system.
_TEB_PAPER = _CRL_PAPER | {
    "model": _CRL_PAPER["model"] | {"teb": True},
    "train": _CRL_PAPER["train"]
    | {
        "objective": "diversity",
        "epochs": 60,
        "warm_up_epochs": 30,
        "batch_size": 10,
        "learning_rate": 5e-4,
        "repeat_penalty": 2.0,
        "reward": {"cider": 1.0},
    },
    "decode": _CRL_PAPER["decode"] | {"repeat_penalty": 2.0},
}

# No preset encodes with this model or reranks by it, so it flatters none of them.
_JUDGES = dict.fromkeys(["judge", "checker"], "google/siglip-base-patch16-224")
_PRETRAINED: dict[str, dict[str, Any]] = {
    "features": {"encoder": VISION_LANGUAGE_MODEL},
    "model": {"policy": "pretrained", "teb": False},
    "train": {
        "objective": "crl",
        "epochs": 2,
        "monitor": "true_content",
        "batch_size": 4,
        "learning_rate": 0.0015,
        "learning_rate_decay": 0.33,
        "warm_up_epochs": 1,
        "fine_tune_texts": 200,
        "rl_weight": 1.0,
        "temperature": 0.8,
        "reward": {"cider": 1.0, "support": 2.5},
        "curiosity_weight": 0.02,
    },
    "decode": {"beam": 1, "min_tokens": 0, "length": None, "checker": "Salesforce/blip-vqa-base", "min_support": 0.7},
    "evaluate": _JUDGES,
}

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "default": _PRETRAINED,
    "quick": {"decode": {"min_tokens": 0, "length": None, "consensus": 2.0}, "evaluate": _JUDGES},
    "best": {
        "data": {"unpaired": True},
        "model": {"dropout": 0.2},
        "train": {
            "objective": "xe",
            "epochs": 7,
            "unpaired_epochs": 2,
            "batch_size": 32,
            "learning_rate": 0.004,
            "learning_rate_decay": 0.6,
            "max_tokens": 128,
        },
        "decode": {"beam": 4, "repeat_penalty": 1.0, "min_tokens": 0, "length": None, "consensus": 3.0},
        "evaluate": _JUDGES,
    },
    "demo": {
        "features": {"encoder": "timm/resnet18.a1_in1k", "size": 128},
        "teb": {"size": 32},
        "model": {"width": 96, "dropout": 0.0},
        "train": {
            "epochs": 6,
            "warm_up_epochs": 4,
            "fine_tune_texts": 400,
            "learning_rate": 0.005,
            "max_tokens": 60,
            "rl_weight": 0.02,
            "repeat_penalty": 0.5,
        },
        "decode": {"min_tokens": 0, "repeat_penalty": 0.5, "max_tokens": 60},
    },
    "pretrained": _PRETRAINED,
    "crl-paper": _CRL_PAPER,
    "teb-paper": _TEB_PAPER,
}


def preset(name: str) -> dict[str, dict[str, Any]]:
    if name not in PRESETS:
        raise ParacapError(f"There is no preset named {name!r}.", f"Choose one of: {', '.join(PRESETS)}.")
    return PRESETS[name]
