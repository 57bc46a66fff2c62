"""Train the policy, and keep its best epoch on validation. This stage opens the model's MLflow run."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np

from paracap.core.environment import collect_seldom
from paracap.core.files import replacing_folder, write_json
from paracap.core.progress import duration, note
from paracap.core.settings.schema import Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, load_unpaired
from paracap.encoders.store import open_store
from paracap.inference.manifest import VOCABULARY
from paracap.pipeline.checkpoints import checkpoint_file, spend_checkpoint
from paracap.pipeline.inputs import provide_rewards, require_watched_training_inputs
from paracap.pipeline.journal import attach_run
from paracap.pipeline.warm_start import fetch_start, find_start
from paracap.policies.storage import load_policy, save_policy
from paracap.registry.client import connect
from paracap.registry.tracking import HISTORY, TRAINING, Tracker, fingerprint
from paracap.registry.training_log import TrainingLog
from paracap.registry.training_record import INHERITED
from paracap.registry.versions import Registry
from paracap.text.tokenizer import load_tokenizer
from paracap.text.vocabulary import Vocabulary
from paracap.training.checkpoint import Checkpoint, Figures
from paracap.training.corpus import Corpus
from paracap.training.hardware import find_hardware
from paracap.training.launch import launch, machines, work
from paracap.training.loop import train
from paracap.training.process_group import join_team, local_rank
from paracap.training.warm_start import Ancestor


def run(workspace: Workspace, settings: Settings) -> None:
    require_watched_training_inputs(workspace, settings)
    (machine, machine_count), processes = machines(), settings.compute.processes
    if machine > 0:
        launch(__name__, [""], processes)  # The first machine keeps the model and its run.
        return
    job = fingerprint(workspace, settings)
    with connect(workspace) as client:
        # A finished run still has its checkpoint if DVC was stopped before it could record the model.
        run_id = Tracker(client, workspace).resume_training(settings, checkpoint_file(workspace, job).exists())
        attach_run(workspace, run_id)
        if settings.train.start_from:
            fetch_start(Registry(client, workspace), settings.train.start_from, job)
    if processes * machine_count > 1:
        launch(__name__, [run_id], processes)
    else:
        _fit(workspace, settings, run_id)
    spend_checkpoint(workspace, job)


def _fit(workspace: Workspace, settings: Settings, run_id: str) -> None:
    """What each process does."""
    provide_rewards(workspace, settings.train)
    corpus = load_corpus(workspace)
    hardware, job = find_hardware(settings.compute, local_rank()), fingerprint(workspace, settings)
    checkpoint = Checkpoint(checkpoint_file(workspace, job))
    start = find_start(workspace, job)
    ancestor = Ancestor(load_policy(start.folder), load_tokenizer(start.folder / VOCABULARY)) if start else None
    with join_team(hardware, job) as team:
        fit = partial(
            train, corpus, settings.model, settings.train, hardware, team, checkpoint=checkpoint, ancestor=ancestor
        )
        if not team.leads:
            fit()
            return
        where = f"{hardware}, with {team.size} processes" if team.joined else str(hardware)
        note(f"Training {settings.model.policy} under {settings.train.objective} on {where}.")
        if corpus.unpaired and not 0 < settings.train.unpaired_epochs < settings.train.epochs:
            note("Texts without a photo help only if train.unpaired_epochs is above 0 and below train.epochs.")
        if start:
            note(f"Starting from the weights of version {settings.train.start_from}.")
        log = TrainingLog(workspace, run_id)
        log.hardware(where)
        trained = fit(reporter(log.epoch, settings.train.epochs))
    with replacing_folder(workspace.model) as draft:
        save_policy(trained.policy, draft)
        if start:
            write_json(draft / INHERITED, start.exposure)
        write_json(draft / HISTORY, trained.history)
        write_json(draft / TRAINING, {"fingerprint": job, "best_epoch": trained.best_epoch})
    note(f"Kept epoch {trained.best_epoch}.")
    log.finish()


def load_corpus(workspace: Workspace) -> Corpus:
    return Corpus(
        load_items(workspace.photos_file),
        open_store(workspace.features),
        np.load(workspace.bank_file),
        Vocabulary.load(workspace.vocabulary_file),
        load_unpaired(workspace.photos_file),
    )


def reporter(log: Callable[[Figures], None], epochs: int) -> Callable[[Figures], None]:
    def report(figures: Figures) -> None:
        log(figures)
        label, key = ("imitation loss", "loss_xe") if "loss_xe" in figures else ("reward", "reward")
        scores = f"{label} {figures[key]:.2f}, val CIDEr {figures['val_cider']:.1f}"
        note(f"Epoch {figures['epoch']} of {epochs}, {duration(figures['seconds'])}: {scores}")

    return report


if __name__ == "__main__":
    collect_seldom()
    work(lambda: _fit(found := Workspace.find(), found.settings(), sys.argv[1]))
