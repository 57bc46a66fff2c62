import copy

import numpy as np
import pytest

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.candidates import CANDIDATES, Candidates
from paracap.inference.checked_search import ENOUGH, CheckedSearch
from paracap.inference.filters import Punctuation, all_filters
from paracap.text.vocabulary import END, START, Vocabulary


class Speaker:
    """Draws each sentence from a table of likelihoods, whatever it has said. It ends after `most` of them."""

    def __init__(self, likelihoods, most):
        self.vocabulary = Vocabulary.build(likelihoods, 1)
        self.sentences = {tuple(self.vocabulary.encode(text)): share for text, share in likelihoods.items()}
        self.rows, self.widest = [((), most)], [0]  # Each row's open sentence, and how many it has left.

    def fork(self):
        return copy.copy(self)

    def step(self, tokens, parent_rows):
        rows, logits = zip(*map(self.read, tokens.tolist(), [self.rows[it] for it in parent_rows]), strict=True)
        self.rows, self.widest[0] = rows, max(self.widest[0], len(rows))
        return np.array(logits)

    def read(self, token, row):
        begun, left = () if token == START else (*row[0], token), row[1]
        shares = np.full(len(self.vocabulary), 1e-9)
        if begun in self.sentences:
            begun, left = (), left - 1
            shares[END] += 1e6 * (left <= 0)
        for sentence, share in self.sentences.items():
            if sentence[: len(begun)] == begun:
                shares[sentence[len(begun)]] += share
        return (begun, left), np.log(shares, dtype=np.float32)


def candidates_of(speaker, decode):
    punctuation = Punctuation.of(speaker.vocabulary)
    filters = all_filters(punctuation, decode)
    return Candidates(speaker, speaker.vocabulary, punctuation.is_word, filters, decode.max_tokens)


def write(table, most=9, **settings):
    """`table` gives each sentence's likelihood and support. Returns the paragraph, and what each round checked."""
    speaker, rounds = Speaker({text: share for text, (share, _) in table.items()}, most), []

    def support(texts):
        rounds.append(texts)
        return [next(it for whole, (_, it) in table.items() if whole.startswith(text)) for text in texts]

    decode = DecodeSettings(repeat_penalty=0, **settings)
    tokens = CheckedSearch(candidates_of(speaker, decode), support, decode.min_support).run()
    return speaker.vocabulary.decode(tokens), rounds


def test_a_round_starts_with_the_greedy_sentence_and_the_next_goes_on_to_others():
    speaker = Speaker({f"Thing{number} stands.": 60 - number for number in range(60)}, 1)
    candidates = candidates_of(speaker, DecodeSettings())
    drawn = [text for _ in range(2) for text, _ in candidates.draw()]
    assert drawn == [f"Thing{number} stands." for number in range(2 * CANDIDATES)]


def test_candidates_that_are_alike_take_one_row():
    speaker = Speaker({"A cat sits.": 1, "A dog barks.": 1}, 1)
    assert [text for text, _ in candidates_of(speaker, DecodeSettings()).draw()] == ["A cat sits.", "A dog barks."]
    assert speaker.widest == [2]


def test_a_well_supported_sentence_is_taken_in_the_first_round():
    table = {"A cat sits.": (6, 0.8), "Dogs bark.": (4, 1.0)}
    assert write(table, most=1) == ("Dogs bark.", [["Dogs bark.", "A cat sits."]])


@pytest.mark.parametrize(("later", "chosen"), [(0.9, "Thing7 stands."), (0.55, "Thing0 stands.")])
def test_a_barely_supported_sentence_gives_way_only_to_a_better_one_of_the_second_round(later, chosen):
    table = {f"Thing{number} stands.": (60 - number, {0: 0.6, 7: later}.get(number, 0.1)) for number in range(60)}
    paragraph, rounds = write(table, most=1)
    assert (paragraph, len(rounds)) == (chosen, 2)


def test_a_sentence_that_says_more_wins_over_one_that_is_a_little_safer():
    table = {
        "It is day.": (1, 0.95),
        "A brown dog catches a ball.": (1, 0.9),
        "Pink pigs fly over tall towers.": (1, 0.72),
    }
    assert write(table, most=1)[0] == "A brown dog catches a ball."


