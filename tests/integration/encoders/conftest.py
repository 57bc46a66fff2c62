import numpy as np
import pytest
from PIL import Image

from paracap.pipeline.scaffold import create_workspace


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """24 photos of noise, named as COCO's are, in 16 train, 4 val and 4 test."""
    folder, rng, rows = tmp_path_factory.mktemp("data"), np.random.default_rng(0), ["image,caption,split"]
    for number, split in enumerate(["train"] * 16 + ["val", "test"] * 4):
        name = f"COCO_val2014_{number:012}.png"
        Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8)).save(folder / name)
        rows.append(f"{name},A photo of {('red', 'green')[number % 2]} noise. It is very small.,{split}")
    (folder / "captions.csv").write_text("\n".join(rows))
    return folder


@pytest.fixture(scope="session")
def new_workspace(data, tmp_path_factory):
    small = ["model.width=16", "teb.size=4", "train.epochs=1", "train.objective=xe", "decode.max_tokens=15"]
    return lambda *settings: create_workspace(
        tmp_path_factory.mktemp("shop"), str(data), None, "quick", [*small, *settings]
    )
