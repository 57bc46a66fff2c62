import shutil

import numpy as np
import pytest
import torch
import transformers

from paracap.core.errors import ParacapError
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
    expected = []
    for sentence in PLAIN:
        ids = torch.tensor([tokenizer.encode(f"{sentence}?")])
        answer = blip.generate(ids, pixels, max_new_tokens=1, output_logits=True, return_dict_in_generate=True)
        expected.append(float(answer.logits[0][0, yes] - answer.logits[0][0, no]))

    np.testing.assert_allclose(checker.scores(photo, SENTENCES), expected, atol=np.ptp(expected) / 10)


def test_similarity_is_that_of_transformers_less_the_mean_photos(tiny_judge, tiny_photos):
    checker = Checker(checker_folder(str(tiny_judge)))
    photo, pixels = first_photo(checker, tiny_photos)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(tiny_judge)
    ids = tokenizer(PLAIN, padding="max_length", max_length=32, truncation=True, return_tensors="pt").input_ids
    with torch.no_grad():
        output = transformers.SiglipModel.from_pretrained(tiny_judge)(ids, pixels)
    expected = output.text_embeds.numpy() @ (output.image_embeds[0].numpy() - checker.info.calibration.mean_photo)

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
    monkeypatch.setattr("paracap.export.checker.user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(
        "paracap.export.checker._export",
        lambda _, folder, *rest: exports.append(shutil.copytree(tiny_checker, folder, dirs_exist_ok=True)),
    )
    folder = checker_folder(str(tiny_blip))
    assert (checker_folder(str(tiny_blip)), len(exports)) == (folder, 1)

    (folder / TEXT_GRAPH).unlink()
    assert (checker_folder(str(tiny_blip)), len(exports)) == (folder, 2)
    assert (folder / TEXT_GRAPH).exists()


def test_a_model_without_a_calibration_is_refused_before_any_download():
    with pytest.raises(ParacapError, match=r"(?s)no calibration.*Set decode\.checker"):
        checker_folder("someone/another-model", "decode.checker")
