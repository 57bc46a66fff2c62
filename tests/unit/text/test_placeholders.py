import pytest

from paracap.text.placeholders import FieldVocabulary
from paracap.text.tokenizer import load_tokenizer
from paracap.text.vocabulary import NEVER_WRITTEN, UNKNOWN, Vocabulary

ACME = {"title": "Acme Tools Mug", "brand": "Acme Tools", "colour": "Red", "type": "Kitchenware"}
TEXT = "The Acme Tools Mug is red, with Acme Tools's name in blue. Acme Tools ships red tape."


@pytest.fixture
def vocabulary(tmp_path):
    FieldVocabulary.learn(Vocabulary.build([TEXT] * 5, 5), list(ACME), [(ACME, TEXT)] * 5).save(tmp_path / "words.json")
    return load_tokenizer(tmp_path / "words.json")


def retold(vocabulary, **fields):
    return vocabulary.for_item(ACME | fields).decode(vocabulary.for_item(ACME).encode(TEXT))


def test_a_text_is_told_of_another_item_in_that_ones_words(vocabulary):
    assert retold(vocabulary) == TEXT
    assert retold(vocabulary, title="iCup  2.5 L", brand="deWALT & Co.", colour="Blue") == (
        "The iCup 2.5 L is blue, with deWALT & Co.'s name in blue. deWALT & Co. ships blue tape."
    )


def test_only_a_known_word_in_a_field_that_texts_write_small_loses_its_capitals(vocabulary):
    assert retold(vocabulary, brand="Red Tape", colour="Klein").startswith(
        "The Acme Tools Mug is Klein, with Red Tape's"
    )


@pytest.mark.parametrize("brand", [{}, {"brand": "--"}, {"brand": "Long " * 50}])
def test_a_field_that_is_absent_wordless_or_too_long_is_never_written(vocabulary, brand):
    (placeholder,) = vocabulary.for_item(ACME).encode("acme tools")
    lacking = vocabulary.for_item({name: it for name, it in ACME.items() if name != "brand"} | brand)
    assert lacking.special.never_written == (*NEVER_WRITTEN, placeholder)
    assert (lacking.tokens[placeholder], lacking.decode([placeholder]), len(lacking.encode("acme tools"))) == (
        "",
        "",
        2,
    )


def test_a_field_is_read_as_its_placeholder_and_the_words_that_several_items_have(vocabulary):
    tokens = vocabulary.encode_field("type", "Kitchenware Misc")
    assert [vocabulary.for_item(ACME).tokens[it] for it in tokens[:2]] == ["Kitchenware", "kitchenware"]
    assert tokens[2:] == [UNKNOWN]
