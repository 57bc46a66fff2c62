"""pycocoevalcap is the oracle."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from paracap.metrics.names import NGRAM_METRICS
from paracap.metrics.scorer import Scorer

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
@given(corpora(3))
def test_the_reward_is_the_oracle_with_an_end_word(images):
    predictions, references = zip(*images, strict=True)
    scorer = Scorer(references, NGRAM_METRICS, as_reward=True)
    expected = oracle(
        [f"{text} end".strip() for text in predictions],
        [[f"{text} end".strip() for text in texts] for texts in references],
    )
    for name in NGRAM_METRICS:
        rewards = scorer.stats(name, scorer.items[::-1], predictions[::-1]).per_item[::-1]
        np.testing.assert_allclose(rewards, expected[name][1], rtol=0, atol=1e-11)
