import math

import numpy as np
import pytest

from paracap.core.settings.schema import DecodeSettings
from paracap.inference.filters import token_filters, token_penalties
from paracap.inference.search import Candidate, Hypotheses, beam_search, greedy_search, search
from paracap.text.vocabulary import END, NEVER_WRITTEN, START, UNKNOWN, SpecialIds, Vocabulary

A, B, C = 4, 5, 6
SPECIAL = Vocabulary.special


class Chain:
    """A back end whose next word depends on the last word and on the photo."""

    def __init__(self, logits):
        self.logits = np.array(logits, dtype=np.float32)
        self.photo = np.arange(len(logits))

    def step(self, tokens, parent_rows):
        self.photo = self.photo[parent_rows]
        return self.logits[self.photo, tokens]


def chain(odds):
    logits = np.full((7, 7), -50.0)
    logits[:, END] = -60
    for last, following in odds.items():
        for token, probability in following.items():
            logits[last, token] = math.log(probability)
    return Chain([logits])


def best(odds, **settings):
    return search(chain(odds), 1, DecodeSettings(**settings), SPECIAL)[0][0]


def test_the_penalty_counts_each_earlier_use_of_the_trigram():
    log_probs = np.zeros((2, 7), np.float32)
    written = np.array([[A, B, C, A, B, C, A, B, A, A, B], [A, B, C, C, C, B, B, B, A, A, C]])
    token_penalties(2)[0].apply(log_probs, written, np.arange(2))
    assert log_probs[0] == pytest.approx([0, 0, 0, 0, -1.3863, 0, -2.7726], abs=1e-4)
    assert not log_probs[1].any()


def test_a_beam_finds_the_paragraph_that_greedy_search_misses():
    odds = {START: {A: 0.6, B: 0.4}, A: {END: 0.5, C: 0.3, A: 0.2}, B: {END: 0.9, C: 0.1}, C: {END: 1}}
    greedy, beam = best(odds, beam=1), best(odds, beam=2, length_penalty=0)
    assert (greedy.tokens, math.exp(greedy.log_prob)) == ((A,), pytest.approx(0.30))
    assert (beam.tokens, math.exp(beam.log_prob)) == ((B,), pytest.approx(0.36))


def test_the_length_penalty_decides_between_a_short_and_a_long_paragraph():
    odds = {START: {A: 0.55, B: 0.45}, A: {END: 1}, B: {C: 1}, C: {END: 1}}
    assert best(odds, beam=2, length_penalty=0).tokens == (A,)
    assert best(odds, beam=2, length_penalty=1).tokens == (B, C)


def test_the_penalty_breaks_a_loop_in_greedy_search():
    loop = {START: {A: 1}, A: {B: 1}, B: {A: 0.7, C: 0.2, B: 0.1}, C: {END: 1}}
    stuck = best(loop, beam=1, repeat_penalty=0, max_tokens=20)
    assert (stuck.tokens, stuck.finished) == ((A, B) * 10, False)
    assert best(loop, beam=1, repeat_penalty=2).tokens == (A, B, A, B, C)


@pytest.mark.parametrize("beam", [1, 2])
def test_every_search_pays_the_penalty(beam):
    # A B A B A B uses A B A twice and B A B twice, and each second use divides the odds by 4.
    found = search(chain({START: {A: 1}, A: {B: 1}, B: {A: 1}}), 1, DecodeSettings(beam=beam, max_tokens=6), SPECIAL)[0]
    assert math.exp(found[0].log_prob) == pytest.approx(1 / 16)


@pytest.mark.parametrize("beam", [1, 2, 10])
def test_no_search_writes_the_unknown_token_or_nothing(beam):
    assert best({START: {UNKNOWN: 0.5, END: 0.4, A: 0.1}, A: {UNKNOWN: 0.9, END: 0.1}}, beam=beam).tokens == (A,)


@pytest.mark.parametrize("beam", [1, 2])
def test_no_paragraph_ends_before_the_shortest_length(beam):
    odds = {START: {A: 1}, A: {END: 0.9, B: 0.1}, B: {END: 0.9, C: 0.1}, C: {END: 1}}
    assert [best(odds, beam=beam, min_tokens=n, length_penalty=0).tokens for n in (0, 2, 3)] == [
        (A,),
        (A, B),
        (A, B, C),
    ]


RANDOM = np.random.default_rng(0).normal(size=(20, 12, 12)) * 2


