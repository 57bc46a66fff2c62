"""paracap's side of `tuning.py`: what the features and train stages do, each as a process."""

import json
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from harness import peak_memory_mb

from paracap.core.files import file_digest
from paracap.core.items import Item
from paracap.encoders.cache import FeatureCache
from paracap.encoders.store import Store, write_store
from paracap.inference.captioner import open_encoder


def encode(job: dict[str, Any], items: list[Item], folder: Path) -> dict[str, float]:
    (encoder := open_encoder(folder / "encoder")).open()
    with TemporaryDirectory() as empty:
        started = time.perf_counter()
        write_store(folder / "features", FeatureCache(Path(empty), Path()).batches(encoder, items), len(items))
        return {"seconds": time.perf_counter() - started}


def train(job: dict[str, Any], items: list[Item], folder: Path) -> dict[str, float]:
    # These import PyTorch, which encoding does without.
    from paracap.core.settings.schema import ComputeSettings, ModelSettings, TrainSettings
    from paracap.policies.storage import save_policy
    from paracap.text.vocabulary import Vocabulary
    from paracap.training.corpus import Corpus
    from paracap.training.hardware import find_hardware
    from paracap.training.loop import engine_for, make_repeatable, run_epoch
    from paracap.training.recipes import phase_of
    from paracap.training.trainer import Trainer

    settings = TrainSettings(**job["train"])
    hardware = find_hardware(ComputeSettings(precision=job["precision"]), tunes_a_base=True)
    corpus = Corpus(items, Store(folder / "features"), np.zeros((len(items), 1), np.float32), Vocabulary([]))
    make_repeatable(settings.seed, hardware)
    policy = corpus.new_policy(ModelSettings(**job["model"]))
    started = time.perf_counter()
    trainer = Trainer(engine_for(policy, hardware), corpus, settings)
    history = [run_epoch(trainer, phase_of(it, settings), it, lambda _: None) for it in range(settings.epochs)]
    seconds = time.perf_counter() - started
    save_policy(policy, folder)
    return {"seconds": seconds} | {name: it for name, it in history[-1].items() if name in ("loss_xe", "sample_tokens")}


if __name__ == "__main__":
    part, file = sys.argv[1], Path(sys.argv[2])
    job = json.loads(file.read_text())
    items = [Item.of_photo(photo, file_digest(Path(photo)), "train", [text]) for photo, text in job["photos"]]
    found = {"encode": encode, "train": train}[part](job, items, file.parent) | {"peak_mb": peak_memory_mb()}
    file.with_stem(part).write_text(json.dumps(found))
