import csv

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paracap.core.files import read_json, write_json
from paracap.text.ptb import tokenize
from paracap.text.vocabulary import Vocabulary
from paracap.text.words import join_words, split_words

SHOP = [
    "This iPhone case is made in London. It fits an iPhone, a TV remote and a USB-C cable.",
    "iPhone cases sell well in New York. The new one is red, and I'm told that it is from AT&T.",
    'The 15" screen is black & white. Its label says "fragile", and the stand is 6\' tall.',
    "It weighs approx. two pounds and is 12 in. wide. Put the shoes in. They are by Dr. Martens.",
    "It costs $5.99 (or 6 €), which is 20% less. Wash it at 30°C, and charge it to 500 mAh.",
    "It comes w/ a strap in red/blue — or in green. Sizes run 5–7; see www.shop.com for more.",
    "The box holds pens, clips, etc. The lid says 'keep dry' in the style of the '90s.",
    "Take pens, clips, etc. and a bag. It suits pets, e.g. the cat. It was made in the U.S. by hand.",
    'A tag says "stop!" in red. A sign says "go." Trees stand behind the girls\' Lego® set.',
]
OTHER_LANGUAGES = [
    "Ein roter Hund liegt auf dem Sofa. Auf dem Schild steht „frisch“ und z.B. der Preis von ca. zehn Euro.",
    "Quelle robe ! Elle vient de Paris : on l’appelle « la rouge », à 20 % de moins. Pourquoi ? C’est l’été.",
    "Quelle robe\u202f! Elle coûte 20\u00a0€\u202f; c'est peu.",
    "¿Es un perro? ¡Sí! Vive en Madrid.",
    "Kedi İstanbul'da uyuyor. İki kedi var.",
    "Красная машина стоит в Москве. На ней написано «такси».",
    "红色的iPhone在桌上。牌子写着“停”。",
    "รถสีแดงจอดอยู่ ท้องฟ้าสีคราม",
    "سيارة حمراء، وسماء زرقاء.",
    "En hund i parken.",
    "The dog’s tag says “good boy”, and the girls’ says ‘hello’.",
]


def rewritten(text, training, min_count=1):
    vocabulary = Vocabulary.build(training, min_count)
    return vocabulary.decode(vocabulary.encode(text))


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    file = tmp_path_factory.mktemp("shop") / "vocabulary.json"
    Vocabulary.build(SHOP * 2, min_count=1).save(file)
    return Vocabulary.load(file)


@pytest.mark.parametrize("prose", SHOP)
def test_a_shops_texts_come_back_as_typed(shop, prose):
    assert shop.decode(shop.encode(prose)) == prose


@pytest.mark.parametrize(
    "prose",
    [
        'TV cases cost approx. $6 in New York, and the new iPhone is 15" wide.',
        'The 12" lid says "15" and the 20" box says "red".',
        "It is 7 in. tall (in London). The cat is in. Pens are red & blue.",
    ],
)
def test_what_was_learned_carries_to_new_sentences(shop, prose):
    assert shop.typography.write(split_words(prose)) == prose


@pytest.mark.parametrize("prose", OTHER_LANGUAGES)
def test_other_languages_keep_their_own_typography(prose):
    assert rewritten(prose, [prose] * 2) == prose


@pytest.mark.parametrize(
    "careless", ["A BUS IN LONDON IS RED.", "a bus in london is red.", "A Bus In London Is Red.", "Red. Bus.\nIn\nRed"]
)
def test_capitals_that_mean_nothing_teach_nothing(careless):
    assert rewritten("a red bus is in london.", ["A bus in London is red.", *[careless] * 9]) == (
        "A red bus is in London."
    )


def test_one_writers_slips_make_no_rule():
    training = ["A red bus is here. Cars wait."] * 3 + ["A Red bus is here.Cars wait , here. cars wait. A Red bus."]
    assert rewritten("a red bus is here. cars wait, here.", training) == "A red bus is here. Cars wait, here."


def test_english_has_its_capital_i_even_if_nobody_typed_it():
    assert rewritten("the dog that i see", ["the dog that i see"]) == "The dog that I see"


def test_a_tokenized_data_set_does_not_get_its_spaces_back():
    text = "A man 's dog ( a German one ) does n't sit , by a \" stop \" sign ."
    assert rewritten(text, [text] * 5) == "A man's dog (a German one) doesn't sit, by a \"stop\" sign."


def test_a_quotation_mark_without_a_partner_is_left_out(shop):
    tokens = split_words('A sign says " stop. A tag says "go".')
    assert shop.typography.write(tokens) == 'A sign says stop. A tag says "go".'


@settings(max_examples=100, deadline=None)
@given(st.data())
def test_any_tokens_can_be_written_and_no_word_is_lost(shop, data):
    tokens = data.draw(st.lists(st.sampled_from([*shop.words, *"\"'.„" * 20]), max_size=12))
    assert list(filter(str.isalnum, shop.typography.write(tokens).lower())) == list(
        filter(str.isalnum, "".join(tokens))
    )


def test_a_vocabulary_without_typography_decodes_and_saves_as_it_always_did(tmp_path, shop):
    stored = {"kind": "words", "words": list(shop.words)}
    write_json(tmp_path / "old.json", stored)
    old = Vocabulary.load(tmp_path / "old.json")
    assert old.encode(SHOP[0]) == shop.encode(SHOP[0])
    assert old.decode(old.encode('An iPhone is 15" wide in London.')) == 'An iphone is 15 "wide in london.'
    old.save(tmp_path / "again.json")
    assert read_json(tmp_path / "again.json") == stored


def test_the_scorer_reads_real_captions_as_if_typed(real_data):
    with (real_data / "flickr8k" / "captions.txt").open(encoding="utf-8") as file:
        texts = [row["caption"] for row in csv.DictReader(file)]
    typography, unseen = Vocabulary.build(texts[:5000], min_count=5).typography, texts[-3000:]
    assert [tokenize(typography.write(split_words(text))) for text in unseen] == list(map(tokenize, unseen))
    assert any(tokenize(join_words(split_words(text))) != tokenize(text) for text in unseen)
    assert typography.write(split_words("an asian boy by an american flag")) == "An Asian boy by an American flag"
