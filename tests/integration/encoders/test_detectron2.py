"""The real detectron2, with random weights. `make test-detectron2` runs these."""

import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, read_json_lines
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.detectron2 import export_detectron2
from paracap.encoders.store import Store
from paracap.inference.captioner import open_encoder
from paracap.inference.detectron2 import ENVIRONMENT, python_command
from paracap.pipeline.dvc_repo import is_up_to_date

pytestmark = pytest.mark.detectron2

ZOO_NAME = "COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml"
BASE = """
MODEL:
  RESNETS: {STEM_OUT_CHANNELS: 8, RES2_OUT_CHANNELS: 8, WIDTH_PER_GROUP: 2}
  ANCHOR_GENERATOR: {SIZES: [[64]]}
  ROI_HEADS: {NUM_CLASSES: 3}
INPUT: {MIN_SIZE_TEST: 96, MAX_SIZE_TEST: 160}
"""
CONFIG = '_BASE_: base.yaml\nDATASETS: {TRAIN: ["noise_train"]}\n'
# Untrained residual layers would multiply the pixels' scale until it overflowed.
RANDOM_WEIGHTS = """
import os, sys, torch
from detectron2 import config, model_zoo, modeling
cfg = config.get_cfg()
cfg.merge_from_file(sys.argv[1] if os.path.exists(sys.argv[1]) else model_zoo.get_config_file(sys.argv[1]))
cfg.MODEL.DEVICE = "cpu"
torch.manual_seed(0)
weights = modeling.build_model(cfg).state_dict()
for name in weights:
    if name.endswith(("conv3.norm.weight", "stem.conv1.norm.weight")):
        weights[name] *= 0.1
torch.save({"model": dict(weights), "iteration": 9}, sys.argv[2])
"""


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def save_random_weights(config, file):
    subprocess.run([*python_command("test"), "-c", RANDOM_WEIGHTS, config, file], check=True)


def paracap(folder, *arguments, status=0, **variables):
    command = [sys.executable, "-m", "paracap", *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A narrow R50-C4: a config, the config that it builds on, and its weights."""
    folder = tmp_path_factory.mktemp("detectron2")
    (folder / "base.yaml").write_text(BASE)
    (folder / "narrow.yaml").write_text(CONFIG)
    save_random_weights(folder / "narrow.yaml", folder / "final.pth")
    return folder


def test_from_features_to_a_caption(model, new_workspace, data, tmp_path):
    own = shutil.copytree(model, tmp_path / "own")
    workspace = new_workspace(f"features.encoder={own}/narrow.yaml", f"features.weights={own}/final.pth")
    paracap(workspace.root, "run")

    regions = Store(workspace.features).take(slice(None))
    counts = regions.mask.sum(1)
    assert regions.vectors.shape == (24, 50, 64)
    assert 1 < counts.min() < 50
    assert (regions.vectors.any(2) == regions.mask).all()
    boxes = regions.boxes[regions.mask]
    assert (boxes.min(), boxes[:, 2].max(), boxes[:, 3].max()) == (0, 1, 1)
    assert (boxes[:, 2:] > boxes[:, :2]).all()
    encoder = read_json(workspace.bundle / "manifest.json")["encoder"]
    assert (encoder["kind"], encoder["trained_on"]) == ("external", "noise_train, by its config")
    assert "detectron2" in encoder["needs"]

    assert is_up_to_date(workspace)
    for file in own.iterdir():
        content = file.read_bytes()
        file.write_bytes(content + b"\n")
        assert not is_up_to_date(workspace)
        file.write_bytes(content)

    # The bundle needs nothing of the files that it was made from.
    shutil.rmtree(own)
    scored = read_json_lines(workspace.reports / "predictions" / "test.jsonl")
    photos = [data / row["image"] for row in scored]
    printed = paracap(workspace.root, "caption", *photos, "--model=1", "--json").stdout
    assert [json.loads(line)["paragraph"] for line in printed.splitlines()] == [row["paragraph"] for row in scored]
    said = paracap(
        workspace.root, "caption", photos[0], "--model=1", status=2, **{ENVIRONMENT: str(tmp_path / "none")}
    ).stderr
    assert "narrow.yaml needs detectron2" in said
    assert "paracap setup-detectron2" in said


def test_a_zoo_name_takes_the_zoos_config_and_weights(tmp_path, data, monkeypatch):
    # Random weights, in the zoo's format, lie where detectron2 keeps its download.
    monkeypatch.setenv("FVCORE_CACHE", str(tmp_path))
    kept = tmp_path / "detectron2/COCO-Detection/faster_rcnn_R_50_FPN_1x/137257794/model_final_b275ba.pkl"
    kept.parent.mkdir(parents=True)
    save_random_weights(ZOO_NAME, tmp_path / "final.pth")
    arrays = {name: tensor.numpy() for name, tensor in torch.load(tmp_path / "final.pth")["model"].items()}
    kept.write_bytes(pickle.dumps({"model": arrays, "__author__": "a test"}, protocol=2))

    export_detectron2(FeatureSettings(encoder=ZOO_NAME, size=96, regions=10), tmp_path / "encoder")
    np.testing.assert_equal(load_file(tmp_path / "encoder" / "detector.safetensors"), arrays)
    encoder = open_encoder(tmp_path / "encoder")
    assert encoder.info.trained_on == "coco_2017_train"
    first, second = (encoder.read(photo) for photo in sorted(data.glob("*.png"))[:2])
    vectors = encoder.encode([first, second, first]).vectors
    assert vectors.shape == (3, 10, 1024)
    assert np.array_equal(vectors[0], vectors[2])
    assert not np.array_equal(vectors[0], vectors[1])


@pytest.mark.parametrize("name", ["trap.pkl", "trap.pth", "trap.yaml"])
def test_no_code_in_a_config_or_in_weights_is_run(model, tmp_path, name):
    file, trap = tmp_path / name, Trap(tmp_path / "sprung")
    settings = {"encoder": str(model / "narrow.yaml"), "weights": str(file)}
    if file.suffix == ".yaml":
        file.write_text(f"OUTPUT_DIR: !!python/object/apply:os.mkdir ['{trap.path}']")
        settings = {"encoder": str(file), "weights": str(model / "final.pth")}
    elif file.suffix == ".pth":
        torch.save({"model": trap}, file)
    else:
        file.write_bytes(pickle.dumps({"model": trap}))
    with pytest.raises(ParacapError, match=r"not safe to load|could not determine a constructor"):
        export_detectron2(FeatureSettings(**settings), tmp_path / "encoder")
    assert not trap.path.exists()


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (ZOO_NAME, r"final\.pth does not fit the config"),
        ("COCO-Detection/none.yaml", "neither a file nor a name in the model zoo"),
        ("COCO-Detection/rpn_R_50_C4_1x.yaml", "not a Faster R-CNN"),
    ],
)
def test_a_model_that_cannot_be_used_says_why(model, tmp_path, encoder, message):
    with pytest.raises(ParacapError, match=message):
        export_detectron2(FeatureSettings(encoder=encoder, weights=str(model / "final.pth")), tmp_path)
