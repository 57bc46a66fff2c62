import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.encoders.blip import YesOrNo
from paracap.export.checker import checker_folder
from paracap.inference.checker import TEXT_GRAPH, Checker
from paracap.inference.encoder import standardise

SENTENCES = ["A red car stands here.", "Blue", "The ball is YELLOW and lies by the old house."]
PLAIN = [sentence.lower().rstrip(".") for sentence in SENTENCES]


def first_photo(checker, tiny_photos):
    """As the checker encodes it, and as PyTorch takes it."""
    pixels = [checker.read(tiny_photos[0])]
    return checker.encode(pixels), torch.from_numpy(standardise(pixels, checker.info.preprocessing))


def test_packed_questions_get_the_answers_that_transformers_gives_one_by_one(tiny_checker, tiny_blip, tiny_photos):
    checker = Checker(tiny_checker)
    photo, pixels = first_photo(checker, tiny_photos)
    blip = transformers.BlipForQuestionAnswering.from_pretrained(tiny_blip)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tiny_blip / "tokenizer.json"))
    yes, no = tokenizer.convert_tokens_to_ids(["yes", "no"])
    questions = [torch.tensor(tokenizer.encode(f"{sentence}?")) for sentence in PLAIN]
    options = {"max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    logits = torch.cat([blip.generate(ids[None], pixels, **options).logits[0] for ids in questions])
    expected = logits[:, yes] - logits[:, no]

    network = YesOrNo(blip.requires_grad_(False), yes, no)
    (memory,) = network.project(network.encode(pixels)[0][0])
    (packed,) = network.answer(torch.cat(questions), torch.tensor([len(it) for it in questions]), memory)
    np.testing.assert_allclose(packed, expected, atol=1e-4)
    np.testing.assert_allclose(checker.scores(photo, SENTENCES), expected, rtol=0.03)  # The graph has 8-bit weights.


def test_similarity_is_that_of_the_nearest_patch(tiny_judge, tiny_photos):
    checker = Checker(checker_folder(str(tiny_judge)))
    photo, pixels = first_photo(checker, tiny_photos)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tiny_judge)
    ids = tokenizer(PLAIN, padding="max_length", max_length=32, truncation=True, return_tensors="pt").input_ids
    siglip = transformers.SiglipModel.from_pretrained(tiny_judge).requires_grad_(False)
    output = siglip(ids, pixels)
    patches = [siglip.vision_model.head(it[None, None])[0] for it in output.vision_model_output.last_hidden_state[0]]
    expected = np.max([torch.cosine_similarity(output.text_embeds, patch).numpy() for patch in patches], axis=0)

    np.testing.assert_allclose(checker.scores(photo, SENTENCES), expected, atol=np.ptp(expected) / 10)


def test_support_depends_on_the_photo_and_not_on_the_other_sentences(tiny_checker, tiny_photos):
    checker = Checker(tiny_checker)
    photo, other = (checker.encode([checker.read(it)]) for it in tiny_photos[:2])
    sentences = [*SENTENCES * 7, "", "car " * 5000]
    together = checker.support(photo, sentences)

    assert ((together > 0) & (together < 1)).all()
    np.testing.assert_allclose(together, [checker.support(photo, [it])[0] for it in sentences], atol=1e-3)
    assert np.abs(together - checker.support(other, sentences)).max() > 0.01
    assert checker.support(photo, []).shape == (0,)


def test_its_files_are_all_that_a_checker_needs(tiny_checker, tiny_photos, tmp_path):
    original = Checker(tiny_checker)
    for file in original.files:
        shutil.copy(file, tmp_path)
    copy, (photo, _) = Checker(tmp_path), first_photo(original, tiny_photos)

    assert copy.digest == original.digest
    assert copy.support(photo, SENTENCES).tolist() == original.support(photo, SENTENCES).tolist()


def test_an_export_is_reused_until_it_is_damaged(tiny_checker, tiny_blip, tmp_path, monkeypatch):
    exports = []
    monkeypatch.setattr("paracap.export.user_cache.user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(
        "paracap.export.checker._export",
        lambda _, folder, **rest: exports.append(shutil.copytree(tiny_checker, folder, dirs_exist_ok=True)),
    )
    model = shutil.copytree(tiny_blip, tmp_path / "model")
    folder = checker_folder(str(model))
    (model / "calibration.json").write_text('{"slope": 2.0, "intercept": 1.0}')
    assert (checker_folder(str(model)), len(exports)) == (folder, 1)
    assert Checker(folder).info.calibration.slope == 2

    (folder / TEXT_GRAPH).unlink()
    assert (checker_folder(str(model)), len(exports)) == (folder, 2)
    assert (folder / TEXT_GRAPH).exists()


def test_a_model_without_a_calibration_is_refused_before_any_download():
    with pytest.raises(ParacapError, match=r"(?s)no calibration.*Set decode\.checker"):
        checker_folder("someone/another-model", "decode.checker")


def test_verify_prints_what_the_checker_finds(tiny_checker, tiny_blip, tiny_photos, tmp_path):
    (table := tmp_path / "texts.csv").write_text(f"image,caption\n0.png,{SENTENCES[0]} {SENTENCES[2]}\n")
    options = ["--images", str(tiny_photos[0].parent), "--checker", str(tiny_blip), "--json"]
    row = json.loads(CliRunner().invoke(app, ["verify", str(table), *options]).stdout)

    checker = Checker(tiny_checker)
    expected = checker.support(first_photo(checker, tiny_photos)[0], SENTENCES[::2])
    assert [it["support"] for it in row["sentences"]] == pytest.approx(expected, abs=1e-3)
