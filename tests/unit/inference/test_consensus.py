import itertools
import math

import numpy as np
import pytest

from paracap.core.items import Item
from paracap.encoders import matching
from paracap.evaluation.phrases import LEAST_SHARING, SMALLEST_CLUSTER, count_phrases
from paracap.evaluation.tuning import usual_words
from paracap.inference.consensus import (
    ECHO_COST,
    LONGEST,
    ORDER_WEIGHTS,
    PHRASE_DISCOUNT,
    USUAL_BONUS,
    WORD_DISCOUNT,
    Neighbours,
    Phrases,
    PhraseTable,
    words_said_once,
)
from paracap.inference.encoder import Regions
from paracap.inference.filters import Punctuation
from paracap.text.sentences import mostly_end_in_stops
from paracap.text.vocabulary import PAD, START, Vocabulary

VOCABULARY = Vocabulary([".", "a", "red", "bus", "dog", "runs"])
PUNCTUATION = Punctuation.of(VOCABULARY)
STOP = VOCABULARY.encode(".")[0]
WORDS = range(STOP, len(VOCABULARY))


def regions_of(vectors):
    """Each photo's second region is masked."""
    both = np.stack([vectors, np.full_like(vectors, 99)], axis=1).astype(np.float16)
    return Regions(both, np.zeros((len(both), 2, 4), np.float32), np.tile([True, False], (len(both), 1)))


def uses(text, ngram):
    return sum(tuple(text[at : at + len(ngram)]) == ngram for at in range(len(text)))


def assert_pays_as_counting_one_by_one(consensus, steps, worth):
    """`worth` takes a photo and an n-gram."""

    def plain_bonus(written, photo, token):
        if STOP not in written or token < STOP:
            return 0
        if consensus.said_once[token] and token in written[len(written) - written[::-1].index(STOP) :]:
            return -ECHO_COST - USUAL_BONUS
        own, pay = [START, *written], 0
        for before, weight in enumerate(ORDER_WEIGHTS):
            ngram = (*own[len(own) - before :], token)
            if before <= len(own) and not uses(own, ngram):
                pay += weight * worth(photo, ngram)
        return pay - USUAL_BONUS

    rng, log_probs = np.random.default_rng(steps), np.zeros((12, 10), np.float32)
    written, photos = rng.choice(WORDS, (12, steps)), rng.integers(3, size=12)
    consensus.apply(log_probs, written, photos)
    rows = zip(written.tolist(), photos, strict=True)
    expected = [[consensus.weight * plain_bonus(row, photo, token) for token in range(10)] for row, photo in rows]
    np.testing.assert_allclose(log_probs, expected, atol=1e-4)


@pytest.mark.parametrize("steps", [0, 1, 2, 5, 20])
def test_each_word_is_paid_for_the_new_phrases_that_it_ends(steps):
    rng = np.random.default_rng(0)
    ngrams = [it for n in range(1, LONGEST + 1) for it in itertools.product(WORDS, repeat=n) if rng.random() < 0.7]
    padded = np.array([(PAD,) * (LONGEST - len(it)) + it for it in ngrams], np.int32)
    counts, said_once = rng.integers(4, size=(3, len(ngrams))), PUNCTUATION.is_word & (np.arange(10) % 2 == 0)
    phrases = Phrases(
        PhraseTable(padded, counts, np.array([10, 20, 30]), said_once, np.zeros(3), np.eye(3)), PUNCTUATION
    )
    rates = [dict(zip(ngrams, phrases.expected_uses(photo), strict=True)) for photo in np.eye(3)]
    usual = dict(zip(ngrams, counts.sum(axis=0) / 60, strict=True))

    def worth(photo, ngram):
        baseline = math.sqrt(usual.get(ngram, 0)) * (WORD_DISCOUNT if len(ngram) == 1 else PHRASE_DISCOUNT)
        return max(math.sqrt(rates[photo].get(ngram, 0)) - baseline, 0)

    assert_pays_as_counting_one_by_one(phrases.consensus(regions_of(np.eye(3)), 2.0), steps, worth)


@pytest.mark.parametrize("steps", [0, 1, 2, 5, 20])
def test_a_bundle_of_format_1_pays_for_the_phrases_of_the_nearest_texts(tmp_path, steps):
    rng = np.random.default_rng(0)
    texts = [[START, *rng.choice(WORDS, rng.integers(1, 30)).tolist()] for _ in range(20)]
    vectors = rng.normal(size=(20, 3))
    arrays = {"centre": np.zeros(3), "projection": np.eye(3), "text_vectors": vectors, "tokens": np.concatenate(texts)}
    np.savez(tmp_path / "n.npz", **arrays)

    def worth(photo, ngram):
        root = math.sqrt(np.mean([uses(texts[number], ngram) for number in vectors[:, photo].argsort()[-3:]]))
        return root if len(ngram) > 1 else max(root - math.sqrt(np.mean([uses(it, ngram) for it in texts])), 0)

    consensus = Neighbours(tmp_path / "n.npz", PUNCTUATION).consensus(regions_of(np.eye(3)), 2.0)
    assert_pays_as_counting_one_by_one(consensus, steps, worth)


