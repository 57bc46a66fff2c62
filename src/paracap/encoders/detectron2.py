"""Copy a detectron2 model, ahead of training, into the form that ships in a bundle."""

import subprocess
from pathlib import Path

from paracap.core.files import read_json
from paracap.core.settings.schema import FeatureSettings
from paracap.inference.detectron2 import NEEDS, failure, python_command
from paracap.inference.manifest import DETECTOR_FILES, Detectron2Info, files_digest

HINT = (
    "Set features.encoder to a Faster R-CNN's config file or model-zoo name, such as "
    "COCO-Detection/faster_rcnn_R_101_C4_3x.yaml. Set features.weights to its weights, if the zoo's cannot be had."
)


def export_detectron2(settings: FeatureSettings, folder: Path) -> None:
    """Write the config, the weights and their description into `folder`."""
    local = Path(settings.encoder).exists()
    name = Path(settings.encoder).name if local else settings.encoder
    config, weights = (folder / file for file in DETECTOR_FILES)
    command = [*python_command(name), str(Path(__file__).with_name("detectron2_converter.py"))]
    command += [str(Path(settings.encoder).absolute()) if local else name, settings.weights or ""]
    folder.mkdir(parents=True, exist_ok=True)
    done = subprocess.run([*command, config, weights], capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise failure(name, done.returncode, done.stderr, HINT)
    cfg = read_json(config)
    own_side, longest = cfg["INPUT"]["MIN_SIZE_TEST"], cfg["INPUT"]["MAX_SIZE_TEST"]
    # A side of 0 asks for no resizing, which a phone's photo would not survive. 800 is detectron2's default.
    own_side = own_side or 800
    side, sets = settings.size or own_side, ", ".join(cfg["DATASETS"]["TRAIN"])
    info = Detectron2Info(
        name=name,
        revision=None,
        trained_on=settings.trained_on or (f"{sets}, by its config" if sets and settings.weights else sets or None),
        srgb=True,
        needs=NEEDS,
        shorter_side=side,
        longest_side=longest * side // own_side,
        regions=settings.regions,
        files_digest=files_digest([config, weights]),
    )
    info.save(folder)
