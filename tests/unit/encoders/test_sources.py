"""What features.encoder names, and a user's own module up to its export."""

import pytest
import torch

from paracap.core.errors import ParacapError
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.pretrained import load_encoder
from paracap.encoders.sources import EncoderSource, encoder_source

ZOO_NAME = "COCO-Detection/faster_rcnn_R_101_C4_3x.yaml"


@pytest.mark.parametrize(
    ("encoder", "kind", "on_the_hub"),
    [
        ("my_encoder:Net", "plugin", False),
        ("my.package:build", "plugin", False),
        ("google/siglip2-base-patch16-224", "pretrained", True),
        ("resnet@refs:main", "pretrained", True),
        (r"C:\models\resnet", "pretrained", True),
        ("C:/models/resnet", "pretrained", True),
        ("./saved:model", "pretrained", False),
        (ZOO_NAME, "detectron2", False),
        ("features.tsv.0", "imported", False),
    ],
)
def test_a_path_or_a_hub_name_is_not_taken_for_a_plugin(tmp_path, encoder, kind, on_the_hub):
    (tmp_path / "saved:model").mkdir()
    source = EncoderSource(FeatureSettings(encoder=encoder), tmp_path)
    assert (source.kind, source.hub_model) == (kind, encoder if on_the_hub else None)


@pytest.mark.parametrize(
    ("encoder", "files"), [("configs/mine.yaml", ["configs/mine.yaml", "base.yaml", "w.pth"]), ("mine:Net", ["w.pth"])]
)
def test_its_files_are_a_config_its_bases_and_the_weights(tmp_path, encoder, files):
    (tmp_path / "configs").mkdir()
    for name, text in {"configs/mine.yaml": '_BASE_: "../base.yaml"', "base.yaml": "", "w.pth": ""}.items():
        (tmp_path / name).write_text(text)
    source = encoder_source(FeatureSettings(encoder=encoder, weights="w.pth"), tmp_path)
    assert source.files == [tmp_path / name for name in files]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "mine.yaml"}, "has no weights"),
        ({"encoder": ZOO_NAME, "weights": "gone.pth"}, "gone.pth, which is not a file"),
        ({"weights": "mine.yaml"}, "is for detectron2"),
        ({"encoder": "gone.tsv"}, "gone.tsv, which does not exist"),
    ],
)
def test_a_file_that_is_missing_or_has_no_use_says_so(tmp_path, settings, message):
    (tmp_path / "mine.yaml").touch()
    with pytest.raises(ParacapError, match=message):
        encoder_source(FeatureSettings(**settings), tmp_path)


@pytest.fixture
def own(tmp_path, monkeypatch):
    """Loads a plugin whose function returns this expression."""

    def load(expression):
        (tmp_path / "own_encoder.py").write_text(f"from torch import nn\ndef build(settings):\n    return {expression}")
        return load_encoder(FeatureSettings(encoder="own_encoder:build", size=32, grid=2))

    monkeypatch.syspath_prepend(tmp_path)
    return load


def test_a_plugin_gives_a_grid_and_the_same_one_in_every_run(own):
    pixels = torch.rand(3, 3, 32, 32)
    first, second = (own("nn.Conv2d(3, 5, 8, stride=8)")(pixels)[0] for _ in range(2))
    assert first.shape == (3, 4, 5)
    assert torch.equal(first, second)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("nn.Flatten()", r"gave the shape \[2, 3072\]"),
        ("nn.AvgPool2d((2, 4))", r"gave the shape \[2, 3, 16, 8\]"),
        ("1 / 0", r"(?s)own_encoder\.py\", line 3.*ZeroDivisionError"),
        ("None", "own_encoder:build"),
    ],
)
def test_a_plugin_that_breaks_the_contract_is_told_it(own, expression, message):
    with pytest.raises(ParacapError, match=message) as raised:
        own(expression)
    assert "[B, D, N, N]" in raised.value.hint
