import pytest

from paracap.text.sentences import split_sentences


@pytest.mark.parametrize(
    "marked",
    [
        "A man sits.| Is he old?| Yes!| He smiles",
        "a dog runs .| it is brown .",
        "The sky is blue.|The grass is green.|A cow eats it.",
        "IT IS A BUS.| IT IS RED.",
        "Dr. Lee and Mr. J. Smith stand by a U.S. Navy jet.| It is grey.",
        "The sign says Main St.| The pole is green.",
        "It shows the letter A.| It is red.",
        "It is 2.5 m long, 12 in. wide and approx. 3 lbs. in weight.| See shop.com for No. 5.",
        "The dog walks in.| Trees stand behind it.",
        "The hat is the man's.| Trees stand behind him.",
        'A sign says "Stop!" in red.| Another says "Go."| Cars wait...| Nobody moves.',
        "1. Soft cotton\n|2. Two pockets",
        "一只狗在跑。|它是棕色的！|「好。」|真的",
        "एक कुत्ता है।| वह भूरा है।",
        "สุนัขวิ่ง| แมวนอน",
    ],
)
def test_a_text_is_cut_at_each_bar(marked):
    assert split_sentences(marked.replace("|", "")) == [part.strip() for part in marked.split("|")]


def test_a_line_break_ends_a_sentence_unless_the_line_was_wrapped():
    text = "Red  shirt\r\n- Long sleeves\n\nit is made of\ncotton."
    assert split_sentences(text) == ["Red shirt", "- Long sleeves", "it is made of cotton."]


@pytest.mark.parametrize("text", ["", " \n", "... !", "." * 100_000], ids=len)
def test_a_text_without_words_has_no_sentences(text):
    assert split_sentences(text) == []
