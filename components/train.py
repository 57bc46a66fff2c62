"""Train the policy, and keep its best epoch on validation. This stage opens the model's MLflow run."""

import shutil
import sys
from functools import partial
from operator import attrgetter

import numpy as np

from paracap.core.environment import collect_seldom
from paracap.core.files import replacing_folder, write_json
from paracap.core.plugins import add_search_path
from paracap.core.progress import duration, note
from paracap.core.settings.schema import Settings, TrainSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, load_unpaired
from paracap.encoders.sources import local_folder
from paracap.encoders.store import Store
from paracap.export.checker import checker_folder
from paracap.export.models import open_models
from paracap.metrics.names import format_score, label
from paracap.pipeline.checkpoints import checkpoint_file, fingerprint, release_checkpoint, start_folder
from paracap.pipeline.inputs import plugin_names
from paracap.pipeline.stages import borrowed
from paracap.policies.storage import save_policy
from paracap.registry.history import write_history
from paracap.registry.tracking import TRAINING, TrainingLog, open_tracker
from paracap.registry.training_record import INHERITED, fetch_start
from paracap.text.vocabulary import Vocabulary
from paracap.training.corpus import Corpus
from paracap.training.hardware import find_hardware
from paracap.training.launch import launch, machines, run_worker
from paracap.training.loop import train
from paracap.training.process_group import join_group, local_rank
from paracap.training.trainer import Metrics


def run(workspace: Workspace, settings: Settings) -> None:
    (machine, machine_count), processes = machines(), settings.compute.processes
    if machine > 0:
        launch(__name__, [""], processes)  # The first machine keeps the model and its run.
        return
    job = fingerprint(workspace, settings)
    with open_tracker(workspace) as tracker:
        # A finished run still has its checkpoint if DVC was stopped before it could record the model.
        run_id = tracker.training_run(settings, job, even_finished=checkpoint_file(workspace, job).exists())
    _export_checkers(workspace, settings)
    if settings.train.start_from:
        fetch_start(workspace, settings.train.start_from, start_folder(workspace, job))
    if processes * machine_count > 1:
        launch(__name__, [run_id], processes)
    else:
        _fit(workspace, settings, run_id)
    release_checkpoint(workspace, job)


def _export_checkers(workspace: Workspace, settings: Settings) -> None:
    """On first use, an export's memory would add to the policy's, and a failure would come an epoch late."""
    if settings.train.epochs > 1:
        for setting in borrowed("train", settings):
            name = attrgetter(setting)(settings)
            checker_folder(str(local_folder(name, workspace.root) or name), setting)


def _fit(workspace: Workspace, settings: Settings, run_id: str) -> None:
    """What each process does."""
    add_search_path(workspace.root, plugin_names(settings))
    corpus = load_corpus(workspace)
    hardware = find_hardware(settings.compute, local_rank(), tunes_a_base=bool(settings.model.base_model))
    job = fingerprint(workspace, settings)
    start = start_folder(workspace, job) if start_folder(workspace, job).exists() else None
    fit = partial(train, checkpoint=checkpoint_file(workspace, job), start_from=start)
    with join_group(hardware, job) as group:
        if not group.is_main:
            fit(corpus, settings.model, settings.train, hardware, group)
            return
        where = f"{hardware}, with {group.size} processes" if group.distributed else str(hardware)
        note(f"Training {settings.model.policy} under {settings.train.objective} on {where}.")
        if corpus.unpaired and not 0 < settings.train.unpaired_epochs < settings.train.epochs:
            note("Texts without a photo help only if train.unpaired_epochs is above 0 and below train.epochs.")
        if start:
            note(f"Starting from the weights of version {settings.train.start_from}.")
        log = TrainingLog(workspace, run_id)
        log.hardware(where)
        report = partial(report_epoch, settings.train, log=log)
        policy, state = fit(corpus, settings.model, settings.train, hardware, group, report)
    with replacing_folder(workspace.model) as temp:
        save_policy(policy, temp)
        if start:
            shutil.copy(start / INHERITED, temp)
        write_history(temp, state.history)
        write_json(temp / TRAINING, {"fingerprint": job, "best_epoch": state.best_epoch})
    note(f"Kept epoch {state.best_epoch}." if state.history else "Trained nothing, since train.epochs is 0.")
    log.finish()


def load_corpus(workspace: Workspace) -> Corpus:
    return Corpus(
        load_items(workspace.photos_file),
        Store(workspace.features),
        np.load(workspace.bank_file),
        Vocabulary.load(workspace.vocabulary_file),
        load_unpaired(workspace.photos_file),
        workspace.photo_folder(),
        open_models(workspace, workspace.settings()),
    )


def report_epoch(settings: TrainSettings, metrics: Metrics, log: TrainingLog | None = None) -> None:
    if log:
        log.epoch(metrics)
    name, key = ("cross-entropy", "loss_xe") if "loss_xe" in metrics else ("reward", "reward")
    scores = f"{name} {metrics[key]:.2f}"
    if (monitored := metrics.get(f"val_{settings.monitor}")) is not None:
        scores += f", val {label(settings.monitor)} {format_score(settings.monitor, monitored)}"
    note(f"Epoch {metrics['epoch']} of {settings.epochs}, {duration(metrics['seconds'])}: {scores}")


if __name__ == "__main__":
    collect_seldom()
    run_worker(lambda: _fit(found := Workspace.find(), found.settings(), sys.argv[1]))
