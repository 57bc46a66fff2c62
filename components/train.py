"""Train the policy, and keep its best epoch on validation. This stage opens the model's MLflow run."""

import numpy as np

from paracap.data.dataset import load_photos
from paracap.features.store import open_store
from paracap.files import replacing_folder, write_json
from paracap.models.storage import save_policy
from paracap.ops.journal import attach_run
from paracap.ops.mlflow_client import connect
from paracap.ops.tracking import HISTORY, TRAINING, Tracker, fingerprint
from paracap.ops.workspace import Workspace
from paracap.progress import note
from paracap.settings.schema import Settings
from paracap.text.vocabulary import Vocabulary
from paracap.training.corpus import Corpus
from paracap.training.loop import Figures, pick_device, train


def run(workspace: Workspace, settings: Settings) -> None:
    corpus = Corpus(
        load_photos(workspace.photos_file),
        open_store(workspace.features),
        np.load(workspace.bank_file),
        Vocabulary.load(workspace.vocabulary_file),
    )
    device = pick_device()
    with connect(workspace) as client:
        tracker = Tracker(client, workspace)
        run_id = tracker.start_training(settings)
        attach_run(workspace, run_id)

        def report(figures: Figures) -> None:
            tracker.log_epoch(run_id, figures)
            note(
                f"Epoch {figures['epoch']} of {settings.train.epochs}: imitation loss {figures['loss_xe']:.2f}, "
                f"val CIDEr {figures['val_cider']:.1f}"
            )

        note(f"Training {settings.model.policy} under {settings.train.objective} on {device}.")
        trained = train(corpus, settings.model, settings.train, device, report)
        with replacing_folder(workspace.model) as draft:
            save_policy(trained.policy, draft)
            write_json(draft / HISTORY, trained.history)
            write_json(
                draft / TRAINING, {"fingerprint": fingerprint(workspace, settings), "best_epoch": trained.best_epoch}
            )
        tracker.finish_training(run_id)
    note(f"Kept epoch {trained.best_epoch}.")
