"""Encoders and policies through ONNX Runtime."""

import json
import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from paracap.policies.backend import TorchBackend
from PIL import Image

import paracap
from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, read_json, write_json
from paracap.core.images import UnreadablePhotoError
from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings, FeatureSettings, ModelSettings
from paracap.encoders.cache import FeatureCache
from paracap.encoders.pretrained import load_encoder
from paracap.encoders.store import open_store, write_store
from paracap.evaluation import tuning as choices
from paracap.export import bundle as bundle_module
from paracap.export.bundle import export_bundle
from paracap.export.encoder import check_encoder, export_encoder
from paracap.export.parity import check_decoder
from paracap.inference.attention import NO_ATTENTION, attend
from paracap.inference.encoder import Regions, open_encoder
from paracap.inference.manifest import write_manifest
from paracap.inference.search import search
from paracap.inference.streams import LOOK_AHEAD
from paracap.policies.base import Shape
from paracap.policies.recurrent import Recurrent
from paracap.policies.storage import POLICIES, new_policy
from paracap.text.vocabulary import START, Vocabulary

VOCABULARY = Vocabulary([f"word{n}" for n in range(30)])
DECODE = DecodeSettings(beam=3, max_tokens=20)


def random_policy(name, seed=0):
    torch.manual_seed(seed)
    return new_policy(ModelSettings(policy=name, width=16, layers=1), Shape(len(VOCABULARY), 24, 4)).eval()


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("photos"), np.random.default_rng(0)
    for n in range(5):
        Image.fromarray(rng.integers(256, size=(3, 4, 3), dtype=np.uint8)).save(folder / f"{n}.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def encoder(tmp_path_factory, tiny_encoder, photos):
    folder = tmp_path_factory.mktemp("encoder")
    export_encoder(FeatureSettings(encoder=str(tiny_encoder), grid=3), folder, photos)
    return open_encoder(folder)


@pytest.fixture(scope="module", params=POLICIES)
def exported(request, tmp_path_factory, encoder, photos):
    policy, folder = random_policy(request.param), tmp_path_factory.mktemp("export") / "bundle"
    export_bundle(folder, policy, VOCABULARY, encoder, DECODE, photos)
    return policy, folder


def test_a_grid_has_a_box_for_each_cell(encoder, photos):
    regions = encoder.encode([encoder.read(photos[0])])
    assert regions.vectors.shape == (1, 9, 24)
    np.testing.assert_allclose(regions.boxes[0, 5], [2 / 3, 1 / 3, 1, 2 / 3])


def test_a_bundle_writes_what_pytorch_does(exported, encoder, photos):
    policy, folder = exported
    regions = encoder.encode([encoder.read(photo) for photo in photos])
    expected = [VOCABULARY.decode(found[0].tokens) for found in search(TorchBackend(policy, regions), 5, DECODE)]
    captioner = paracap.load(folder)
    assert captioner.caption(photos) == expected
    assert captioner.caption([photos[0].read_bytes(), Image.open(photos[1])]) == expected[:2]
    assert captioner.caption(str(photos[2])) == expected[2:3]


def test_threads_that_share_a_bundle_each_get_what_they_would_alone(exported, photos):
    captioner, shares = paracap.load(exported[1]), [photos[first:] * 4 for first in range(4)] * 4
    with ThreadPoolExecutor(4) as threads:
        together = list(threads.map(captioner.caption, shares))
    assert together == [captioner.caption(share) for share in shares[:4]] * 4


def test_a_length_is_in_words_and_must_be_one_that_the_bundle_can_write(exported, photos):
    captioner = paracap.load(exported[1])
    # This vocabulary has no full stop, so a paragraph may end at any word once it is near enough.
    assert all(17 <= len(paragraph.split()) <= 40 for paragraph in captioner.caption(photos[:2], length=20))
    for length in (0, 21, 2.5, "9", True):
        with pytest.raises(ParacapError, match="from 1 to 20"):
            captioner.caption(photos, length=length)


@pytest.mark.parametrize("exported", ["fc"], indirect=True)
@pytest.mark.parametrize("helps", [True, False])
def test_a_bundle_keeps_a_length_and_phrases_only_if_val_gains(exported, photos, tmp_path, monkeypatch, helps):
    folder = shutil.copytree(exported[1], tmp_path / "bundle")
    # The policy is random, so this vocabulary makes a stop of the word that it opens with.
    before = paracap.load(folder)
    opening = before.caption(photos[0])[0].split()[0].lower()
    Vocabulary(["." if word == opening else word for word in VOCABULARY.words]).save(folder / "vocabulary.json")
    asked = DECODE.model_copy(update={"min_tokens": 0, "length": None, "consensus": 9.0})
    write_manifest(folder, "fc", before.manifest.encoder, asked)
    texts = ["word1 word2 word3 word4.", "word5 word6 word7 word8.", "word1 word2 word7 word8.", "word29.", "word28."]
    rng = np.random.default_rng(0)
    unpaired = [" ".join(rng.choice(VOCABULARY.words, 12)) for _ in range(40)]
    splits = ["train"] * 3 + ["val"] * 2
    data = [Item.of_photo(it.name, file_digest(it), *row) for it, *row in zip(photos, splits, zip(texts), strict=True)]
    data[4] = replace(data[4], reserved=True)  # The gate's photos must choose nothing.

    def evaluate(bundle, scored, cache, decode, metrics):
        assert scored == data[3:4]
        # Half a point is too little.
        gain = helps * bool(decode.length) + (2 if helps else 0.5) * bool(decode.consensus)
        return SimpleNamespace(scores=SimpleNamespace(overall={"cider": 5 + gain}))

    monkeypatch.setattr(choices, "evaluate_bundle", evaluate)
    regions = before.encoder.encode([before.encoder.read(photo) for photo in photos])
    choices.settle_decoding(folder, data, unpaired, regions, cache=None)
    bundle = paracap.load(folder)
    decode = bundle.manifest.decode
    assert (decode.length, decode.consensus, decode.whole_sentences) == (4 * helps, 9 * helps, True)
    assert ("phrases.npz" in bundle.manifest.files) == helps
    added = [file.name for file in folder.iterdir() if not (exported[1] / file.name).exists()]
    assert added == ["phrases.npz"] * helps
    if helps:
        # A text is in no file, whether as words or as token ids.
        stored = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
        stored += [array.astype(np.int64).tobytes() for array in np.load(folder / "phrases.npz").values()]
        for text in [*texts[:3], *unpaired]:
            forms = [text.encode(), np.array(bundle.vocabulary.encode(text), np.int64).tobytes()]
            assert not any(form in content for form in forms for content in stored)
        together = bundle.caption(photos, length=12)
        assert together == [bundle.caption(photo, length=12)[0] for photo in photos]
        bundle.phrases = None
        assert together != bundle.caption(photos, length=12)


def test_the_graphs_take_any_number_of_regions_and_a_mask(exported):
    policy, folder = exported
    rng = np.random.default_rng(0)
    vectors, boxes = rng.normal(size=(2, 20, 24)).astype(np.float16), rng.random((2, 20, 4), dtype=np.float32)
    assert check_decoder(policy, paracap.load(folder), Regions(vectors, boxes, np.arange(20) < [[20], [4]])) < 1e-4


def test_each_word_has_the_attention_of_the_step_that_wrote_it(exported):
    policy, folder = exported
    rng = np.random.default_rng(0)
    vectors, boxes = rng.normal(size=(3, 6, 24)).astype(np.float16), rng.random((3, 6, 4), dtype=np.float32)
    regions, texts = Regions(vectors, boxes, np.arange(6) < [[4], [6], [6]]), ["Word3, (word1) word7.", "word2", ""]
    found = attend(paracap.load(folder), regions, texts)
    assert [it.words for it in found] == [["Word3, ", "(word1) ", "word7."], ["word2"], []]
    assert found[0].boxes.shape == (4, 4)
    if policy.settings.policy == "fc":
        assert (found[0].weights, found[0].why_none) == (None, NO_ATTENTION)
        return
    memory, state = policy.start(torch.tensor(vectors[:1]).float(), *(torch.tensor(it[:1]) for it in regions[1:]))
    steps = []
    for token in [START, *VOCABULARY.encode(texts[0])]:
        _, state, attention = policy.step(torch.tensor([token]), memory, state)
        steps.append(attention[0, :4].detach().numpy())
    np.testing.assert_allclose(found[0].weights, [steps[0], steps[3], steps[5]], atol=1e-5)


def test_an_export_that_disagrees_is_refused(exported, encoder, photos, tmp_path, monkeypatch):
    policy, folder = exported

    def another_models_graphs(policy, draft):
        for name in ("start.onnx", "step.onnx", "select.onnx"):
            shutil.copy(folder / name, draft)

    monkeypatch.setattr(bundle_module, "export_decoder", another_models_graphs)
    with pytest.raises(ParacapError, match="logits differ from PyTorch's"):
        export_bundle(
            tmp_path / "bundle", random_policy(policy.settings.policy, 1), VOCABULARY, encoder, DECODE, photos
        )
    assert list(tmp_path.iterdir()) == []


def test_an_encoder_that_disagrees_is_refused(encoder, tiny_encoder, photos):
    module = load_encoder(FeatureSettings(encoder=str(tiny_encoder), grid=3))
    module.pooling *= 1.01
    with pytest.raises(ParacapError, match="vectors differ from PyTorch's"):
        check_encoder(module, encoder, [encoder.read(photo) for photo in photos])


def test_graphs_hold_no_path_of_the_machine_that_made_them(exported):
    for graph in exported[1].glob("*.onnx"):
        assert b".py" not in graph.read_bytes()


def test_a_bundle_captions_with_its_own_copy_of_the_runtime(exported, photos):
    folder = exported[1]
    script = """
import sys
for name in ("torch", "mlflow", "dvc", "prefect", "numba", "typer", "ruamel", "rich", "onnx"):
    sys.modules[name] = None
import paracap
print(paracap.load(sys.argv[1]).caption(sys.argv[2])[0])
assert all(it.__file__.startswith(sys.argv[1]) for name, it in sys.modules.items() if name.startswith("paracap"))
"""
    environment = os.environ | {"PYTHONPATH": str(folder / "source")}
    printed = subprocess.check_output([sys.executable, "-c", script, folder, photos[0]], env=environment, text=True)
    assert printed.splitlines() == paracap.load(folder).caption(photos[0])


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("step.onnx", "x", "step.onnx does not match its checksum"),
        ("encoder.onnx", "x", "encoder.onnx does not match its checksum"),
        ("encoder.onnx.data", "x", "encoder.onnx.data does not match its checksum"),
        ("encoder.onnx.data", None, "encoder.onnx.data is missing"),
        ("vocabulary.json", None, "vocabulary.json is missing"),
        ("manifest.json", "{", "manifest.json cannot be read"),
        ("manifest.json", json.dumps({"format": 3}), "has format 3"),
        ("manifest.json", None, "is not a bundle"),
    ],
)
def test_a_damaged_bundle_says_so(exported, tmp_path, file, content, message):
    copy = shutil.copytree(exported[1], tmp_path / "copy")
    (copy / file).unlink()
    if content:
        (copy / file).write_text(content)
    with pytest.raises(ParacapError, match=message):
        paracap.load(copy)


