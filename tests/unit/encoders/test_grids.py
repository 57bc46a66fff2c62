"""A grid from each way that an architecture lays out its output."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

from paracap.core.errors import ParacapError
from paracap.core.images import read_pixels
from paracap.core.settings.schema import FeatureSettings
from paracap.encoders.pretrained import load_encoder
from paracap.encoders.processor import read_preprocessing
from paracap.inference.encoder import standardise

SMALL = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
# With no layers a cell sees only its own patch, which shows whether the cells are in their places.
PATCHES = SMALL | {"num_hidden_layers": 0, "image_size": 64, "patch_size": 16}
TRANSFORMERS = {
    "ViT": PATCHES,
    "ViTMAE": PATCHES,
    "Dinov2WithRegisters": PATCHES,
    "CLIP": {"vision_config": PATCHES, "text_config": SMALL | {"num_hidden_layers": 0, "vocab_size": 9}},
}


def grid_of(folder, pixels):
    with torch.no_grad():
        return load_encoder(FeatureSettings(encoder=str(folder), size=pixels.shape[-1]))(pixels)[0]


@pytest.mark.parametrize("family", TRANSFORMERS)
def test_a_transformers_cell_holds_its_own_part_of_the_photo(tmp_path, family):
    config = getattr(transformers, f"{family}Config")(**TRANSFORMERS[family])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    processor = {"image_processor_type": "ViTImageProcessor", "size": 64}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(processor))
    pixels = torch.zeros(2, 3, 96, 96)
    pixels[1, :, 16:32, 64:80] = 1
    plain, marked = grid_of(tmp_path, pixels)
    assert plain.shape == (36, 16)
    assert np.flatnonzero((plain - marked).abs().amax(1) > 1e-4).tolist() == [1 * 6 + 4]


@pytest.mark.parametrize(
    ("name", "cells"), [("test_vit", 49), ("test_convnext", 25), ("test_mambaout", 25), ("pit_ti_224", 49)]
)
def test_a_timm_model_gives_a_grid_of_its_own_width(tmp_path, name, cells):
    model = timm.create_model(name)
    save_for_hf(model, tmp_path, safe_serialization=True)
    size = model.pretrained_cfg["input_size"][-1]
    assert grid_of(tmp_path, torch.rand(1, 3, size, size)).shape == (1, cells, model.num_features)


PROCESSORS = {
    "ViT": {},
    "CLIP": {},
    "ConvNext": {},
    "MobileViT": {"size": 72, "crop_size": 64},
    "EfficientNet": {"rescale_offset": True, "rescale_factor": 1 / 127.5, "image_std": [0.4, 0.5, 0.6]},
    "Detr": {"size": {"shortest_edge": 64, "longest_edge": 99}},
}


@pytest.mark.parametrize("family", PROCESSORS)
@pytest.mark.parametrize("file", ["preprocessor_config.json", "processor_config.json"])
def test_a_photo_is_scaled_as_the_models_own_processor_scales_it(tmp_path, family, file):
    processor = getattr(transformers, f"{family}ImageProcessor")(**PROCESSORS[family])
    settings = json.loads(processor.to_json_string())
    (tmp_path / file).write_text(json.dumps(settings if file.startswith("pre") else {"image_processor": settings}))
    preprocessing, is_bgr = read_preprocessing(tmp_path)
    photo = Image.new("RGB", (90, 90), (250, 120, 10))
    ours = standardise([read_pixels(photo, preprocessing.size)], preprocessing)
    theirs = processor(photo, return_tensors="np")["pixel_values"]
    np.testing.assert_allclose(ours[:, ::-1] if is_bgr else ours, theirs, atol=1e-3)


def test_a_processor_that_a_bundle_cannot_follow_is_refused(tmp_path, tiny_encoder):
    folder = shutil.copytree(tiny_encoder, tmp_path / "model")
    transformers.ImageGPTImageProcessor(clusters=np.eye(3).tolist()).save_pretrained(folder)
    with pytest.raises(ParacapError, match="ImageGPTImageProcessor"):
        load_encoder(FeatureSettings(encoder=str(folder)))
