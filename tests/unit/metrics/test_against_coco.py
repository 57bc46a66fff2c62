"""pycocoevalcap is the oracle."""

import json
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from paracap.metrics.official import OfficialScorer
from paracap.metrics.reward import NgramReward
from paracap.metrics.scorer import ALL_METRICS, NGRAM_METRICS, Scorer

# Few words, so that n-grams repeat within a text and across images. No reference has the last two.
WORDS = ["red", "dog", "runs", "on", "grass", "zebra", "yak"]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=75)


def texts_of(words):
    return st.lists(st.sampled_from(words), max_size=14).map(" ".join)


def corpora(most_references):
    image = st.tuples(texts_of(WORDS), st.lists(texts_of(WORDS[:-2]), min_size=1, max_size=most_references))
    # The oracle fails when no reference has a word.
    return st.lists(image, min_size=1, max_size=6).filter(lambda images: any(any(texts) for _, texts in images))


def oracle(predictions, references):
    truths, guesses = dict(enumerate(references)), {image: [text] for image, text in enumerate(predictions)}
    bleus = zip(*Bleu(4).compute_score(truths, guesses, verbose=0), strict=True)
    others = Rouge().compute_score(truths, guesses), Cider().compute_score(truths, guesses)
    return dict(zip(NGRAM_METRICS, [*bleus, *others], strict=True))


def assert_agrees(scores, name, overall, per_image):
    assert scores.overall[name] == pytest.approx(overall, abs=1e-9), name
    np.testing.assert_allclose(scores.per_image[name], per_image, rtol=0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("most_references", [1, 5])
@seeded
@given(st.data())
def test_ngram_scores_on_generated_words(most_references, data):
    predictions, references = zip(*data.draw(corpora(most_references)), strict=True)
    scores = Scorer(references, NGRAM_METRICS).score(predictions)
    for name, (overall, per_image) in oracle(predictions, references).items():
        assert_agrees(scores, name, 100 * overall, 100 * np.array(per_image))


@seeded
@given(corpora(3), st.booleans())
def test_the_reward_is_the_oracle_with_an_end_word(images, finished):
    predictions, references = zip(*images, strict=True)
    rewards = NgramReward(references).scores(range(len(images)), predictions, [finished] * len(images))
    expected = oracle(
        [f"{text} end" if finished else text for text in predictions],
        [[f"{text} end" for text in texts] for texts in references],
    )
    for name in "bleu_4", "cider":
        np.testing.assert_allclose(rewards[name], expected[name][1], rtol=0, atol=1e-11)


def test_every_metric_on_generated_prose(java):
    draw = random.Random(0)
    subjects = ["A dog", "Two dogs", "The man's puppy", "Mr. Lee", "A café", "The (red) car", "An automobile"]
    verbs = ["runs", "is running", "isn't sitting", "cannot stand", "sits", "waits, at 10:30,"]
    places = ["on the grass.", "in front of a t-shirt!", "near 2 trees", 'by a "STOP" sign.\n', "outside.It rains."]

    def paragraph():
        return " ".join(draw.choice(part) for _ in range(draw.randint(1, 4)) for part in (subjects, verbs, places))

    references = [[paragraph() for _ in range(draw.choice([1, 1, 2, 5]))] for _ in range(120)]
    predictions = [references[0][0], "", "😀 ||| 日本語\r\u2028dog", *(paragraph() for _ in references[3:])]
    ours, official = Scorer(references).score(predictions), OfficialScorer(references).score(predictions)
    for name in ALL_METRICS:
        assert_agrees(ours, name, official.overall[name], official.per_image[name])


@pytest.mark.parametrize("system", ["xe", "scst"])
@pytest.mark.parametrize("metrics", [NGRAM_METRICS, ["meteor"]], ids=["ngrams", "meteor"])
def test_real_predictions_score_as_the_coco_tools_recorded(real_data, request, system, metrics):
    if "meteor" in metrics:
        request.getfixturevalue("java")
    folder = real_data / "scored-predictions"
    recorded = json.loads((folder / f"{system}_test.json").read_bytes())
    annotations = json.loads((folder / "references_test.json").read_bytes())["annotations"]
    rows = [recorded["imgToEval"][str(annotation["image_id"])] for annotation in annotations]
    scorer = Scorer([[annotation["caption"]] for annotation in annotations], metrics)
    scores = scorer.score([row["caption"] for row in rows])
    keys = {key.lower(): key for key in recorded["overall"]}
    for name in metrics:
        assert_agrees(scores, name, 100 * recorded["overall"][keys[name]], [100 * row[keys[name]] for row in rows])
