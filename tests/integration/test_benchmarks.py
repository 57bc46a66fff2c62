"""CI runs no benchmark, so this checks that the one which builds on a preset still can."""

from importlib import import_module
from pathlib import Path

from PIL import Image

import paracap
from paracap.core.settings.params import edit_params
from paracap.pipeline.scaffold import create_workspace


def test_the_captioning_benchmark_holds_the_default_preset_to_the_median_length(tmp_path, tiny_encoder, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    photo = tmp_path / "data" / "red.png"
    photo.parent.mkdir()
    Image.new("RGB", (9, 7), "red").save(photo)
    photo.with_suffix(".txt").write_text("A red car.")
    workspace = create_workspace(tmp_path / "workspace", str(photo.parent), None, "quick")
    small = [f"features.encoder={tiny_encoder}", "model.width=16"]
    workspace.params_file.write_text(edit_params(workspace.params_file, small))
    texts = ["red car", "a red car stands", "a red car stands by a red car"] * 5

    assert import_module("captioning").build_bundle(workspace, texts, photo) == 4
    assert len(paracap.load(workspace.bundle).caption(photo)[0].split()) in (4, 5)  # It ends, or is cut a word later.
