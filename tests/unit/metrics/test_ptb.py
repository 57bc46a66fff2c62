import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from paracap.text.ptb import tokenize

CASES = [
    ("A red car.  The SKY is blue!", "a red car the sky is blue"),
    ("The man's dogs' bowls aren't full", "the man 's dogs bowls are n't full"),
    ("It’s “wet” — very… 'wet'", "it 's wet very wet"),
    ("He cannot, can't and won't", "he can not ca n't and wo n't"),
    ("a t-shirt and/or a 4-wheeler at 5 o'clock", "a t-shirt and/or a 4-wheeler at 5 o'clock"),
    ("It is red.The sky is blue.", "it is red.the sky is blue"),
    ("Mr. Lee of Main St. in the U.S. has a tv.", "mr. lee of main st. in the u.s. has a tv"),
    ("Plan B. The end", "plan b the end"),
    ("John B. Smith", "john b. smith"),
    ("No. 5 says no. Yes", "no. 5 says no yes"),
    ("They wash. Seattle, Wash. is wet", "they wash seattle wash. is wet"),
    ("$1,000.50 at 10:30pm, 5% off", "$ 1,000.50 at 10:30 pm 5 % off"),
    ("a (red) [big] car", "a -lrb- red -rrb- -lsb- big -rsb- car"),
    ("AT&T &amp; b&w", "at&t & b & w"),
    ("see www.example.com or me@example.org", "see www.example.com or me@example.org"),
    ("a <unk> here ||| there", "a <unk> here | | | there"),
    ("Café 😀 ❤️ Привет, 日本語 नमस्ते", "café ❤ привет 日本語 नमस्ते"),
    ("the '90s rock'n'roll :) wow!!", "the '90s rock 'n' roll :-rrb- wow !!"),
    ("a dog., a soft\xadhyphen, ½ £5", "a dog. a softhyphen 1/2 # 5"),
    (". , ; --", ""),
]


@pytest.mark.parametrize(("text", "words"), CASES)
def test_words(text, words):
    assert tokenize(text) == words.split()


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\r", "\f", "\v", "\x85", "\u2028", "\u2029", "\t", "\xa0"])
def test_any_line_break_is_a_space(gap):
    assert tokenize(f"Plan B.{gap}The{gap}end.") == ["plan", "b", "the", "end"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.text(st.characters(exclude_categories=())))
def test_any_text_gives_words_without_white_space(text):
    words = tokenize(text)
    assert " ".join(words).split() == words


def test_a_huge_text_without_spaces():
    assert tokenize("a," * 5000) == ["a"] * 5000
