"""A bundle that holds a checker."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import paracap
from paracap.components.export import _checker
from paracap.core.errors import ParacapError
from paracap.core.files import file_digest
from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings, Settings
from paracap.core.workspace import Workspace
from paracap.encoders.cache import FeatureCache
from paracap.evaluation import tuning
from paracap.evaluation.bundle import caption_items
from paracap.export import bundle as bundle_module
from paracap.inference.captioner import Captioner, open_encoder
from paracap.inference.checker import Checker
from paracap.inference.inputs import Encoded
from paracap.pipeline.inputs import require_named
from paracap.policies.storage import load_policy
from paracap.text.vocabulary import START, Vocabulary


@pytest.fixture(scope="module")
def checked(build_once, bundle, exported_encoder, tiny_checker, tiny_photos):
    def reuse_graphs(_policy, folder):
        for file in (it for name in ("start", "step", "select") for it in bundle.glob(f"{name}.onnx*")):
            shutil.copy(file, folder)

    def build(folder):
        policy, encoder = (
            load_policy(bundle.parent / "model"),
            open_encoder(exported_encoder),
        )
        # The policy is random, so a third of its words are made to end a sentence.
        policy.tokenizer = Vocabulary([word + "." * (at % 3 == 0) for at, word in enumerate(policy.tokenizer.words)])
        regions = encoder.encode([encoder.read(photo) for photo in tiny_photos])
        decode = DecodeSettings(max_tokens=20, min_tokens=0, length=None, checker="/a/folder", min_support=0.1)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(bundle_module, "export_decoder", reuse_graphs)
            bundle_module.export_bundle(
                folder / "bundle", policy, encoder, decode, list(map(Encoded, regions.split())), Checker(tiny_checker)
            )

    return build_once("checked-bundle", build) / "bundle"


def test_a_forked_back_end_is_not_moved_by_the_others_steps(bundle, encoder):
    first, row = Captioner(bundle).decoder.begin(encoder.example().named()), np.array([0])
    first.step(np.array([START]), row)
    second = first.fork()
    expected = first.step(np.array([5]), row)
    first.step(np.array([6]), row)
    np.testing.assert_array_equal(second.step(np.array([5]), row), expected)


def test_each_sentence_has_the_checkers_support_whatever_the_batch(checked, tiny_checker, photos):
    captioner, checker = paracap.load(checked), Checker(tiny_checker)
    written = list(captioner.caption_each(photos))
    assert written == [next(captioner.caption_each([photo])) for photo in photos]
    assert captioner.caption(photos) == [it.paragraph for it in written]
    assert max(len(it.sentences) for it in written) > 1
    for photo, (paragraph, sentences) in zip(photos, written, strict=True):
        texts, supports = zip(*sentences, strict=True)
        assert " ".join(texts) == paragraph
        np.testing.assert_allclose(supports, checker.support(checker.encode([checker.read(photo)]), texts), atol=1e-3)


def test_it_captions_with_its_own_runtime_and_no_torch(checked, photos):
    script = "import sys; sys.modules['torch'] = None; import paracap; assert sys.argv[1] in paracap.__file__; "
    command = [sys.executable, "-c", script + "print(*paracap.load(sys.argv[1]).caption(sys.argv[2]))"]
    environment = os.environ | {"PYTHONPATH": str(checked / "source")}
    printed = subprocess.check_output([*command, checked, photos[0]], env=environment, text=True)
    assert printed.splitlines() == paracap.load(checked).caption(photos[0])
    assert "tokenizers" in (checked / "requirements.txt").read_text()
    assert "/a/folder" not in (checked / "manifest.json").read_text()


def test_each_of_the_checkers_files_is_verified(checked, tiny_checker, tmp_path):
    assert {file.name for file in Checker(tiny_checker).files} <= set(paracap.load(checked).manifest.files)
    (shutil.copytree(checked, tmp_path / "copy") / "checker.json").write_text("{")
    with pytest.raises(ParacapError, match=r"checker\.json does not match its checksum"):
        paracap.load(tmp_path / "copy")


def test_tuning_captions_few_photos_and_evaluation_does_not_caption_them_again(checked, photos, tmp_path, monkeypatch):
    folder, cache = shutil.copytree(checked, tmp_path / "bundle"), FeatureCache(tmp_path / "cache", photos[0].parent)
    splits, calls, write = ["train"] + ["val"] * 4, [], Captioner.write
    items = [
        Item.of_photo(it.name, file_digest(it), at, ["Word1 word2."]) for it, at in zip(photos, splits, strict=True)
    ]
    monkeypatch.setattr(Captioner, "write", lambda *given: calls.append(given[-1].length) or write(*given))
    monkeypatch.setattr(tuning, "MOST_CHECKED_PHOTOS", 3)
    tuning.tune_decoding(folder, items, [], None, cache, "cider")
    assert calls == [0, 0, 0, 2, 2, 2]
    tuned = paracap.load(shutil.move(folder, tmp_path / "moved"))
    paragraphs = caption_items(tuned, items[1:], cache)
    assert len(calls) == 7
    assert paragraphs == tuned.caption(photos[1:])


def settings_with(checker, **sections):
    names = dict.fromkeys(("model", "experiment", "deployment"), "shop")
    given = {"names": names, "data": {"path": "data"}, "decode": {"checker": str(checker)}}
    return Settings.model_validate(given | sections)


@pytest.mark.parametrize(("text", "is_used"), [("A red bus.", True), ("Ein roter Omnibus steht dort.", False)])
def test_only_english_is_checked(tiny_blip, tmp_path, capsys, text, is_used):
    items = [Item.of_photo("a.jpg", "a", "train", [text])]
    assert (_checker(Workspace(tmp_path, tmp_path), settings_with(tiny_blip), items) is not None) == is_used
    assert ("reads only English" in capsys.readouterr().err) != is_used


def test_imported_features_are_refused_before_any_work(tmp_path):
    (tmp_path / "features.tsv").touch()
    settings = settings_with("any/model", features={"encoder": "features.tsv"})
    with pytest.raises(ParacapError, match="imported features is given none"):
        require_named(Workspace(tmp_path, tmp_path), settings)
