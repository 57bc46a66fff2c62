import numpy as np
import pytest

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.filters import Punctuation, WholeSentences, all_filters
from paracap.inference.search import search
from paracap.metrics.style import describe
from paracap.text.vocabulary import END, Vocabulary
from paracap.text.words import SENTENCE_ENDS

VOCABULARY = Vocabulary([".", "!", ",", "red", "green", "blue", "sky"])
PUNCTUATION = Punctuation.of(VOCABULARY)


class Reciter:
    """Wants to write one text, and takes any other token far less gladly."""

    def __init__(self, vocabulary, text):
        self.size, self.wanted = len(vocabulary), iter(vocabulary.encode(text))

    def step(self, tokens, parent_rows):
        return 9 * np.eye(self.size, dtype=np.float32)[[next(self.wanted, END)]]


class Babbler:
    """Random logits that depend on the photo and on all of a row's tokens."""

    def __init__(self, photos):
        self.rows = [(photo,) for photo in photos]

    def step(self, tokens, parent_rows):
        self.rows = [(*self.rows[parent], int(token)) for parent, token in zip(parent_rows, tokens, strict=True)]
        logits = np.stack([np.random.default_rng(row).normal(size=len(VOCABULARY)) for row in self.rows])
        logits[~PUNCTUATION.is_word[tokens][:, None] & ~PUNCTUATION.is_word & (np.arange(len(VOCABULARY)) != END)] -= 20
        return logits.astype(np.float32)


def write(photos, **settings):
    decode = DecodeSettings(repeat_penalty=0, **settings)
    found = search(Babbler(photos), len(photos), decode, Vocabulary.special, all_filters(PUNCTUATION, decode))
    return [candidates[0].tokens for candidates in found]


@pytest.mark.parametrize(
    ("text", "may_stop"),
    [
        ("red sky. red sky", False),
        ("blue. red sky! green. red sky", False),
        ("blue red sky. red sky", True),
        ("red sky. blue red sky", True),
        ("red sky. blue sky", True),
        ("red sky. red", True),
    ],
)
def test_only_a_whole_repeat_may_not_be_closed(text, may_stop):
    log_probs = np.zeros((1, len(VOCABULARY)), np.float32)
    WholeSentences(PUNCTUATION).apply(log_probs, np.array([VOCABULARY.encode(text)]), np.arange(1))
    assert set(np.flatnonzero(log_probs[0])) == {END, *([] if may_stop else VOCABULARY.encode(".!"))}


@pytest.mark.parametrize("beam", [1, 3])
def test_no_paragraph_repeats_a_sentence_or_breaks_off(beam):
    loose, whole = (
        describe([VOCABULARY.decode(it) for it in write(range(20), beam=beam, min_tokens=25, whole_sentences=on)])
        for on in (False, True)
    )
    assert min(loose["repeats_sentence"], loose["ends_mid_sentence"]) > 0.1
    assert whole["repeats_sentence"] == whole["ends_mid_sentence"] == 0


@pytest.mark.parametrize("beam", [1, 3])
@pytest.mark.parametrize(("length", "enough"), [(1, 1), (8, 6), (30, 27)])
def test_a_paragraph_ends_with_the_sentence_that_comes_near_its_length(beam, length, enough):
    settings = {"beam": beam, "length": length, "whole_sentences": True}
    paragraphs = write(range(6), **settings)
    for tokens in paragraphs:
        words_at_stops = PUNCTUATION.is_word[list(tokens)].cumsum()[PUNCTUATION.is_stop[list(tokens)]]
        assert PUNCTUATION.is_stop[tokens[-1]]
        assert words_at_stops[-1] >= enough > max(words_at_stops[:-1], default=0)
    assert paragraphs == [write([photo], **settings)[0] for photo in range(6)]


@pytest.mark.parametrize(("cut", "kept"), [("red sky. blue! green,", "Red sky. Blue!"), ("red sky", "Red sky")])
def test_a_paragraph_that_was_cut_loses_its_broken_sentence(cut, kept):
    assert VOCABULARY.decode(PUNCTUATION.whole_sentences(VOCABULARY.encode(cut))) == kept


@pytest.mark.parametrize(
    ("text", "length", "kept"),
    [
        ("The table is approx. two feet wide. It is old.", 3, "The table is approx. two feet wide."),
        ('A bus waits. The sign says "Stop." It is red.', 6, 'A bus waits. The sign says "Stop."'),
        ('A bus waits. The sign says "Stop."', 0, 'A bus waits. The sign says "Stop."'),
        ("It is a gift (for you!) 🎁", 0, "It is a gift (for you!) 🎁"),
    ],
)
def test_a_paragraph_ends_where_a_reader_would_say_that_a_sentence_does(text, length, kept):
    vocabulary = Vocabulary.build([text, f"{text} A", f"{text} The"], 1)
    decode = DecodeSettings(beam=1, length=length, whole_sentences=True)
    ((found,),) = search(
        Reciter(vocabulary, text), 1, decode, Vocabulary.special, all_filters(Punctuation.of(vocabulary), decode)
    )
    assert found.finished
    assert list(found.tokens) == vocabulary.encode(kept)


@pytest.mark.parametrize("stop", sorted(SENTENCE_ENDS))
def test_the_style_figures_know_every_scripts_stop(stop):
    style = describe([f"red sky{stop} red sky{stop}"])
    assert (style["repeats_sentence"], style["ends_mid_sentence"]) == (1, 0)


def test_a_used_word_is_penalised_once_and_a_mark_never():
    log_probs = np.zeros((2, len(VOCABULARY)), np.float32)
    *_, penalty = all_filters(PUNCTUATION, DecodeSettings(echo_penalty=2.0, whole_sentences=False))
    penalty.apply(
        log_probs, np.array([VOCABULARY.encode(text) for text in ("red sky. red", "blue, blue!")]), np.arange(2)
    )
    odds = np.ones_like(log_probs)
    odds[0, VOCABULARY.encode("red sky")] = odds[1, VOCABULARY.encode("blue")] = 0.25
    np.testing.assert_allclose(np.exp(log_probs), odds, rtol=1e-6)
