import shutil
from dataclasses import replace

import numpy as np
import pytest

import paracap
from paracap.core.files import file_digest
from paracap.core.items import Item
from paracap.core.settings.schema import DecodeSettings
from paracap.encoders.cache import FeatureCache
from paracap.evaluation import tuning
from paracap.inference.manifest import write_manifest
from paracap.text.vocabulary import Vocabulary

TEXTS = ["word1 word2 word3 word4.", "word5 word6 word7 word8.", "word1 word2 word7 word8.", "word29.", "word28."]


def spelled(paragraphs, references, images):
    """The monitor: the number that each paragraph spells."""
    return list(map(float, paragraphs))


@pytest.mark.parametrize("helps", [True, False])
def test_a_length_and_phrases_are_kept_only_if_the_monitor_gains(bundle, tiny_photos, tmp_path, monkeypatch, helps):
    folder, before, photos = shutil.copytree(bundle, tmp_path / "bundle"), paracap.load(bundle), tiny_photos
    # The policy is random, so this vocabulary makes a stop of the word that it opens with.
    opening, words = before.caption(photos[0])[0].split()[0].lower(), [f"word{number}" for number in range(30)]
    Vocabulary(["." if word == opening else word for word in words]).save(folder / "vocabulary.json")
    undecided = {"min_tokens": 0, "length": None, "consensus": 9.0, "whole_sentences": None}
    write_manifest(folder, "updown", before.manifest.encoder, before.manifest.decode.model_copy(update=undecided))
    rng = np.random.default_rng(0)
    unpaired, splits = [" ".join(rng.choice(words, 12)) for _ in range(40)], ["train"] * 3 + ["val"] * 2
    items = [Item.of_photo(it.name, file_digest(it), *row) for it, *row in zip(photos, splits, zip(TEXTS), strict=True)]
    items[4] = replace(items[4], reserved=True)

    def caption_items(bundle, scored, cache, decode):
        assert scored == items[3:4]  # The gate's photos must choose nothing.
        # Half a hundredth is too little.
        return [str(helps * bool(decode.length) + (0.02 if helps else 0.005) * bool(decode.consensus))]

    monkeypatch.setattr(tuning, "caption_items", caption_items)
    regions = before.encoder.encode([before.encoder.read(photo) for photo in photos])
    tuning.tune_decoding(folder, items, unpaired, regions, FeatureCache(tmp_path, tmp_path), f"{__name__}:spelled")
    after = paracap.load(folder)
    decode = after.manifest.decode
    assert (decode.length, decode.consensus, decode.whole_sentences) == (4 * helps, 9 * helps, True)
    assert ("phrases.npz" in after.manifest.files) == helps
    assert [file.name for file in folder.iterdir() if not (bundle / file.name).exists()] == ["phrases.npz"] * helps
    if helps:
        # A text is in no file, whether as words or as token ids.
        stored = [file.read_bytes() for file in folder.rglob("*") if file.is_file()]
        stored += [array.astype(np.int64).tobytes() for array in np.load(folder / "phrases.npz").values()]
        for text in [*TEXTS[:3], *unpaired]:
            forms = [text.encode(), np.array(after.vocabulary.encode(text), np.int64).tobytes()]
            assert not any(form in content for form in forms for content in stored)
        together = after.caption(photos, length=12)
        assert together == [after.caption(photo, length=12)[0] for photo in photos]
        after.phrases = None
        assert together != after.caption(photos, length=12)


def test_a_shortest_length_that_the_user_set_is_not_tuned_away(bundle, tmp_path, monkeypatch):
    folder, encoder = shutil.copytree(bundle, tmp_path / "bundle"), paracap.load(bundle).manifest.encoder
    write_manifest(folder, "updown", encoder, DecodeSettings(min_tokens=9, length=None))
    items = [Item.of_photo(split, split, split, TEXTS) for split in ("train", "val")]
    monkeypatch.setattr(tuning, "caption_items", lambda *given: [str(given[-1].length)])
    tuning.tune_decoding(folder, items, [], None, FeatureCache(tmp_path, tmp_path), f"{__name__}:spelled")
    decode = paracap.load(folder).manifest.decode
    assert (decode.min_tokens, decode.length) == (9, 0)
