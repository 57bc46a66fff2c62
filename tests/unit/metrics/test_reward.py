import gc
import math
import tracemalloc

import pytest

from paracap.core.jit import compiled
from paracap.metrics.reward import NgramReward
from paracap.text import ptb

REFERENCES = [["A red car is parked."], ["Two dogs run on grass."], ["One bird flies very high."]]


def test_a_perfect_text_earns_the_most():
    rewards = NgramReward(REFERENCES).scores([1], ["two dogs run on grass"], [True])
    assert rewards["bleu_4"] == pytest.approx([1])
    assert rewards["cider"] == pytest.approx([10])


def test_an_unfinished_text_loses_the_end_word():
    rewards = NgramReward(REFERENCES).scores([0], ["A red car is parked."], [False])
    # Five words of six, all right. Every photo has the end word, so it weighs nothing as a unigram.
    cosines = 1 + math.sqrt(4 / 5) + math.sqrt(3 / 4) + math.sqrt(2 / 3)
    assert rewards["bleu_4"] == pytest.approx([math.exp(1 - 6 / 5)])
    assert rewards["cider"] == pytest.approx([10 * cosines / 4 * math.exp(-1 / 72)])


def test_no_text_can_spell_the_end_word():
    spelled, other = NgramReward(REFERENCES).scores([0, 0], ["is parked END", "is parked yak"], [False] * 2)["cider"]
    assert spelled == other


def test_a_reward_does_not_depend_on_the_batch():
    reward = NgramReward(REFERENCES)
    alone = reward.scores([0], ["A red yak."], [True])
    together = reward.scores([2, 0, 0], ["Zebra yak.", "A red yak.", ""], [True, True, False])
    assert [values[1] for values in together.values()] == [values[0] for values in alone.values()]


@pytest.mark.parametrize("photos", [[3], [-1], [0, 1]])
def test_a_bad_index_is_refused_before_compiled_code_sees_it(photos):
    with pytest.raises(ValueError, match="image index"):
        NgramReward(REFERENCES).scores(photos, ["a car"], [True])


def test_memory_does_not_grow_with_new_words():
    reward = NgramReward(REFERENCES)

    def memory_after(batches):
        for batch in batches:
            reward.scores([0] * 50, [f"a red word{batch}x{row}" for row in range(50)], [True] * 50)
        # The tokenizer's cache is the one store that fills, and it has a limit.
        assert ptb._remembered_words.cache_info().maxsize is not None
        ptb._remembered_words.cache_clear()
        gc.collect()  # This also empties Python's own lists of spare objects.
        return tracemalloc.get_traced_memory()[0]

    memory_after([0])
    tracemalloc.start()
    try:
        before, after = memory_after(range(20)), memory_after(range(20, 100))
    finally:
        tracemalloc.stop()
    assert after - before < 50_000


def test_code_compiles_where_it_cannot_be_cached():
    # numba refuses to cache a function with no source file as it refuses when no folder can be written.
    assert compiled(eval("lambda x: x + 1"))(1) == 2
