"""Take one trial of a sweep from features to scores. It is no DVC stage, but it runs the stages' own components."""

import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from paracap.core.files import read_json, write_json
from paracap.core.items import in_split
from paracap.core.progress import note
from paracap.core.settings.schema import Settings
from paracap.data.dataset import load_items, training_texts
from paracap.data.demo.recipe import load_truth
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.trial import score_trial
from paracap.export.models import measuring_checker
from paracap.inference.captioner import Captioner
from paracap.pipeline.stages import upstream
from paracap.pipeline.sweeps.trials import StageFolders, Trial, reads_bank
from paracap.policies.storage import save_policy
from paracap.training.hardware import find_hardware
from paracap.training.loop import train

from . import component, export
from .train import load_corpus, report_epoch

CHECKPOINT, TRAINING = "checkpoint", "training.json"


def steps(trial: Trial) -> Iterator[tuple[str, Path, Callable[[], None]]]:
    """The name of each, its folder, and what fills that folder."""
    for name in (it for it in upstream("train") if it != "split"):
        run = _blank_bank if name == "teb" and not reads_bank(trial.settings()) else component(name).run
        yield name, trial.folders[name], partial(run, trial, trial.settings())
    if trial.warm_up:
        yield "warm-up", trial.warm_up.folders["train"], partial(_fit, trial.warm_up, None)
    yield "train", trial.folders["train"], partial(_fit, trial, trial.warm_up)
    yield "score", trial.folders["evaluate"], partial(_score, trial)


def _blank_bank(job: StageFolders, settings: Settings) -> None:
    """Batches carry a row of the bank for each text, also to a policy that does not read it."""
    job.bank_file.parent.mkdir(parents=True, exist_ok=True)
    np.save(job.bank_file, np.zeros((len(training_texts(load_items(job.photos_file))), settings.teb.size), np.float32))


def _fit(job: StageFolders, warm_up: StageFolders | None) -> None:
    settings, checkpoint = job.settings(), job.folders["train"] / CHECKPOINT
    if warm_up and not checkpoint.exists():
        shutil.copyfile(warm_up.folders["train"] / CHECKPOINT, checkpoint)
    hardware = find_hardware(settings.compute, tunes_a_base=bool(settings.model.base_model))
    report = partial(report_epoch, settings.train)
    note(f"Training {settings.model.policy} under {settings.train.objective} on {hardware}.")
    # A row that kept its warm-up would bear one objective's name and another's scores.
    fit = partial(train, on_epoch=report, checkpoint=checkpoint, may_keep_warm_up=False)
    policy, state = fit(load_corpus(job), settings.model, settings.train, hardware)
    job.model.mkdir(parents=True, exist_ok=True)
    save_policy(policy, job.model)
    epochs = [metrics | times for metrics, times in zip(state.history, state.times, strict=True)]
    write_json(job.model / TRAINING, {"hardware": str(hardware), "best_epoch": state.best_epoch, "epochs": epochs})


def _score(trial: Trial) -> None:
    settings, items = trial.settings(), load_items(trial.photos_file)
    export.run(trial, settings)
    scores = score_trial(
        Captioner(trial.bundle),
        in_split(items, trial.scored_split),
        FeatureCache.of(trial),
        training_texts(items),
        trial.long_tokens,
        settings.evaluate.metrics,
        measuring_checker(trial, settings),
        load_truth(trial.demo_scenes) if trial.demo_scenes.exists() else None,
    )
    write_json(trial.result_file, read_json(trial.model / TRAINING) | scores)
    # Each bundle holds a copy of the encoder, and only a warm-up's checkpoint is of use again.
    shutil.rmtree(trial.bundle)
    if not trial.warm_up or trial.warm_up.model != trial.model:
        (trial.folders["train"] / CHECKPOINT).unlink(missing_ok=True)
