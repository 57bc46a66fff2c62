from types import SimpleNamespace

import fake_checker as world
import numpy as np
import pytest

from paracap.core.errors import ParacapError
from paracap.core.items import Item
from paracap.metrics.base import Models
from paracap.metrics.names import TRUTH_METRICS
from paracap.metrics.scorer import NOT_ENGLISH, Scorer
from paracap.text.content_words import content_words

ITEMS, CHECKER = world.items(60), world.FakeChecker()
SCORER = Scorer(ITEMS, TRUTH_METRICS, models=Models(CHECKER))


def scores(write):
    return SCORER.score([" ".join(write(row)) for row in range(len(ITEMS))]).overall


def test_truth_is_the_mean_support_of_the_sentences_and_an_empty_text_has_none():
    first, second = world.facts(0)[0], world.falsehoods(0, 1)[0]
    stats = SCORER.stats("truth", ITEMS[:2], [f"{first} {second}", ""])
    assert stats.sentences == [{it: CHECKER.rate(0, it) for it in (first, second)}, {}]
    assert stats.per_item == pytest.approx([50 * sum(stats.sentences[0].values()), 0])


def test_a_reward_is_by_the_other_checker_and_not_times_100():
    sure = SimpleNamespace(support=lambda items, sentences: [dict.fromkeys(own, 0.9) for own in sentences])
    scorer = Scorer(ITEMS, ["support"], as_reward=True, models=Models(CHECKER, sure))
    assert scorer.stats("support", ITEMS[:1], ["A cat."]).overall == 0.9
    with pytest.raises(ParacapError, match="no model"):
        Scorer(ITEMS, ["support"], models=Models(CHECKER))


def test_coverage_counts_content_words_in_any_form_and_averages_the_references():
    scorer = Scorer([["Two men are sitting on benches.", "There is a puppy."]], ["coverage", "words"])
    assert scorer.score(["A man sits on a bench, in the image."]).overall == {"coverage": 37.5, "words": 9}


@pytest.mark.parametrize(
    "forms", ["puppy puppies", "ride riding rides", "glass glasses", "bus buses", "stripe striped", "dress dressed"]
)
def test_a_word_has_one_stem(forms):
    assert len(content_words(forms)) == 1


def test_words_that_only_look_inflected_stay_apart():
    assert len(content_words("red ring bed wing string sled")) == 6


def honest(row):
    return world.facts(row)[:5]


@pytest.mark.parametrize(
    ("cheat", "inflated"),
    [
        (lambda row: sorted(honest(row), key=lambda it: -CHECKER.rate(row, it))[:2], "truth"),
        (lambda row: [*honest(row), *world.plausible(row)[5:]], "coverage"),
        (lambda row: [*honest(row), *(f"{it[:-1]} too." for it in honest(row)[:3])], "words"),
    ],
    ids=["says little", "guesses", "repeats"],
)
def test_true_content_is_not_won_by_cheating(cheat, inflated):
    fair, cheated = scores(honest), scores(cheat)
    assert cheated[inflated] > fair[inflated]
    assert cheated["true_content"] < fair["true_content"]


def test_true_content_rises_with_true_sentences_up_to_the_references_length():
    by_length = [scores(lambda row, count=count: world.facts(row)[:count])["true_content"] for count in (2, 5, 8, 12)]
    assert by_length[0] < by_length[1] < by_length[2] > by_length[3]


def test_clipscore_is_the_stretched_cosine_and_never_negative():
    judge = SimpleNamespace(embed_photos=lambda _: np.eye(2), embed_texts=lambda _: np.array([[0.2, 0.9], [0.9, -0.2]]))
    found = Scorer(ITEMS[:2], ["clipscore"], models=Models(judge=judge)).score(["A cat.", "A dog."])
    assert found.per_image["clipscore"] == pytest.approx([50, 0])


GERMAN = "Ein Hund läuft über eine grüne Wiese."


@pytest.mark.parametrize(("reference", "text"), [(GERMAN, "A dog."), ("A dog.", GERMAN), (None, "一只狗在草地上跑。")])
def test_another_language_is_not_measured(reference, text):
    item = Item.of_photo("0.jpg", "0", "test", [reference] if reference else [])
    found = Scorer([item], ["truth", "words"], models=Models(CHECKER)).score([text])
    assert (found.overall["truth"], found.warnings) == (None, [NOT_ENGLISH])
    assert found.overall["words"] > 0


def test_another_language_cannot_be_rewarded_or_chosen_by_it():
    scorer = Scorer([[GERMAN]], ["true_content"], setting="train.monitor", models=Models(CHECKER))
    with pytest.raises(ParacapError, match=r"train\.monitor has true_content, which reads English only"):
        scorer.stats("true_content", scorer.items, [GERMAN])