def test_it_changes_the_word_that_was_wrong():
    table = {"The old bus is red.": (9, 0.1), "The old bus is blue.": (1, 0.9)}
    assert write(table, most=1)[0] == "The old bus is blue."


def test_it_goes_on_to_the_length_but_never_with_an_unsupported_sentence():
    table = {"A cat sits.": (5, 0.99), "Pigs fly high.": (4, 0.4), "Dogs bark loudly.": (3, 0.9), "It rains.": (2, 0.9)}
    assert write(table, most=1)[0] == "A cat sits."
    assert write(table, most=1, length=6)[0] == "A cat sits. Dogs bark loudly."
    assert write(table, most=1, length=50)[0] == "A cat sits. Dogs bark loudly. It rains."
    assert "Pigs fly high." in write(table, most=1, length=50, min_support=0.3)[0]


def test_a_near_repeat_is_neither_written_nor_checked():
    table = {"A man wears red hats.": (9, 0.99), "The hat is red.": (3, 0.9), "His dog wears boots.": (1, 0.9)}
    paragraph, (first, *later) = write(table)
    assert paragraph == "A man wears red hats. His dog wears boots."
    assert "The hat is red." in first
    assert {text for texts in later for text in texts} == {"His dog wears boots."}


def test_nor_is_a_sentence_with_no_word_that_is_new():
    table = {"A cat sits.": (9, 0.9), "Dogs bark.": (8, 0.9), "The cat barks.": (7, 0.8)}
    assert write(table)[0] == "A cat sits. Dogs bark."


def test_a_rejected_sentence_is_not_the_first_candidate_for_ever():
    table = {"Pigs fly.": (4, 0.1), "Dogs bark.": (3, 0.9), "Rain falls.": (2.5, 0.9)}
    assert [texts[0] for texts in write(table, most=2)[1]] == ["Pigs fly.", "Rain falls."]


def test_with_nothing_supported_it_writes_the_best_of_three_rounds_and_stops():
    table = {f"Thing{number} stands.": (60 - number, 0.3 if number == 2 else 0.1) for number in range(60)}
    paragraph, rounds = write(table, length=40)
    assert paragraph == "Thing2 stands."
    assert list(map(len, rounds)) == [CANDIDATES] * 3 + [ENOUGH] * 3


def test_a_sentence_that_the_policy_would_hardly_write_is_not_drawn():
    assert write({"A cat sits.": (1, 0.1), "Cat cat cat.": (1e-4, 1.0)}, most=1)[0] == "A cat sits."


def test_a_title_is_chosen_whole():
    assert write({"Red wool scarf": (6, 0.2), "Red cotton shirt": (4, 0.9)}, most=1)[0] == "Red cotton shirt"


def test_a_stop_within_a_sentence_does_not_end_it():
    table = {'Mr. Smith holds a sign that says "Stop."': (6, 0.9), "Dogs bark.": (1, 0.9)}
    assert set(write(table, most=1)[1][0]) == set(table)


def test_a_sentence_that_ends_in_an_abbreviation_does_not_keep_the_next_ones_first_word():
    assert write({"A sign says Main St.": (6, 0.9), "The pigs fly.": (4, 0.1)})[0] == "A sign says Main St."


@pytest.mark.parametrize(("room", "written"), [(2, "A cat"), (4, "A cat sits."), (6, "A cat sits.")])
def test_only_a_first_sentence_may_be_cut_short(room, written):
    assert write({"A cat sits.": (6, 0.9), "Dogs bark loudly.": (4, 0.6)}, max_tokens=room)[0] == written


def test_nor_is_a_first_sentence_if_another_fits():
    table = {"A cat sits.": (1, 0.8), "Brown dogs bark very loudly.": (1, 0.99)}
    assert write(table, max_tokens=4)[0] == "A cat sits."


def test_a_rejected_sentence_leaves_none_of_its_opening_punctuation():
    table = {"A cat sits.": (1, 0.9), "(Pigs fly.)": (3, 0.1)}
    assert write(table, most=1, length=50)[0] == "A cat sits."
