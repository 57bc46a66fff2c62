import math

import numpy as np
import pytest

from paracap.decoding.consensus import ECHO_COST, ORDER_WEIGHTS, USUAL_PAY, Consensus, Usage
from paracap.decoding.sentences import Marks
from paracap.export.usual_length import mostly_end_in_stops, usual_words
from paracap.features import matching
from paracap.runtime.encoder import Regions
from paracap.runtime.neighbours import Neighbours, write_neighbours
from paracap.text.vocabulary import START, Vocabulary

VOCABULARY = Vocabulary([".", "a", "red", "bus", "dog", "runs"])
MARKS = Marks.of(VOCABULARY)
STOP = VOCABULARY.encode(".")[0]


def uses(text, ngram):
    return sum(tuple(text[at : at + len(ngram)]) == ngram for at in range(len(text)))


def plain_pay(written, token, neighbours, usage):
    if STOP not in written or token < STOP:
        return 0
    if usage.said_once[token] and token in written[len(written) - written[::-1].index(STOP) :]:
        return -ECHO_COST - USUAL_PAY
    own, pay = [START, *written], 0
    for before, weight in enumerate(ORDER_WEIGHTS):
        ngram = (*own[len(own) - before :], token)
        if before <= len(own) and not uses(own, ngram):
            root = math.sqrt(sum(uses(text, ngram) for text in neighbours) / len(neighbours))
            pay += weight * (root if before else max(root - math.sqrt(usage.per_text[token]), 0))
    return pay - USUAL_PAY


@pytest.mark.parametrize("steps", [0, 1, 2, 5, 20])
def test_each_word_is_paid_as_counting_its_ngrams_one_by_one_would(steps):
    rng = np.random.default_rng(steps)
    texts = [[np.array([START, *rng.integers(4, 10, rng.integers(1, 60))]) for _ in range(4)] for _ in range(3)]
    usage = Usage(rng.random(10, np.float32) * 6, MARKS.is_word & (np.arange(10) % 2 == 0))
    written, photos = rng.integers(4, 10, (12, steps)), rng.integers(3, size=12)
    log_probs = np.zeros((12, 10), np.float32)
    Consensus(texts, usage, MARKS, 2.0).apply(log_probs, written, photos)
    expected = [
        [2 * plain_pay(row, token, texts[photo], usage) for token in range(10)]
        for row, photo in zip(written.tolist(), photos, strict=True)
    ]
    np.testing.assert_allclose(log_probs, expected, atol=1e-4)


def test_the_texts_decide_which_words_a_sentence_may_have_twice():
    usage = Usage.of(np.array([START, *VOCABULARY.encode("a dog a bus. dog"), START, *VOCABULARY.encode("dog")]), MARKS)
    assert usage.said_once[VOCABULARY.encode("a dog bus .")].tolist() == [False, True, True, False]
    assert usage.per_text[VOCABULARY.encode("a dog")].tolist() == [1, 1.5]


@pytest.mark.parametrize("topics", [2, 256])
def test_a_new_photo_finds_texts_of_its_kind_that_never_had_a_photo(tmp_path, monkeypatch, topics):
    monkeypatch.setattr(matching, "TOPICS", topics)
    vectors = np.eye(2)[np.arange(8) % 2, None] + np.random.default_rng(0).normal(0, 0.05, (8, 3, 2))
    vectors[:, 2] = 99  # Masked.
    regions = Regions(vectors.astype(np.float16), np.zeros((8, 3, 4), np.float32), np.tile([True, True, False], (8, 1)))
    texts = [VOCABULARY.encode(it) for it in ["a red bus.", "a dog runs."] * 3 + ["dog runs", "red bus"]]
    write_neighbours(tmp_path / "n.npz", matching.fit_matcher([regions.take(slice(6))], range(6), texts), texts)
    neighbours = Neighbours(tmp_path / "n.npz", MARKS)
    neighbours.count = 4
    assert [set(it.tolist()) for it in neighbours.nearest(regions.take([6, 7]))] == [{0, 2, 4, 7}, {1, 3, 5, 6}]


def test_the_usual_length_is_where_texts_cluster_and_marks_do_not_count():
    assert usual_words(["word, " * count for count in (2, 20, 40, 60, 79, 80, 81)]) == 80


def test_texts_that_lack_stops_are_told_from_those_that_have_them():
    assert mostly_end_in_stops(["A dog .", 'It says "Stop."', "red mug"])
    assert not mostly_end_in_stops(["A dog.", "Mug, 2.5 l", "red mug"])
