"""The manual's example of a user's own encoder, from its file to features that need none of its code."""

import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

from paracap.components import run_component
from paracap.core.images import read_pixels
from paracap.core.settings.schema import FeatureSettings
from paracap.data.dataset import load_items
from paracap.encoders.store import Store
from paracap.inference.captioner import open_encoder

EXAMPLE = Path(__file__).parents[2] / "examples" / "my_encoder.py"


def test_the_example_is_exported_with_its_weights_and_runs_without_its_code(new_workspace, data):
    settings = ["encoder=my_encoder:SmallConvNet", "weights=mine.safetensors", "size=32", "grid=4"]
    workspace = new_workspace(*(f"features.{setting}" for setting in settings))
    shutil.copy(EXAMPLE, workspace.root)
    torch.manual_seed(7)
    network = runpy.run_path(str(EXAMPLE))["SmallConvNet"](FeatureSettings())
    save_file(network.state_dict(), workspace.root / "mine.safetensors")
    for stage in ("split", "features"):
        run_component(workspace, stage)

    photo = data / load_items(workspace.photos_file)[0].photo.image
    with torch.no_grad():
        expected = network(torch.tensor(read_pixels(photo, 32)).permute(2, 0, 1)[None] / 255).flatten(2).mT
    stored = Store(workspace.features).take([0])
    np.testing.assert_allclose(stored.vectors, expected, atol=1e-3)

    (workspace.root / EXAMPLE.name).unlink()
    del sys.modules["my_encoder"]
    encoder = open_encoder(workspace.encoder)
    np.testing.assert_allclose(encoder.encode([encoder.read(photo)]).vectors, expected, atol=1e-3)
    assert encoder.info.name == "my_encoder:SmallConvNet"