def test_one_wrong_bit_in_weights_that_load_is_caught(exported, tmp_path):
    weights = shutil.copytree(exported[1], tmp_path / "copy") / "encoder.onnx.data"
    content = bytearray(weights.read_bytes())
    content[-4] ^= 1
    weights.write_bytes(content)
    with pytest.raises(ParacapError, match="does not match its checksum"):
        paracap.load(weights.parent)


def test_a_bundle_with_the_earlier_graphs_says_so(exported, tmp_path):
    copy = shutil.copytree(exported[1], tmp_path / "copy")
    manifest = read_json(copy / "manifest.json")
    del manifest["files"]["select.onnx"]
    write_json(copy / "manifest.json", manifest)
    (copy / "select.onnx").unlink()
    with pytest.raises(ParacapError, match="exported by an earlier paracap"):
        paracap.load(copy)


def test_a_bundle_of_links_into_a_cache_captions_alike(exported, photos, tmp_path):
    (tmp_path / "links").mkdir()
    for number, file in enumerate(exported[1].glob("*.*")):
        (tmp_path / str(number)).mkdir()
        (tmp_path / "links" / file.name).symlink_to(shutil.copy(file, tmp_path / str(number) / "content"))
    assert paracap.load(tmp_path / "links").caption(photos) == paracap.load(exported[1]).caption(photos)