def test_a_beam_of_one_is_greedy_search():
    settings, special = DecodeSettings(beam=1, max_tokens=15), SPECIAL
    beam, greedy = (Hypotheses(Chain(RANDOM), 20, special, token_filters(special, settings)) for _ in range(2))
    beam_search(beam, settings)
    greedy_search(greedy, settings)
    assert beam.candidates() == greedy.candidates()


@pytest.mark.parametrize("beam", [1, 3])
def test_the_control_tokens_may_have_any_ids(beam):
    settings, last = DecodeSettings(beam=beam, max_tokens=15, min_tokens=3), RANDOM.shape[1] - 1
    usual = search(Chain(RANDOM), 20, settings, SPECIAL)
    special = SpecialIds(*(last - np.array(ids) for ids in SPECIAL))
    mirrored = search(Chain(RANDOM[:, ::-1, ::-1]), 20, settings, special)
    # Sorted, since a chain gives the same loops in another order the same probability.
    assert [sorted(last - token for token in it[0].tokens) for it in mirrored] == [sorted(it[0].tokens) for it in usual]


@pytest.mark.parametrize("beam", [1, 3])
def test_a_photo_gets_the_same_paragraph_alone_as_in_a_batch(beam):
    settings = DecodeSettings(beam=beam, max_tokens=15)
    assert search(Chain(RANDOM), 20, settings, SPECIAL) == [
        search(Chain([logits]), 1, settings, SPECIAL)[0] for logits in RANDOM
    ]


class Hashed:
    """A back end whose logits depend on the photo and on every token so far, so that a wrong parent row shows."""

    def __init__(self, photos, words, rounded):
        self.rows = [(photo,) for photo in range(photos)]
        self.words = words
        self.rounded = rounded

    def logits(self, row):
        logits = np.random.default_rng(row).normal(size=self.words) * 2
        # Whole numbers tie often.
        return (logits.round() if self.rounded else logits).astype(np.float32)

    def step(self, tokens, parent_rows):
        self.rows = [(*self.rows[parent], int(token)) for parent, token in zip(parent_rows, tokens, strict=True)]
        return np.stack([self.logits(row) for row in self.rows])


def plain_continuations(model, photo, prefix, settings):
    tokens = prefix.tokens
    logits = model.logits((photo, START, *tokens))
    log_probs = logits - logits.max() - np.log(np.exp(logits - logits.max()).sum())
    trigrams = list(zip(tokens, tokens[1:], tokens[2:], strict=False))
    for token, log_prob in enumerate(log_probs):
        if token in NEVER_WRITTEN or (token == END and len(tokens) < max(settings.min_tokens, 1)):
            continue
        penalty = trigrams.count((*tokens[-2:], token)) * settings.repeat_penalty * math.log(2)
        total = float(log_prob - np.float32(penalty) + np.float32(prefix.log_prob))
        yield Candidate(tokens if token == END else (*tokens, token), total, finished=token == END)


def plain_search(model, photo, settings):
    """One photo, one paragraph and one word at a time."""
    beam, power = settings.beam, settings.length_penalty
    prefixs, ended = [Candidate((), 0.0, False)], []
    for _ in range(settings.max_tokens):
        longer = [it for prefix in prefixs for it in plain_continuations(model, photo, prefix, settings)]
        longer.sort(key=lambda it: -it.log_prob)
        ended += [it for it in longer[:beam] if it.finished]
        prefixs = [it for it in longer if not it.finished][:beam]
        if sum(it.rank(power) >= prefixs[0].rank(power) for it in ended) >= beam:
            break
    return sorted(ended or prefixs, key=lambda it: -it.rank(power))


@pytest.mark.parametrize("beam", [1, 2, 5])
@pytest.mark.parametrize("words", [5, 7, 30])
@pytest.mark.parametrize(
    ("rounded", "min_tokens", "length_penalty", "repeat_penalty"),
    [(False, 0, 1.0, 2.0), (False, 8, 0.0, 0.5), (False, 3, 2.0, 2.0), (True, 2, 1.0, 0.0)],
)
def test_the_searches_equal_a_plain_one(beam, words, rounded, min_tokens, length_penalty, repeat_penalty):
    settings = DecodeSettings(
        beam=beam, max_tokens=14, min_tokens=min_tokens, length_penalty=length_penalty, repeat_penalty=repeat_penalty
    )
    model = Hashed(12, words, rounded)
    for photo, found in enumerate(search(model, 12, settings, SPECIAL)):
        expected = plain_search(model, photo, settings)
        assert [(it.tokens, it.finished) for it in found] == [(it.tokens, it.finished) for it in expected]
        assert [it.log_prob for it in found] == pytest.approx([it.log_prob for it in expected], rel=1e-5)
