"""The features stage does only the work that is new."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from paracap.components import run_component
from paracap.core.settings.params import edit_params
from paracap.core.settings.schema import FeatureSettings
from paracap.data.dataset import load_items
from paracap.encoders.sources import EncoderSource
from paracap.encoders.store import Store
from paracap.export import encoder as exporter
from paracap.export.encoder_cache import provide_encoder
from paracap.inference.captioner import open_encoder
from paracap.inference.encoder import OnnxEncoder
from paracap.pipeline.scaffold import create_workspace


def add_photos(folder, numbers):
    folder.mkdir(exist_ok=True)
    for number in numbers:
        pixels = np.random.default_rng(number).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / f"{number:03}.png")
    with (folder / "captions.csv").open("w", newline="") as file:
        rows = [[path.name, f"A photo of noise, number {path.stem}."] for path in sorted(folder.glob("*.png"))]
        csv.writer(file).writerows([["image", "caption"], *rows])


def split_and_encode(workspace):
    for stage in ("split", "features"):
        run_component(workspace, stage)


def test_after_50_photos_are_added_50_are_encoded(tiny_encoder, tmp_path, monkeypatch, capsys):
    data = tmp_path / "data"
    add_photos(data, range(0, 140, 2))
    workspace = create_workspace(tmp_path / "shop", str(data), None, "quick")
    workspace.params_file.write_text(edit_params(workspace.params_file, [f"features.encoder={tiny_encoder}"]))
    monkeypatch.chdir(workspace.root)
    split_and_encode(workspace)
    assert "Encoded 70 photos, and had 0 already." in capsys.readouterr().err

    add_photos(data, range(1, 100, 2))
    encoded, encode = [], OnnxEncoder.encode
    monkeypatch.setattr(OnnxEncoder, "encode", lambda self, photos: encoded.extend(photos) or encode(self, photos))
    split_and_encode(workspace)
    assert len(encoded) == 50
    said = capsys.readouterr().err
    encoder = open_encoder(workspace.encoder)
    assert "Reused the export" in said
    assert "Encoded 50 photos, and had 70" in said

    direct = encoder.encode([encoder.read(data / item.photo.image) for item in load_items(workspace.photos_file)])
    np.testing.assert_allclose(Store(workspace.features).take(slice(None)).vectors, direct.vectors, atol=1e-3)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_the_same_encoder_is_exported_to_the_same_bytes(tiny_encoder, exported_encoder, tiny_photos, tmp_path):
    exporter.export_encoder(FeatureSettings(encoder=str(tiny_encoder), grid=3), tmp_path, tiny_photos)
    ours, theirs = contents(tmp_path), contents(exported_encoder)
    assert all(ours[name] == theirs[name] for name in ("encoder.onnx", "encoder.onnx.data"))


@pytest.mark.parametrize("change", [None, "damage", "setting", "file", "library"])
def test_an_export_is_reused_only_if_it_is_whole_and_nothing_has_changed(tiny_encoder, tmp_path, monkeypatch, change):
    def export(settings, folder, check_photos):
        exports.append(settings)
        folder.mkdir()
        (folder / "encoder.onnx").write_text("a graph")
        return 0.0

    exports, model, cache = [], shutil.copytree(tiny_encoder, tmp_path / "model"), tmp_path / "cache"
    monkeypatch.setattr(exporter, "export_encoder", export)
    provide_encoder(EncoderSource(FeatureSettings(encoder=str(model))), tmp_path / "first", [], cache)
    if change == "damage":
        next(cache.rglob("encoder.onnx")).write_text("damaged")
    elif change == "file":
        (model / "config.json").write_text("{}")
    elif change == "library":
        monkeypatch.setattr("paracap.export.encoder_cache.version", lambda name: "99")
    settings = FeatureSettings(encoder=str(model), grid=2 if change == "setting" else 7)
    provide_encoder(EncoderSource(settings), tmp_path / "second", [], cache)
    assert len(exports) == (2 if change else 1)
    assert contents(tmp_path / "second") == contents(tmp_path / "first")
    assert len(list(cache.iterdir())) == 1
