"""The pretrained policy, on a seeded two-layer Llama."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.settings.schema import ComputeSettings, DecodeSettings, ModelSettings, TrainSettings
from paracap.data.dataset import training_texts
from paracap.export.bundle import export_bundle
from paracap.export.parity import check_decoder
from paracap.inference.captioner import Captioner
from paracap.inference.encoder import Regions, open_encoder
from paracap.inference.filters import Punctuation
from paracap.inference.manifest import ENCODER_INFO, ImportedInfo
from paracap.inference.search import search
from paracap.policies import language_model
from paracap.policies.backend import TorchBackend
from paracap.policies.base import as_tensors
from paracap.policies.hints import Hints
from paracap.policies.storage import load_policy, new_policy, save_policy
from paracap.text.subwords import SubwordTokenizer
from paracap.text.vocabulary import NEVER_WRITTEN, START, UNKNOWN, Vocabulary
from paracap.training.checkpoint import Checkpoint
from paracap.training.engines import AutocastEngine, Engine
from paracap.training.hardware import Hardware, find_hardware
from paracap.training.loop import train
from paracap.training.recipes import RECIPES

HARDWARE = find_hardware(ComputeSettings())
CPU = torch.device("cpu")
DECODE = DecodeSettings(beam=2, max_tokens=24, min_tokens=0)
TOKENS = torch.tensor([[START, 5, 6, 9], [START, 7, 8, 4]])


@pytest.fixture(scope="module")
def base(tmp_path_factory, corpus):
    folder, tokenizer = tmp_path_factory.mktemp("tiny-llama"), ByteLevelBPETokenizer()
    # Too few pieces for every word to be one.
    tokenizer.train_from_iterator([f" {it}" for it in training_texts(corpus.photos)], 305, 1, False, ["<|end|>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 6, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=305, num_hidden_layers=2, bos_token_id=0, eos_token_id=0, initializer_range=0.15, **sizes
    )
    transformers.LlamaForCausalLM(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def model(base):
    return ModelSettings(policy="pretrained", base=str(base), width=16, rank=8, dropout=0.0)


@pytest.fixture(scope="module")
def tuned(corpus, model):
    settings = TrainSettings(objective="xe", epochs=10, batch_size=8, learning_rate=0.02, max_tokens=24)
    return train(corpus, model, settings, HARDWARE).policy.cpu()


@pytest.fixture(scope="module")
def regions(corpus):
    return corpus.regions.take(corpus.rows("val")[:4])


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, corpus, tuned, regions):
    folder = tmp_path_factory.mktemp("export")
    info = ImportedInfo(name="made-up", revision=None, regions=3, width=4, has_boxes=True, features_digest="0")
    write_json(folder / ENCODER_INFO, info.model_dump())
    export_bundle(folder / "bundle", tuned, corpus.vocabulary, open_encoder(folder), DECODE, regions)
    return folder / "bundle"


@torch.no_grad()
def read(policy, regions):
    return policy.logits(policy(TOKENS, *policy.start(*as_tensors(regions.take([0, 1]), CPU))))


def test_pieces_keep_a_text_as_it_was_typed(base, tmp_path):
    text = 'A "Café" in NYC <|end|> sells 2.5 kg of 寿司.'
    SubwordTokenizer.of_texts("tiny", (base / "tokenizer.json").read_text(), [text]).save(tmp_path / "vocabulary.json")
    vocabulary = Vocabulary.load(tmp_path / "vocabulary.json")
    assert vocabulary.decode([START, *vocabulary.encode(text.replace(" ", " \n"))]) == text
    assert 0 not in vocabulary.pieces
    assert UNKNOWN in vocabulary.encode("Z")
    assert vocabulary.decode(vocabulary.encode("A 寿")[:-1]) == "A"


def test_words_and_sentences_are_counted_through_pieces(corpus, model):
    vocabulary, text = corpus.in_tokens_of(model).vocabulary, "One yellow ball lies still. That house is old."
    marks, ids = Punctuation.of(vocabulary), vocabulary.encode(text)
    assert len(ids) > 11
    assert (marks.is_word[ids].sum(), marks.is_stop[ids].sum()) == (9, 2)


@pytest.mark.parametrize("kind", [ByteLevelBPETokenizer, SentencePieceBPETokenizer])
def test_under_either_kind_of_pieces_a_decimal_point_ends_no_sentence(kind):
    text, tokenizer = "The table is 2.5 m wide. It is", kind()
    tokenizer.train_from_iterator(
        [f" {word}" for word in ("a", "2", "5", ".", "The table is m wide It")], 400, 1, show_progress=False
    )
    vocabulary = SubwordTokenizer.of_texts("tiny", tokenizer.to_str(), [text])
    marks, ids = Punctuation.of(vocabulary), vocabulary.encode(text)
    assert marks.is_word[ids].sum() == 8
    assert vocabulary.decode(marks.whole_sentences(ids)) == "The table is 2.5 m wide."
    assert vocabulary.decode(marks.whole_sentences(vocabulary.encode("It is. It is 2.5"))) == "It is."


def test_texts_without_a_photo_have_their_pieces_too(corpus, model):
    assert UNKNOWN not in replace(corpus, unpaired=("Zebra!",)).in_tokens_of(model).vocabulary.encode("Zebra!")


def test_tokens_that_are_never_written_take_no_probability_from_the_end(tuned):
    chances = tuned.logits(torch.randn(4, tuned.state_width)).softmax(1)
    assert chances[:, NEVER_WRITTEN].sum() < 1e-5


def test_hints_name_what_a_photo_shows_and_where():
    things, vectors = ["car", "tent", "ball"], torch.eye(6)[torch.tensor([[0, 3, 4], [3, 1, 4], [3, 4, 2]] * 10)]
    mask, hints = torch.ones(30, 3, dtype=torch.bool), Hints(6, 5)
    embeddings = dict(zip([*things, "a", "here"], torch.eye(5), strict=True))
    hints.fit([(vectors, mask)], [[f"A {thing} here.", f"A {thing}."] for thing in things] * 10, embeddings.get)
    words, places = hints(vectors[:3], mask[:3])
    assert words[:, 0].argmax(1).tolist() == places[:, 0].argmax(1).tolist() == [0, 1, 2]


def test_a_word_of_few_photos_is_no_hint():
    hints, embedded = Hints(6, 5), []
    texts = [["A car of Ada Quill's."] * 9] * 4 + [["A car."]] * 4
    regions = torch.eye(6).repeat(2, 1)[:8, None], torch.ones(8, 1, dtype=torch.bool)
    hints.fit([regions], texts, lambda word: embedded.append(word) or torch.ones(5))
    assert embedded == ["a", "car"]


@torch.no_grad()
def test_untuned_it_computes_what_transformers_does(corpus, model, base, regions):
    policy = new_policy(model, corpus.in_tokens_of(model).shape).eval()
    _, state = policy.start(*as_tensors(regions.take([0, 1]), CPU))
    embedded = torch.cat([state["unread"], policy.embed(TOKENS)], dim=1)
    theirs = transformers.LlamaForCausalLM.from_pretrained(base)(inputs_embeds=embedded).logits[:, -4:]
    torch.testing.assert_close(read(policy, regions)[..., 4:], theirs[..., list(policy.vocabulary.pieces)])


@torch.no_grad()
def test_stepping_equals_teacher_forcing_and_masked_regions_count_for_nothing(tuned, regions):
    masked = regions.take([0, 1])._replace(mask=np.array([[True] * 3, [True, True, False]]))
    noisy = masked._replace(vectors=np.where(masked.mask[..., None], masked.vectors, [9, -9, 3, 0]))
    (memory, state), expected = tuned.start(*as_tensors(noisy, CPU)), read(tuned, masked)
    for step, token in enumerate(TOKENS.T):
        logits, state, attention = tuned.step(token, memory, state)
        torch.testing.assert_close(logits, expected[:, step], atol=1e-4, rtol=0)
        torch.testing.assert_close(attention.sum(1), torch.ones(2))
        assert attention[1, 2] == 0


@pytest.mark.parametrize("objective", RECIPES)
def test_each_objective_tunes_the_adapters_and_not_the_base(corpus, model, objective):
    few = replace(corpus, photos=corpus.photos[56:], regions=corpus.regions.take(slice(56, None)))
    settings = TrainSettings(objective=objective, epochs=2, warm_up_epochs=1, max_tokens=12)
    trained = train(few, model, settings, HARDWARE)
    assert ("loss_rl" in trained.history[-1]) == (objective != "xe")
    untuned = dict(new_policy(model, trained.policy.shape).named_parameters())
    for name, weights in trained.policy.cpu().named_parameters():
        assert torch.equal(weights, untuned[name]) != weights.requires_grad, name
        assert weights.grad is not None or not weights.requires_grad, name


def test_a_card_runs_it_in_16_bits(tuned, regions):
    def through(engine):
        with engine.running(tuned):
            return read(tuned, regions).float()

    plain, rounded = (through(engine(tuned, Hardware(CPU, torch.bfloat16))) for engine in (Engine, AutocastEngine))
    assert 0 < (plain - rounded).abs().max() < 0.1 * plain.abs().max()


def test_it_resumes_and_is_saved_without_its_base(corpus, model, regions, tmp_path):
    def after(epochs, checkpoint=None):
        settings = TrainSettings(objective="xe", epochs=epochs, batch_size=32, max_tokens=8)
        return train(corpus, model, settings, HARDWARE, checkpoint=checkpoint).policy.cpu()

    checkpoint = Checkpoint(tmp_path / "checkpoint")
    after(1, checkpoint)
    save_policy(after(2, checkpoint), tmp_path)
    assert torch.equal(read(load_policy(tmp_path), regions), read(after(2), regions))
    for file in (checkpoint.file, tmp_path / "weights.safetensors"):
        content = file.read_bytes()
        assert b"q_proj.lora_B" in content
        assert not any(name in content for name in (b"base_layer", b"gate_proj", b"embed.weight", b"output.0"))


def test_the_commit_of_a_downloaded_base_is_kept_and_asked_for(corpus, model, base, tmp_path, monkeypatch):
    asked, model = [], model.model_copy(update={"base": "someone/tiny"})
    monkeypatch.setattr(language_model, "download", lambda name, *_: asked.append(name) or base)
    save_policy(new_policy(model, corpus.in_tokens_of(model).shape), tmp_path)
    assert load_policy(tmp_path).vocabulary.base == asked[-1] == f"someone/tiny@{base.name}"


@pytest.mark.parametrize("fault", ["lacks", "its type is gpt2", "it has no model.norm.weight", "tokenizer.json"])
def test_a_base_that_does_not_suit_says_so(corpus, model, base, tmp_path, fault):
    copy = shutil.copytree(base, tmp_path / "copy")
    weights = copy / "model.safetensors"
    if fault == "lacks":
        weights.rename(copy / "pytorch_model.bin")
    elif "gpt2" in fault:
        write_json(copy / "config.json", read_json(copy / "config.json") | {"model_type": "gpt2"})
    elif "norm" in fault:
        save_file({name: it.clone() for name, it in load_file(weights).items() if name != "model.norm.weight"}, weights)
    else:
        (copy / fault).write_text("{")
    with pytest.raises(ParacapError, match=fault) as raised:
        train(corpus, model.model_copy(update={"base": str(copy)}), TrainSettings(), HARDWARE)
    assert "model.base" in raised.value.hint


def test_its_bundle_describes_each_photo_as_pytorch_does(corpus, tuned, regions, bundle):
    found = search(TorchBackend(tuned, regions), 4, DECODE)
    expected = [texts[0] for texts in corpus.references("val")[:4]]
    assert Captioner(bundle).describe(regions) == [tuned.vocabulary.decode(it[0].tokens) for it in found] == expected
    rng = np.random.default_rng(0)
    vectors, boxes = rng.normal(size=(2, 20, 4)).astype(np.float16), rng.random((2, 20, 4), dtype=np.float32)
    assert check_decoder(tuned, Captioner(bundle), Regions(vectors, boxes, np.arange(20) < [[20], [4]])) < 1e-4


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
