import copy
from collections import Counter

import numpy as np
import pytest

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.checked_search import CANDIDATES, CheckedSearch
from paracap.inference.filters import Punctuation, all_filters
from paracap.text.vocabulary import END, START, Vocabulary


class Speaker:
    """Draws each sentence from a table of likelihoods, whatever it has said. It ends after `most` of them."""

    def __init__(self, likelihoods, most):
        self.vocabulary = Vocabulary.build(likelihoods, 1)
        self.sentences = {tuple(self.vocabulary.encode(text)): share for text, share in likelihoods.items()}
        self.most, self.tokens, self.open, self.reads = most, (), (), Counter()

    def fork(self):
        return copy.copy(self)

    def step(self, tokens, parent_rows):
        (token,) = tokens.tolist()
        self.tokens, self.open = (*self.tokens, token), () if token == START else (*self.open, token)
        self.reads[self.tokens] += 1
        shares = np.full(len(self.vocabulary), 1e-9)
        if self.open in self.sentences:
            self.open, self.most = (), self.most - 1
            shares[END] += 1e6 * (self.most <= 0)
        for sentence, share in self.sentences.items():
            if sentence[: len(self.open)] == self.open:
                shares[sentence[len(self.open)]] += share
        return np.log(shares, dtype=np.float32)[None]


def write(table, most=9, **settings):
    """`table` gives each sentence's likelihood and support. Returns the paragraph, and what the checker was asked."""
    speaker, asked = Speaker({text: share for text, (share, _) in table.items()}, most), []

    def support(text):
        asked.append(text)
        return table.get(text, (0, 0))[1]

    decode = DecodeSettings(repeat_penalty=0, **settings)
    punctuation = Punctuation.of(speaker.vocabulary)
    search = CheckedSearch(speaker.vocabulary, punctuation.is_word, decode, all_filters(punctuation, decode), support)
    tokens = search.run(speaker)
    assert set(speaker.reads.values()) == {1}  # No prefix is read twice.
    return speaker.vocabulary.decode(tokens), asked


def test_a_well_supported_sentence_is_taken_with_no_other_drawn():
    assert write({"A cat sits.": (6, 0.8), "Dogs bark.": (4, 1.0)}, most=1) == ("A cat sits.", ["A cat sits."])


@pytest.mark.parametrize(("second", "chosen"), [(0.9, "Dogs bark."), (0.55, "A cat sits."), (0.1, "A cat sits.")])
def test_a_barely_supported_sentence_gives_way_only_to_a_better_one(second, chosen):
    assert write({"A cat sits.": (6, 0.6), "Dogs bark.": (4, second)}, most=1)[0] == chosen


def test_it_goes_back_to_the_word_that_was_wrong():
    table = {"The old bus is red.": (9, 0.1), "The old bus is blue.": (1, 0.9)}
    assert write(table, most=1)[0] == "The old bus is blue."


def test_it_goes_on_to_the_length_but_never_with_an_unsupported_sentence():
    table = {"A cat sits.": (5, 0.9), "Pigs fly high.": (4, 0.4), "Dogs bark loudly.": (3, 0.9), "It rains.": (2, 0.9)}
    assert write(table, most=1)[0] == "A cat sits."
    assert write(table, most=1, length=6)[0] == "A cat sits. Dogs bark loudly."
    assert write(table, most=1, length=50)[0] == "A cat sits. Dogs bark loudly. It rains."
    assert "Pigs fly high." in write(table, most=1, length=50, min_support=0.3)[0]


def test_a_near_repeat_is_neither_written_nor_checked():
    table = {"A man wears red hats.": (9, 0.9), "The hat is red.": (3, 1.0), "His dog wears boots.": (1, 0.9)}
    paragraph, asked = write(table)
    assert paragraph == " ".join(asked) == "A man wears red hats. His dog wears boots."


def test_nor_is_a_sentence_with_no_word_that_is_new():
    table = {"A cat sits.": (9, 0.9), "Dogs bark.": (8, 0.9), "The cat barks.": (7, 0.9)}
    assert write(table)[0] == "A cat sits. Dogs bark."


def test_a_rejected_sentence_is_not_the_first_candidate_for_ever():
    table = {"Pigs fly.": (4, 0.1), "Dogs bark.": (3, 0.9), "Rain falls.": (2.5, 0.9)}
    assert write(table, most=2)[1] == ["Pigs fly.", "Dogs bark.", "Rain falls."]


def test_with_nothing_supported_it_writes_the_best_of_a_few_and_stops():
    table = {f"Thing{number} stands.": (60 - number, 0.3 if number == 2 else 0.1) for number in range(60)}
    paragraph, asked = write(table, length=40)
    assert paragraph == "Thing2 stands."
    assert len(asked) <= 2 * CANDIDATES


def test_a_sentence_that_the_policy_would_hardly_write_is_not_drawn():
    assert write({"A cat sits.": (1, 0.1), "Cat cat cat.": (1e-4, 1.0)}, most=1)[0] == "A cat sits."


def test_a_title_is_chosen_whole():
    assert write({"Red wool scarf": (6, 0.2), "Red cotton shirt": (4, 0.9)}, most=1)[0] == "Red cotton shirt"


def test_a_stop_within_a_sentence_does_not_end_it():
    table = {'Mr. Smith holds a sign that says "Stop."': (6, 0.9), "Dogs bark.": (1, 0.9)}
    assert write(table, most=2)[1] == list(table)


@pytest.mark.parametrize(("room", "written"), [(2, "A cat"), (4, "A cat sits."), (6, "A cat sits.")])
def test_only_a_first_sentence_may_be_cut_short(room, written):
    assert write({"A cat sits.": (6, 0.9), "Dogs bark loudly.": (4, 0.9)}, max_tokens=room)[0] == written


def test_a_rejected_sentence_leaves_none_of_its_opening_punctuation():
    table = {"A cat sits.": (1, 0.9), "(Pigs fly.)": (3, 0.1)}
    assert write(table, most=1, length=50)[0] == "A cat sits."
