"""What is said before detectron2 is ever started."""

import venv

import numpy as np
import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.detectron2 import export_detectron2
from paracap.inference.detectron2 import ENVIRONMENT, Detectron2Encoder
from paracap.inference.manifest import Detectron2Info

ZOO_NAME = "COCO-Detection/faster_rcnn_R_101_C4_3x.yaml"
INFO = Detectron2Info(
    name="r.yaml", revision=None, needs="", shorter_side=30, longest_side=50, regions=4, files_digest=""
)


@pytest.fixture(autouse=True)
def environment(tmp_path, monkeypatch):
    monkeypatch.setenv(ENVIRONMENT, str(tmp_path / "environment"))
    return tmp_path / "environment"


@pytest.mark.parametrize(("has_python", "message"), [(False, "there is none in"), (True, "No module named")])
def test_a_missing_detectron2_is_named_with_its_hint(environment, tmp_path, has_python, message):
    if has_python:
        venv.create(environment, symlinks=True)
    with pytest.raises(ParacapError, match=f"needs detectron2.*{message}.*\nRun `paracap setup-detectron2`"):
        export_detectron2(FeatureSettings(encoder=ZOO_NAME), tmp_path)
    with pytest.raises(ParacapError, match=f"r.yaml needs detectron2.*{message}"):
        Detectron2Encoder(tmp_path, INFO).encode([np.zeros((300, 400, 3), np.uint8)])


def test_the_set_up_needs_micromamba_and_replaces_nothing(environment, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "micromamba, which installs it, is not on PATH" in str(CliRunner().invoke(app, "setup-detectron2").exception)
    venv.create(environment, symlinks=True)
    assert "is in use" in str(CliRunner().invoke(app, "setup-detectron2").exception)


def test_a_photo_keeps_its_shape(tmp_path, data):
    photo = next(data.glob("*.png"))
    assert Detectron2Encoder(tmp_path, INFO).read(photo).shape == (30, 40, 3)
    assert Detectron2Encoder(tmp_path, INFO.model_copy(update={"longest_side": 32})).read(photo).shape == (24, 32, 3)
