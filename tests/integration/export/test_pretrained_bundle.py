"""The pretrained policy through ONNX Runtime."""

import os
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest

from paracap.core.files import write_json
from paracap.core.settings.schema import DecodeSettings, FeatureSettings, ModelSettings, TrainSettings
from paracap.export import decoder, quantize
from paracap.export.bundle import export_bundle
from paracap.export.decoder import quantize_decoder
from paracap.export.encoder import export_encoder
from paracap.export.parity import TorchBackend, check_decoder, divergence
from paracap.inference.attention import NO_OUTPUT, attend
from paracap.inference.captioner import Captioner, open_encoder
from paracap.inference.inputs import Encoded
from paracap.inference.manifest import ENCODER_INFO, ImportedInfo, files_digest
from paracap.inference.onnx_backend import Decoder
from paracap.inference.search import search
from paracap.policies.storage import load_policy, save_policy
from paracap.training.hardware import CPU
from paracap.training.loop import train

FLOAT = onnx.TensorProto.FLOAT
DECODE = DecodeSettings(beam=2, max_tokens=24, min_tokens=0)


@pytest.fixture(scope="module")
def regions(vlm_corpus):
    return vlm_corpus.regions.take(vlm_corpus.rows("val")[:4])


@pytest.fixture(scope="module")
def built(build_once, vlm_corpus, tiny_vlm, regions):
    """Holds the tuned policy, its `bundle`, and in `fp32` the graphs as they were before they were quantized."""

    def build(folder):
        def keeping_a_copy(graphs, *others):
            shutil.copytree(graphs, folder / "fp32")
            quantize_decoder(graphs, *others)

        model = ModelSettings(policy="pretrained", base=str(tiny_vlm), prompt="Say.", width=16, rank=8)
        settings = TrainSettings(objective="xe", epochs=6, batch_size=2, learning_rate=0.01, max_tokens=24)
        policy = train(vlm_corpus, model, settings, CPU)[0]
        save_policy(policy, folder)
        info = ImportedInfo(name="made-up", revision=None, regions=4, width=48, has_boxes=True, features_digest="0")
        write_json(folder / ENCODER_INFO, info.model_dump())
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(decoder, "quantize_decoder", keeping_a_copy)
            export_bundle(folder / "bundle", policy, open_encoder(folder), DECODE, list(map(Encoded, regions.split())))

    return build_once("pretrained-bundle", build)


def operators(folder, graph="step.onnx"):
    return {node.op_type for node in onnx.load(folder / graph).graph.node}


def test_its_bundle_describes_each_photo_as_pytorch_does(vlm_corpus, built, regions):
    tuned = load_policy(built)
    found = search(TorchBackend(tuned, regions.named()), 4, DECODE, tuned.tokenizer.special)
    expected = [texts[0] for texts in vlm_corpus.references("val")[:4]]
    assert Captioner(built / "bundle").describe(list(map(Encoded, regions.split()))) == expected
    assert [tuned.tokenizer.decode(it[0].tokens) for it in found] == expected
    assert check_decoder(tuned, Decoder(built / "fp32"), list(map(Encoded, regions.split())), DECODE) < 5e-4


def test_with_8_bit_weights_a_row_does_not_depend_on_its_batch(built, regions):
    assert "QuantizeLinear" in operators(built / "bundle")
    floats = [it for it in onnx.load(built / "bundle" / "step.onnx").graph.initializer if it.data_type == FLOAT]
    assert {it.name.partition(".")[0] for it in floats if len(it.dims) == 2} == {"quantized"}  # Only the rotations.
    graphs, start = Decoder(built / "bundle"), np.ones(4, np.int64)
    together = graphs.begin(regions.named()).step(start, np.arange(4))
    alone = graphs.begin(regions.take([2]).named()).step(start[:1], np.arange(1))
    np.testing.assert_allclose(alone[0], together[2], atol=1e-3)


def test_weights_stay_in_fp32_if_8_bits_would_change_what_it_writes(built, regions, tmp_path, monkeypatch):
    special = Captioner(built / "bundle").vocabulary.special
    nats = divergence(Decoder(built / "fp32"), Decoder(built / "bundle"), regions.named(), special)
    assert 0 < nats < decoder.MOST_DIVERGENCE
    monkeypatch.setattr(decoder, "MOST_DIVERGENCE", nats / 2)
    quantize_decoder(copy := shutil.copytree(built / "fp32", tmp_path / "copy"), regions.named(), special)
    assert "QuantizeLinear" not in operators(copy)
    assert sorted(it.name for it in copy.iterdir()) == sorted(it.name for it in (built / "fp32").iterdir())


def test_weights_too_many_for_one_file_go_in_a_second(built, regions, tmp_path, monkeypatch):
    special = Captioner(built / "bundle").vocabulary.special
    monkeypatch.setattr(quantize, "MOST_BYTES_FOR_ONE_FILE", 0)
    quantize_decoder(copy := shutil.copytree(built / "fp32", tmp_path / "copy"), regions.named(), special)
    assert (copy / "step.onnx.data").stat().st_size < (built / "fp32" / "step.onnx.data").stat().st_size
    assert divergence(Decoder(built / "bundle"), Decoder(copy), regions.named(), special) == 0


def test_the_tower_ships_in_8_bits_and_its_description_is_of_that_graph(tiny_vlm, tiny_photos, tmp_path):
    assert export_encoder(FeatureSettings(encoder=str(tiny_vlm)), tmp_path, tiny_photos[:2]) < 1e-3
    assert "QuantizeLinear" in operators(tmp_path, "encoder.onnx")
    assert sorted(it.name for it in tmp_path.iterdir()) == ["encoder.json", "encoder.onnx"]
    assert open_encoder(tmp_path).info.graph_digest == files_digest([tmp_path / "encoder.onnx"])


def test_it_says_that_it_has_no_attention_to_show(built, regions):
    (found,) = attend(Captioner(built / "bundle"), [Encoded(regions.take([0]))], ["A red car."])
    assert (found.words, found.weights, found.why_none) == (["A ", "red ", "car."], None, NO_OUTPUT)


def test_its_bundle_holds_the_base_once_and_needs_no_pytorch(built, regions, tmp_path):
    bundle, named = built / "bundle", built / "fp32"  # Quantized weights lose their names.
    assert sorted(it.name for it in bundle.glob("*.onnx*")) == ["select.onnx", "start.onnx", "step.onnx"]
    assert [graph.name for graph in named.glob("*.onnx*") if b"layers.1" in graph.read_bytes()] == ["step.onnx"]
    assert b"lora" not in (named / "step.onnx").read_bytes()
    assert "tokenizers" in (bundle / "requirements.txt").read_text()
    np.savez(tmp_path / "regions.npz", *regions)
    script = """
import sys
for name in ("torch", "transformers", "peft", "huggingface_hub"):
    sys.modules[name] = None
import numpy, paracap
from paracap.inference.encoder import Regions
from paracap.inference.inputs import Encoded
assert paracap.__file__.startswith(sys.argv[1])
items = list(map(Encoded, Regions(*numpy.load(sys.argv[2]).values()).split()))
print(*paracap.load(sys.argv[1]).describe(items), sep="\\n")
"""
    command, source = [sys.executable, "-c", script, bundle, tmp_path / "regions.npz"], str(bundle / "source")
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": source}, text=True)
    assert printed.splitlines() == Captioner(bundle).describe(list(map(Encoded, regions.split())))
