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
        ("สีแดง  จอด", ["สี", "แ", "ด", "ง", " ", "จ", "อ", "ด"]),
        ("<end>", "< end >"),
    ],
)
def test_splitting(text, words):
    assert split_words(text) == (words.split() if isinstance(words, str) else words)


@pytest.mark.parametrize(
    "prose",
    [
        'A sign says "stop" (in red). It is 3:30, and I see it!',
        "The girls' shoes are by a t.v. set.",
        "Élan in black/white costs $5.",
        "Красная машина стоит. Небо синее.",
        "红色的车。天空是蓝色的。",
        "赤い車が止まっている。",
        "빨간 자동차가 있다.",
        "รถสีแดงจอดอยู่ ท้องฟ้าสีคราม",
        "سيارة حمراء، وسماء زرقاء.",
        "מכונית אדומה חונה.",
        "گربه روی میز می\u200cخوابد.",
        "Ένα κόκκινο αυτοκίνητο. Ο ουρανός.",
        "ቀይ መኪና። ሰማያዊ ሰማይ።",
    ],
)
def test_joining_restores_prose(prose):
    assert join_words(split_words(prose)) == prose


@pytest.mark.parametrize("prose", ["En hund i parken.", "The dog that I see."])
def test_only_english_writes_a_capital_i(prose):
    vocabulary = Vocabulary.build([prose], min_count=1)
    assert vocabulary.decode(vocabulary.encode(prose)) == prose


def test_rare_words_are_unknown_and_never_printed(tmp_path):
    Vocabulary.build(["a red car.", "a blue car."], min_count=2).save(tmp_path / "vocabulary.json")
    vocabulary = Vocabulary.load(tmp_path / "vocabulary.json")
    ids = vocabulary.encode("A red car.")
    assert vocabulary.words == (".", "a", "car")
    assert ids[1] == UNKNOWN
    assert vocabulary.decode([START, *ids, END]) == "A car."
