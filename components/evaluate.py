"""Score the bundle on val and test, beside the wrong-photo control and any untuned base."""

from paracap.core.files import read_json
from paracap.core.progress import note
from paracap.core.settings.schema import ComputeSettings, Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items, parity_items
from paracap.data.demo.recipe import load_truth
from paracap.encoders.cache import FeatureCache
from paracap.encoders.sources import local_folder
from paracap.evaluation.reports import METRICS, write_reports
from paracap.export.models import measuring_checker
from paracap.export.untuned import untuned_captioner
from paracap.inference.captioner import Captioner
from paracap.metrics import meteor
from paracap.metrics.base import ImageTextEmbedder
from paracap.metrics.names import COCO_METRICS


def run(workspace: Workspace, settings: Settings) -> None:
    bundle, items, cache = Captioner(workspace.bundle), load_items(workspace.photos_file), FeatureCache.of(workspace)
    untuned = None
    if settings.model.base_model and (settings.train.epochs or settings.train.start_from):
        untuned = untuned_captioner(bundle, settings.model, list(cache.encoded(bundle, parity_items(items))))
    warnings = write_reports(
        workspace.reports,
        bundle,
        items,
        cache,
        load_truth(workspace.demo_scenes) if workspace.demo_scenes.exists() else None,
        _retrieval_model(workspace, settings.evaluate.judge) if settings.evaluate.judge else None,
        [*COCO_METRICS, *settings.evaluate.metrics],
        measuring_checker(workspace, settings),
        untuned,
    )
    for warning in warnings:
        note(warning)
    if read_json(workspace.reports / METRICS)["val"]["meteor"] is None and meteor.NEEDS_ENGLISH not in warnings:
        note("Once METEOR can run, add it with `dvc repro --force --downstream evaluate`.")


def _retrieval_model(workspace: Workspace, name: str) -> ImageTextEmbedder:
    # These load PyTorch, which the rest of this stage does without.
    from paracap.encoders.image_text import ImageTextModel
    from paracap.training.hardware import find_hardware

    hardware = find_hardware(ComputeSettings())  # Not the workspace's, on which no stage depends.
    model = str(local_folder(name, workspace.root) or name)
    return ImageTextModel(model, workspace.state / "judge", workspace.photo_folder(), hardware.device, hardware.dtype)
