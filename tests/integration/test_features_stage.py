"""The features stage does only the work that is new."""

import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from paracap.core.settings.params import edit_params
from paracap.core.settings.schema import FeatureSettings
from paracap.data.dataset import load_items
from paracap.encoders.store import open_store
from paracap.export import encoder as exporter
from paracap.export.encoder_cache import provide_encoder
from paracap.inference.encoder import OnnxEncoder, open_encoder
from paracap.pipeline.scaffold import create_workspace
from paracap.pipeline.stages import run_component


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
    workspace = create_workspace(tmp_path / "shop", str(data), None, None)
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
    for line in ("Reused the export", f"Encoding on {encoder.session.provider}.", "Encoded 50 photos, and had 70"):
        assert line in said

    direct = encoder.encode([encoder.read(data / item.photo.image) for item in load_items(workspace.photos_file)])
    np.testing.assert_allclose(open_store(workspace.features).take(slice(None)).vectors, direct.vectors, atol=1e-3)


@pytest.fixture(scope="module")
def first_export(tiny_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    source = shutil.copytree(tiny_encoder, folder / "source")
    settings = FeatureSettings(encoder=str(source))
    provide_encoder(settings, folder / "encoder", [Image.new("RGB", (8, 8))], folder / "kept")
    return settings, folder


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def test_a_kept_export_that_is_damaged_is_made_again_with_the_same_bytes(first_export, tmp_path):
    settings, first = first_export
    kept = shutil.copytree(first / "kept", tmp_path / "kept")
    assert provide_encoder(settings, tmp_path / "reused", [], kept) is None
    next(kept.rglob("encoder.onnx.data")).write_text("damaged")
    assert provide_encoder(settings, tmp_path / "again", [Image.new("RGB", (8, 8))], kept) is not None
    assert contents(first / "encoder") == contents(tmp_path / "reused") == contents(tmp_path / "again")


@pytest.mark.parametrize("change", ["setting", "file", "library"])
def test_a_kept_export_is_not_used_for_another_encoder(first_export, tmp_path, monkeypatch, request, change):
    settings, first = first_export
    if change == "setting":
        settings = settings.model_copy(update={"grid": 2})
    elif change == "file":
        config = first / "source" / "config.json"
        text = config.read_text()
        request.addfinalizer(lambda: config.write_text(text))
        config.write_text(text + "\n")
    else:
        monkeypatch.setattr("paracap.export.encoder_cache.version", lambda name: "99")
    monkeypatch.setattr(exporter, "export_encoder", lambda *arguments: 0.5)
    kept = shutil.copytree(first / "kept", tmp_path / "kept")
    assert provide_encoder(settings, tmp_path / "encoder", [], kept) == 0.5
    assert len(list(kept.iterdir())) == 1
