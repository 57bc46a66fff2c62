"""Score the bundle on val and test, beside the wrong-image control."""

import os

from paracap.core.files import read_json
from paracap.core.progress import note
from paracap.core.settings.schema import ComputeSettings, Settings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.data.demo.recipe import load_truth
from paracap.encoders.cache import FeatureCache
from paracap.evaluation.reports import METRICS, write_reports
from paracap.evaluation.retrieval import Judge
from paracap.inference.captioner import Captioner
from paracap.metrics.caveats import METEOR_NEEDS_ENGLISH


def run(workspace: Workspace, settings: Settings) -> None:
    bundle, photos = Captioner(workspace.bundle), load_items(workspace.photos_file)
    cache = FeatureCache(workspace.feature_cache, workspace.photo_folder())
    cache.restore_imported(bundle.encoder, photos, workspace.features)
    judges = [settings.evaluate.judge] if settings.evaluate.judge else []
    if judges and bundle.encoder.info.kind == "onnx":
        judges.append(settings.features.encoder)  # It can stand in, if it reads text too.
    warnings = write_reports(
        workspace.reports,
        bundle,
        photos,
        cache,
        load_truth(workspace.demo_scenes) if workspace.demo_scenes.exists() else None,
        [_judge(workspace, model) for model in dict.fromkeys(judges)],
    )
    for warning in warnings:
        note(warning)
    if read_json(workspace.reports / METRICS)["val"]["meteor"] is None and METEOR_NEEDS_ENGLISH not in warnings:
        note("Once METEOR can run, add it with `dvc repro --force --downstream evaluate`.")


def _judge(workspace: Workspace, model: str) -> Judge:
    # These load PyTorch, which the rest of this stage does without.
    from paracap.encoders import image_text as judge
    from paracap.training.hardware import find_hardware

    folder = workspace.root / os.path.expanduser(model)  # noqa: PTH111 (Path's raises on ~nobody)
    hardware = find_hardware(ComputeSettings())  # Not the workspace's, on which no stage depends.
    model = str(folder) if folder.is_dir() else model
    return judge.Judge(model, workspace.state / "judge", workspace.photo_folder(), hardware.device, hardware.dtype)
