"""The pretrained policy through ONNX Runtime."""

import os
import subprocess
import sys

import numpy as np
import pytest

from paracap.core.files import write_json
from paracap.core.settings.schema import DecodeSettings, ModelSettings, TrainSettings
from paracap.export.bundle import export_bundle
from paracap.export.parity import TorchBackend, check_decoder
from paracap.inference.captioner import Captioner, open_encoder
from paracap.inference.encoder import Regions
from paracap.inference.manifest import ENCODER_INFO, ImportedInfo
from paracap.inference.search import search
from paracap.training.hardware import CPU
from paracap.training.loop import train

DECODE = DecodeSettings(beam=2, max_tokens=24, min_tokens=0)


@pytest.fixture(scope="module")
def tuned(corpus, tiny_llama):
    model = ModelSettings(policy="pretrained", base=str(tiny_llama), width=16, rank=8, dropout=0.0)
    settings = TrainSettings(objective="xe", epochs=10, batch_size=8, learning_rate=0.02, max_tokens=24)
    return train(corpus, model, settings, CPU)[0]


@pytest.fixture(scope="module")
def regions(corpus):
    return corpus.regions.take(corpus.rows("val")[:4])


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, tuned, regions):
    folder = tmp_path_factory.mktemp("export")
    info = ImportedInfo(name="made-up", revision=None, regions=3, width=4, has_boxes=True, features_digest="0")
    write_json(folder / ENCODER_INFO, info.model_dump())
    export_bundle(folder / "bundle", tuned, open_encoder(folder), DECODE, regions)
    return folder / "bundle"


def test_its_bundle_describes_each_photo_as_pytorch_does(corpus, tuned, regions, bundle):
    found = search(TorchBackend(tuned, regions), 4, DECODE, tuned.tokenizer.special)
    expected = [texts[0] for texts in corpus.references("val")[:4]]
    assert Captioner(bundle).describe(regions) == [tuned.tokenizer.decode(it[0].tokens) for it in found] == expected
    rng = np.random.default_rng(0)
    vectors, boxes = rng.normal(size=(2, 20, 4)).astype(np.float16), rng.random((2, 20, 4), dtype=np.float32)
    assert (
        check_decoder(tuned, Captioner(bundle).decoder, Regions(vectors, boxes, np.arange(20) < [[20], [4]]), DECODE)
        < 1e-4
    )


def test_its_bundle_holds_the_base_once_and_needs_no_pytorch(bundle, regions, tmp_path):
    assert [graph.name for graph in bundle.glob("*.onnx") if b"layers.1" in graph.read_bytes()] == ["step.onnx"]
    assert b"lora" not in (bundle / "step.onnx").read_bytes()
    assert "tokenizers" in (bundle / "requirements.txt").read_text()
    np.savez(tmp_path / "regions.npz", *regions)
    script = """
import sys
for name in ("torch", "transformers", "peft", "huggingface_hub"):
    sys.modules[name] = None
import numpy, paracap
from paracap.inference.encoder import Regions
assert paracap.__file__.startswith(sys.argv[1])
print(*paracap.load(sys.argv[1]).describe(Regions(*numpy.load(sys.argv[2]).values())), sep="\\n")
"""
    command, source = [sys.executable, "-c", script, bundle, tmp_path / "regions.npz"], str(bundle / "source")
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": source}, text=True)
    assert printed.splitlines() == Captioner(bundle).describe(regions)