def test_rows_can_be_repeated_reordered_and_dropped_at_any_step(exported, encoder, photos):
    policy, folder = exported
    regions, rng = encoder.encode([encoder.read(photo) for photo in photos]), np.random.default_rng(0)
    ours, theirs = paracap.load(folder).decoder.begin(regions), TorchBackend(policy, regions)
    for rows in ([0, 1, 2, 3, 4], [0, 0, 2, 2, 4, 4], [1, 0, 3, 3, 5, 4], [5, 0], [1], [0, 0, 0]):
        tokens = rng.integers(len(VOCABULARY), size=len(rows))
        np.testing.assert_allclose(ours.step(tokens, np.array(rows)), theirs.step(tokens, np.array(rows)), atol=1e-4)


def test_an_lstms_word_layer_is_folded_into_a_table(exported):
    policy, folder = exported
    shapes = {it.name: tuple(it.dims) for it in onnx.load(folder / "step.onnx").graph.initializer}
    assert shapes.get("word_table") == ((len(VOCABULARY), 4 * 16) if isinstance(policy, Recurrent) else None)


def test_many_photos_keep_their_places_around_unreadable_ones(exported, photos):
    captioner = paracap.load(exported[1])
    alone = {photo: captioner.caption(photo)[0] for photo in photos}
    # The run of bad photos fills a whole batch.
    given = [*photos, b"bad", *photos * 6, *[b"bad"] * 70, *photos]
    outcomes = [None if isinstance(it, UnreadablePhotoError) else it for it in captioner.caption_each(given)]
    assert outcomes == [alone.get(photo) for photo in given]


