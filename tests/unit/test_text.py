import pytest

from paracap.text.vocabulary import END, START, UNKNOWN, Vocabulary
from paracap.text.words import join_words, split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A dog.The cat", "a dog . the cat"),
        ("The man’s T-shirt,\r\nsize 10.5", "the man's t-shirt , size 10.5"),
        ("किताब मेज़ पर है।", "किताब मेज़ पर है ।"),
        ("红色的车。", "红 色 的 车 。"),
        ("<end>", "< end >"),
    ],
)
def test_splitting(text, words):
    assert split_words(text) == words.split()


@pytest.mark.parametrize(
    "prose",
    [
        'A sign says "stop" (in red). It is 3:30, and I see it!',
        "The girls' shoes are by a t.v. set.",
        "Élan in black/white costs $5.",
        "Красная машина стоит. Небо синее.",
        "红色的车。天空是蓝色的。",
    ],
)
def test_joining_restores_prose(prose):
    assert join_words(split_words(prose)) == prose


def test_rare_words_are_unknown_and_never_printed(tmp_path):
    Vocabulary.build(["a red car.", "a blue car."], min_count=2).save(tmp_path / "vocabulary.json")
    vocabulary = Vocabulary.load(tmp_path / "vocabulary.json")
    ids = vocabulary.encode("A red car.")
    assert vocabulary.words == (".", "a", "car")
    assert ids[1] == UNKNOWN
    assert vocabulary.decode([START, *ids, END]) == "A car."
