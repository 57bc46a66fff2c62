"""Tune the pretrained policy against trl's SFT and GRPO trainers. TRL_PYTHON names a Python that has trl.

Both get the same base, adapters, photos (one tile each), prompt, batch size, learning rates and threads, and bf16
where the CPU has it. Where it has not, our frozen layers run in int8, unless `--precision` is fp32.
The clock runs from photo files to tuned adapters, so it counts our encoding. On neither side does it count imports,
loading, validation, saving, or what a machine does once: the download, and our encoder's export.

Both start each case from the untuned base. Our reward step is `crl`'s, which learns from the references too, and each
of its photos is new, so it pays for their encoding as well. Both are rewarded by CIDEr.
"""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from harness import RESULTS, ROUNDS, data_folder, record

from paracap.core.environment import turn_off_telemetry
from paracap.core.files import read_json, write_json
from paracap.core.settings.presets import preset
from paracap.core.settings.schema import ComputeSettings, FeatureSettings, ModelSettings, TrainSettings
from paracap.data.readers import read_source
from paracap.encoders.sources import encoder_source
from paracap.export.encoder_cache import provide_encoder
from paracap.policies.base_model import BaseModel
from paracap.policies.pretrained import ADAPTED
from paracap.training.hardware import find_hardware

HERE = Path(__file__).parent
EPOCHS, REWARD_STEPS, HELD_OUT = 3, 2, 16
# Stanford's usual length. The base seldom ends sooner, so both sides write about as much.
SAMPLE_TOKENS = 80


def make_job(case: str, photos: int, precision: str) -> dict[str, Any]:
    """All that the two sides share, which is the default preset where that has a say."""
    model, stanford = ModelSettings(**preset("pretrained")["model"]), data_folder() / "stanford"
    train = preset("pretrained")["train"].copy()
    train |= {"monitor": "cider", "reward": {"cider": 1.0}, "repeat_penalty": 0.0}
    if case == "tuning":
        train |= {"objective": "xe", "epochs": EPOCHS}
    else:
        train |= {"epochs": 1, "warm_up_epochs": 0, "max_tokens": SAMPLE_TOKENS}
        photos = REWARD_STEPS * train["batch_size"]
    settings, base = TrainSettings(**train), BaseModel(model.base)
    steps, rng = -(-photos // settings.batch_size), np.random.default_rng(0)
    source = [(stanford / "images" / Path(it.image).name, it) for it in read_source(stanford).records]

    def drawn(split: str, count: int) -> list[tuple[str, str]]:
        rows = [(str(file), " ".join(it.text.split())) for file, it in source if it.split == split and file.exists()]
        return [rows[at] for at in rng.permutation(len(rows))[:count]]

    return {
        "case": case,
        "base": str(base.folder),
        "model": model.model_dump(),
        "train": settings.model_dump(),
        "adapted": ADAPTED,
        "rates": [
            settings.learning_rate * settings.learning_rate_decay**epoch * (1 - step / steps)
            for epoch in range(settings.epochs)
            for step in range(steps)
        ],
        "precision": precision,
        "bf16": find_hardware(ComputeSettings.model_validate({"precision": precision})).dtype == torch.bfloat16,
        "photos": drawn("train", photos),
        "held_out": drawn("test", HELD_OUT),
    }


def run(python: str, module: str, part: str, folder: Path) -> dict[str, Any]:
    """Each part has a process, as each of our stages has, and so a peak of memory of its own."""
    command = [python, "-m", f"contestants.{module}", part, str(folder / "job.json")]
    subprocess.run(command, cwd=HERE, check=True, stdout=sys.stderr)
    return read_json(folder / f"{part}.json")


def one_round(job: dict[str, Any], seed: int, folder: Path) -> dict[str, Any]:
    """The seed decides each side's first adapters, its batches and its samples."""
    write_json(folder / "job.json", job | {"train": job["train"] | {"seed": seed}})
    encoding, training = (run(sys.executable, "ours_tuning", part, folder) for part in ("encode", "train"))
    if job["case"] == "reward" and "sample_tokens" not in training:
        sys.exit("paracap drew no samples, so its steps were not reward steps.")
    ours = training | {
        "seconds": encoding["seconds"] + training["seconds"],
        "encoding_seconds": encoding["seconds"],
        "peak_mb": max(encoding["peak_mb"], training["peak_mb"]),
    }
    trl = run(os.environ["TRL_PYTHON"], "trl_tuning", "fit", folder)
    found = {"ours": ours, "trl": trl, "times": trl["seconds"] / ours["seconds"]}
    if job["case"] == "tuning":
        found["held_out_loss"] = run(os.environ["TRL_PYTHON"], "trl_tuning", "score", folder)
    print(f"{job['case']}, seed {seed}: {found}", flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=["tuning", "reward"], default=["tuning", "reward"])
    parser.add_argument("--precision", choices=["auto", "fp32"], default="auto")
    parser.add_argument("--photos", type=int, default=16)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(ROUNDS), help="One for each round.")
    parser.add_argument("--cache", type=Path, help="A folder in which to keep the encoder's export for the next run.")
    options = parser.parse_args()
    if not os.environ.get("TRL_PYTHON"):
        sys.exit("Set TRL_PYTHON to the Python of an environment with trl, peft, torchvision and pycocoevalcap.")
    turn_off_telemetry()
    with TemporaryDirectory() as temp:
        folder = Path(temp)
        for case in options.cases:
            job = make_job(case, options.photos, options.precision)
            source = encoder_source(FeatureSettings(encoder=job["model"]["base"]), Path())
            photos = [Path(photo) for photo, _ in job["photos"][:2]]
            provide_encoder(source, folder / "encoder", photos, (options.cache or folder / "cache") / "encoder")
            rounds = [one_round(job, seed, folder) for seed in options.seeds]
            figures = {"photos": len(job["photos"]), "threads": torch.get_num_threads(), "bf16": job["bf16"]}
            times = statistics.median(it["times"] for it in rounds)
            before = read_json(RESULTS) if RESULTS.exists() else {}
            print(f"{case}: {times:.2f} times as fast as trl, {figures}")
            record("times_trl", before.get("times_trl", {}) | {case: times})
            record(f"trl_{case}", figures | {"rounds": rounds})


if __name__ == "__main__":
    main()