def test_a_pillow_image_may_be_closed_once_the_next_is_asked_for(exported, photos):
    def opened():
        for photo in photos * 3:
            image = Image.open(photo)
            yield image
            image.close()

    captioner = paracap.load(exported[1])
    assert captioner.caption(opened()) == captioner.caption(photos * 3)


def test_an_unreadable_photo_stops_the_reading_of_the_rest(exported, photos):
    given = iter([b"bad", *photos * 100])
    with pytest.raises(UnreadablePhotoError):
        paracap.load(exported[1]).caption(given)
    assert len(list(given)) > 500 - 3 * LOOK_AHEAD
    assert not any(thread.name.startswith("paracap-reader") for thread in threading.enumerate())


def test_the_cache_encodes_a_photo_once_and_the_store_holds_the_same(encoder, photos, tmp_path):
    listed = [Item.of_photo(path.name, file_digest(path), "train", ()) for path in photos]
    cache = FeatureCache(tmp_path / "cache", photos[0].parent)
    list(cache.batches(encoder, listed[1:4]))
    unreadable, one_bit_off, _ = (tmp_path / "cache").rglob("*.safetensors")
    unreadable.write_text("damaged")
    content = bytearray(one_bit_off.read_bytes())
    content[-20] ^= 1
    one_bit_off.write_bytes(content)
    write_store(tmp_path / "store", cache.batches(encoder, listed), 5)
    assert cache.newly_encoded == 3 + 2 + 2

    store = open_store(tmp_path / "store").take(range(5))
    for stored, direct in zip(store, encoder.encode([encoder.read(path) for path in photos]), strict=True):
        np.testing.assert_allclose(stored, direct, rtol=1e-3)
    with pytest.raises(ParacapError, match="changed or gone"):
        list(cache.batches(encoder, [Item.of_photo("0.png", "another digest", "train", ())]))


def test_a_folder_that_is_no_encoder_says_so(tmp_path):
    with pytest.raises(ParacapError, match=r"lacks config\.json"):
        load_encoder(FeatureSettings(encoder=str(tmp_path)))
    with pytest.raises(ParacapError, match="neither a folder nor a Hugging Face name"):
        load_encoder(FeatureSettings(encoder=str(tmp_path / "absent")))