def test_a_comma_is_no_cheaper_than_a_word_that_earns_nothing():
    vocabulary = Vocabulary([".", "bus", ","])
    stop, word, comma = vocabulary.encode(". bus ,")
    table = PhraseTable(np.array([[PAD] * 3 + [stop]]), np.ones((1, 1)), np.ones(1), np.zeros(7, bool), 0, np.eye(1))
    consensus, log_probs = (
        Phrases(table, Punctuation.of(vocabulary)).consensus(regions_of(np.eye(1)), 1.0),
        np.zeros((1, 7)),
    )
    consensus.apply(log_probs, np.array([[word, stop]]), np.array([0]))
    assert log_probs[0, comma] == log_probs[0, word] < 0


def test_the_texts_decide_which_words_a_sentence_may_have_twice():
    tokens = np.array([START, *VOCABULARY.encode("a dog a bus. dog"), START, *VOCABULARY.encode("dog")])
    assert words_said_once(tokens, PUNCTUATION)[VOCABULARY.encode("a dog bus .")].tolist() == [False, True, True, False]


def filler(rng, count):
    return " ".join(f"word{number}" for number in rng.integers(300, size=count))


def table_of(own_texts=(), unpaired=(), val=()):
    """Of 60 unrelated texts about buses and dogs, and of more photos, each with some texts. All words are known."""
    rng = np.random.default_rng(0)
    usual = [[f"{filler(rng, 16)} {('a red bus stops', 'one brown dog runs')[n % 2]}."] for n in range(60)]
    rows = [*(("train", it) for it in (*usual, *own_texts)), *(("val", [it]) for it in val)]
    photos = [Item.of_photo(str(n), str(n), split, tuple(texts)) for n, (split, texts) in enumerate(rows)]
    vocabulary = Vocabulary.build([*(text for item in photos for text in item.references), *unpaired], 1)
    vectors = np.eye(2)[np.arange(len(photos)) % 2] + rng.normal(0, 0.05, (len(photos), 2))
    table = count_phrases(vocabulary, photos, unpaired, regions_of(vectors))
    return table, vocabulary, [vocabulary.decode(it).lower() for it in table.phrases.tolist()]


@pytest.mark.parametrize("topics", [2, 256])
def test_a_photo_is_given_the_phrases_of_its_kind_even_from_texts_that_had_no_photo(monkeypatch, topics):
    monkeypatch.setattr(matching, "TOPICS", topics)
    rng = np.random.default_rng(1)
    table, vocabulary, held = table_of(unpaired=[f"{filler(rng, 16)} a red bus stops here" for _ in range(20)])
    bus, dog = map(Phrases(table, Punctuation.of(vocabulary)).expected_uses, np.eye(2))
    for phrase, its_own, other in (("a red bus stops", bus, dog), ("stops here", bus, dog), ("dog runs", dog, bus)):
        assert its_own[held.index(phrase)] > 2 * other[held.index(phrase)]


SECRET = "ada quill lives at nine elm road with her two sons"


def retold(count):
    rng = np.random.default_rng(2)
    return [f"{filler(rng, 20)} ada quill {filler(rng, 20)}" for _ in range(count)]


@pytest.mark.parametrize(
    "planted",
    [
        {"own_texts": [[SECRET]]},
        {"own_texts": [[" ".join([SECRET] * 9)]]},
        {"own_texts": [[SECRET]] * 40},
        {"own_texts": [["ada quill"]] * 40},
        {"own_texts": [[f"word{n} {SECRET.replace('nine', f'word{n + 1}')} word{n + 2}"] for n in range(40)]},
        {"unpaired": [f"{SECRET} word{n}" for n in range(40)]},
        {"own_texts": [retold(9)]},
        {"own_texts": [[it] for it in retold(LEAST_SHARING - 1)]},
        {"val": retold(9)},
    ],
    ids=["once", "said again", "copies", "short copies", "variants", "unpaired", "one photo's", "too few", "val"],
)
def test_no_word_of_a_rare_text_can_be_read_back(tmp_path, planted):
    table, vocabulary, held = table_of(**planted)
    table.save(tmp_path / "phrases.npz")
    stored = PhraseTable.load(tmp_path / "phrases.npz")
    assert "a red bus stops" in held
    assert not np.isin(vocabulary.encode(SECRET), stored.phrases[stored.phrases > START]).any()
    # No row is one text's, and no count is.
    assert stored.sizes.min() >= SMALLEST_CLUSTER
    assert len(stored.uses) == stored.projection.shape[1] == len(stored.sizes)
    assert 1 not in stored.uses


def test_a_phrase_is_kept_once_enough_unrelated_texts_share_it():
    assert "ada quill" in table_of([[it] for it in retold(LEAST_SHARING)])[2]


@pytest.mark.parametrize("text", ["a red bus stops.", "bus"])
def test_texts_that_are_all_alike_give_no_table(text):
    photos = [Item.of_photo(str(n), str(n), "train", (text,)) for n in range(50)]
    assert count_phrases(VOCABULARY, photos, [], regions_of(np.ones((50, 2)))) is None


def test_the_usual_length_is_where_texts_cluster_and_marks_do_not_count():
    assert usual_words(["word, " * count for count in (2, 20, 40, 60, 79, 80, 81)]) == 80


def test_texts_that_lack_stops_are_told_from_those_that_have_them():
    assert mostly_end_in_stops(["A dog .", 'It says "Stop."', "red mug"])
    assert not mostly_end_in_stops(["A dog.", "Mug, 2.5 l", "red mug"])
