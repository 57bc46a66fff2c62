"""Take one trial of a grid from features to scores. It is no DVC stage, but it runs the stages' own components."""

import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from paracap.core.files import read_json, write_json
from paracap.core.items import in_split
from paracap.core.progress import note
from paracap.core.settings.schema import TrainSettings
from paracap.data.dataset import load_items
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.bundle import score_trial
from paracap.inference.captioner import Captioner
from paracap.pipeline.sweeps.trials import Trial, is_busy, is_done, once
from paracap.policies.storage import save_policy
from paracap.training.hardware import find_hardware
from paracap.training.loop import train
from paracap.training.recipes import warm_up_of

from . import export, features, teb
from .train import load_corpus, reporter

CHECKPOINT, COURSE = "checkpoint", "course.json"


def run(trial: Trial) -> bool:
    """Returns False if it gave way to another process."""
    return all(once(folder, make) for folder, make in _steps(trial))


def is_free(trial: Trial) -> bool:
    return not any(is_busy(folder) for folder, _ in _steps(trial))


def _steps(trial: Trial) -> list[tuple[Path, Callable[[], None]]]:
    if is_done(trial.reports):
        return []
    settings = trial.settings()
    steps: list[tuple[Path, Callable[[], None]]] = [
        (trial.features_folder, partial(features.run, trial, settings)),
        (trial.bank_file.parent, partial(teb.run, trial, settings)),
    ]
    start = None
    if warm_up := warm_up_of(settings.train):
        start = trial.training_folder(warm_up) / CHECKPOINT
        steps.append((start.parent, partial(_fit, trial, warm_up, None)))
    return [*steps, (trial.model, partial(_fit, trial, settings.train, start)), (trial.reports, partial(_score, trial))]


def _fit(trial: Trial, job: TrainSettings, start: Path | None) -> None:
    folder, settings = trial.training_folder(job), trial.settings()
    checkpoint, hardware = folder / CHECKPOINT, find_hardware(settings.compute)
    if start and not checkpoint.exists():
        shutil.copyfile(start, checkpoint)
    note(f"Training {settings.model.policy} under {job.objective} on {hardware}.")
    report = reporter(lambda metrics: None, job)
    policy, state = train(load_corpus(trial), settings.model, job, hardware, on_epoch=report, checkpoint=checkpoint)
    save_policy(policy, folder)
    epochs = [metrics | times for metrics, times in zip(state.history, state.times, strict=True)]
    write_json(folder / COURSE, {"hardware": str(hardware), "best_epoch": state.best_epoch, "epochs": epochs})


def _score(trial: Trial) -> None:
    export.run(trial, trial.settings())
    photos = in_split(load_items(trial.photos_file), trial.scored_split)
    cache = FeatureCache.of(trial)
    scores = score_trial(
        Captioner(trial.bundle), photos, cache, trial.writes_at_length, trial.settings().evaluate.metrics
    )
    write_json(trial.result_file, read_json(trial.model / COURSE) | scores)
    # Each bundle holds a copy of the encoder, and only a warm-up's checkpoint is of use again.
    shutil.rmtree(trial.bundle)
    if warm_up_of(trial.settings().train) != trial.settings().train:
        (trial.model / CHECKPOINT).unlink(missing_ok=True)
