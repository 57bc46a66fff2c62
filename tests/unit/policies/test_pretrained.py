"""The pretrained policy and its subword tokenizer, on a seeded two-layer Llama."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import ByteLevelBPETokenizer, SentencePieceBPETokenizer

from paracap.core.errors import ParacapError
from paracap.core.files import read_json, write_json
from paracap.core.settings.schema import ComputeSettings, ModelSettings, TrainSettings
from paracap.inference.filters import Punctuation
from paracap.policies import language_model
from paracap.policies.base import widen_floats
from paracap.policies.hints import Hints
from paracap.policies.storage import load_policy, save_policy, warm_start
from paracap.text.subwords import SubwordTokenizer
from paracap.text.tokenizer import load_tokenizer
from paracap.text.vocabulary import NEVER_WRITTEN, START, UNKNOWN
from paracap.training.engine import Engine
from paracap.training.fast.engines import AutocastEngine
from paracap.training.hardware import CPU, Hardware, find_hardware
from paracap.training.loop import train
from paracap.training.recipes import RECIPES

HARDWARE = find_hardware(ComputeSettings())
TOKENS = torch.tensor([[START, 5, 6, 9], [START, 7, 8, 4]])


def inputs(regions):
    return widen_floats({name: torch.tensor(array) for name, array in regions.take([0, 1]).named().items()})


@pytest.fixture(scope="module")
def base(tiny_llama):
    return tiny_llama


@pytest.fixture(scope="module")
def model(base):
    return ModelSettings(policy="pretrained", base=str(base), width=16, rank=8, dropout=0.0)


@pytest.fixture(scope="module")
def tuned(corpus, model):
    settings = TrainSettings(objective="xe", epochs=2, batch_size=32, learning_rate=0.02, max_tokens=24)
    return train(corpus, model, settings, HARDWARE)[0].cpu()


@pytest.fixture(scope="module")
def regions(corpus):
    return corpus.regions.take(corpus.rows("val")[:4])


@torch.no_grad()
def read(policy, regions):
    return policy.logits(policy(TOKENS, *policy.start(inputs(regions))))


def test_subwords_keep_a_text_as_it_was_typed(base, tmp_path):
    text = 'A "Café" in NYC <|end|> sells 2.5 kg of 寿司.'
    SubwordTokenizer.of_texts("tiny", (base / "tokenizer.json").read_text(), [text]).save(tmp_path / "vocabulary.json")
    vocabulary = load_tokenizer(tmp_path / "vocabulary.json")
    assert vocabulary.decode([START, *vocabulary.encode(text.replace(" ", " \n"))]) == text
    assert 0 not in vocabulary.base_ids
    assert UNKNOWN in vocabulary.encode("Z")
    assert vocabulary.decode(vocabulary.encode("A 寿")[:-1]) == "A"


def test_words_and_sentences_are_counted_through_subwords(corpus, model):
    vocabulary, text = corpus.new_policy(model).tokenizer, "One yellow ball lies still. That house is old."
    marks, ids = Punctuation.of(vocabulary), vocabulary.encode(text)
    assert len(ids) > 11
    assert (marks.is_word[ids].sum(), marks.is_stop[ids].sum()) == (9, 2)


@pytest.mark.parametrize("kind", [ByteLevelBPETokenizer, SentencePieceBPETokenizer])
def test_under_either_kind_of_subwords_a_decimal_point_ends_no_sentence(kind):
    text, tokenizer = "The table is 2.5 m wide. It is", kind()
    tokenizer.train_from_iterator(
        [f" {word}" for word in ("a", "2", "5", ".", "The table is m wide It")], 400, 1, show_progress=False
    )
    vocabulary = SubwordTokenizer.of_texts("tiny", tokenizer.to_str(), [text])
    marks, ids = Punctuation.of(vocabulary), vocabulary.encode(text)
    assert marks.is_word[ids].sum() == 8
    assert vocabulary.decode(marks.whole_sentences(ids)) == "The table is 2.5 m wide."
    assert vocabulary.decode(marks.whole_sentences(vocabulary.encode("It is. It is 2.5"))) == "It is."


def test_texts_without_a_photo_have_their_subwords_too(corpus, model):
    assert UNKNOWN not in replace(corpus, unpaired=("Zebra!",)).new_policy(model).tokenizer.encode("Zebra!")


def test_tokens_that_are_never_written_take_no_probability_from_the_end(tuned):
    chances = tuned.logits(torch.randn(4, tuned.state_width)).softmax(1)
    assert chances[:, NEVER_WRITTEN].sum() < 1e-5


def test_hints_name_what_a_photo_shows_and_where():
    things, vectors = ["car", "tent", "ball"], torch.eye(6)[torch.tensor([[0, 3, 4], [3, 1, 4], [3, 4, 2]] * 10)]
    mask, hints = torch.ones(30, 3, dtype=torch.bool), Hints(6, 5)
    embeddings = dict(zip([*things, "a", "here"], torch.eye(5), strict=True))
    hints.fit(
        [{"vectors": vectors, "mask": mask}],
        [[f"A {thing} here.", f"A {thing}."] for thing in things] * 10,
        embeddings.get,
    )
    words, places = hints(vectors[:3], mask[:3])
    assert words[:, 0].argmax(1).tolist() == places[:, 0].argmax(1).tolist() == [0, 1, 2]


def test_a_word_of_few_photos_is_no_hint():
    hints, embedded = Hints(6, 5), []
    texts = [["A car of Ada Quill's."] * 9] * 4 + [["A car."]] * 4
    regions = {"vectors": torch.eye(6).repeat(2, 1)[:8, None], "mask": torch.ones(8, 1, dtype=torch.bool)}
    hints.fit([regions], texts, lambda word: embedded.append(word) or torch.ones(5))
    assert embedded == ["a", "car"]


@torch.no_grad()
def test_untuned_it_computes_what_transformers_does(corpus, model, base, regions):
    policy = corpus.new_policy(model).eval()
    _, state = policy.start(inputs(regions))
    embedded = torch.cat([state["unread"], policy.embed(TOKENS)], dim=1)
    theirs = transformers.LlamaForCausalLM.from_pretrained(base)(inputs_embeds=embedded).logits[:, -4:]
    torch.testing.assert_close(read(policy, regions)[..., 4:], theirs[..., list(policy.tokenizer.base_ids)])


@torch.no_grad()
def test_stepping_equals_teacher_forcing_and_masked_regions_count_for_nothing(tuned, regions):
    masked = regions.take([0, 1])._replace(mask=np.array([[True] * 3, [True, True, False]]))
    noisy = masked._replace(vectors=np.where(masked.mask[..., None], masked.vectors, [9, -9, 3, 0]))
    (memory, state), expected = tuned.start(inputs(noisy)), read(tuned, masked)
    for step, token in enumerate(TOKENS.T):
        logits, state, attention = tuned.next_logits(token, memory, state)
        torch.testing.assert_close(logits, expected[:, step], atol=1e-4, rtol=0)
        torch.testing.assert_close(attention.sum(1), torch.ones(2))
        assert attention[1, 2] == 0


@pytest.mark.parametrize("objective", RECIPES)
def test_each_objective_tunes_the_adapters_and_not_the_base(corpus, model, objective):
    few = replace(corpus, items=corpus.items[56:], regions=corpus.regions.take(slice(56, None)))
    settings = TrainSettings(objective=objective, epochs=2, warm_up_epochs=1, max_tokens=12)
    policy, state = train(few, model, settings, HARDWARE)
    assert ("loss_rl" in state.history[-1]) == (objective != "xe")
    untuned = dict(few.new_policy(model).named_parameters())
    for name, weights in policy.cpu().named_parameters():
        assert torch.equal(weights, untuned[name]) != weights.requires_grad, name
        assert weights.grad is not None or not weights.requires_grad, name


def test_a_gpu_runs_it_in_16_bits(tuned, regions):
    def through(engine):
        with engine.running(tuned):
            return read(tuned, regions).float()

    plain, rounded = (
        through(engine(tuned, Hardware(CPU.device, torch.bfloat16))) for engine in (Engine, AutocastEngine)
    )
    assert 0 < (plain - rounded).abs().max() < 0.1 * plain.abs().max()


def test_it_resumes_and_is_saved_without_its_base(corpus, model, regions, tmp_path):
    def after(epochs, checkpoint=None):
        settings = TrainSettings(objective="xe", epochs=epochs, batch_size=32, max_tokens=8)
        return train(corpus, model, settings, HARDWARE, checkpoint=checkpoint)[0].cpu()

    checkpoint = tmp_path / "checkpoint"
    after(1, checkpoint)
    save_policy(after(2, checkpoint), tmp_path)
    assert torch.equal(read(load_policy(tmp_path), regions), read(after(2), regions))
    for file in (checkpoint, tmp_path / "weights.safetensors"):
        content = file.read_bytes()
        assert b"q_proj.lora_B" in content
        assert not any(name in content for name in (b"base_layer", b"gate_proj", b"embed.weight", b"output.weight"))


def test_the_commit_of_a_downloaded_base_is_kept_and_asked_for(corpus, model, base, tmp_path, monkeypatch):
    asked, model = [], model.model_copy(update={"base": "someone/tiny"})
    monkeypatch.setattr(language_model, "download", lambda name, *_: asked.append(name) or base)
    save_policy(corpus.new_policy(model), tmp_path)
    assert load_policy(tmp_path).tokenizer.base == asked[-1] == f"someone/tiny@{base.name}"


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


def test_one_that_the_first_release_saved_loads_and_warm_starts(corpus, model, tuned, regions, tmp_path):
    save_policy(tuned, tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    stored = read_json(tmp_path / "policy.json")
    write_json(tmp_path / "policy.json", stored | {"shape": stored["shape"] | {"pieces": tuned.tokenizer.base_ids}})
    new = corpus.new_policy(model).eval()
    assert warm_start(new, tmp_path)
    assert torch.equal(read(new, regions), read(tuned, regions))
    assert torch.equal(read(load_policy(tmp_path), regions), read(tuned, regions))
