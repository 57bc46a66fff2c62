import gc
import math
import tracemalloc

import pytest

from paracap.core.jit import compiled
from paracap.metrics.scorer import Scorer
from paracap.text import ptb

REFERENCES = [["A red car is parked."], ["Two dogs run on grass."], ["One bird flies very high."]]


def rewards(name, rows, texts):
    scorer = Scorer(REFERENCES, [name], as_reward=True)
    return scorer.stats(name, [scorer.items[row] for row in rows], texts).per_item.tolist()


@pytest.mark.parametrize(("name", "most"), [("bleu_4", 1), ("rouge_l", 1), ("cider", 10)])
def test_a_perfect_text_earns_the_most(name, most):
    assert rewards(name, [1], ["two dogs run on grass"]) == pytest.approx([most])


def test_a_text_that_breaks_off_misses_the_bigram_with_the_end_word():
    # All five unigrams are right, and three bigrams of four.
    assert rewards("bleu_2", [0], ["A red car is"]) == pytest.approx([math.sqrt(3 / 4) * math.exp(1 - 6 / 5)])


def test_no_text_can_spell_the_end_word():
    spelled, other = rewards("cider", [0, 0], ["is parked END here", "is parked yak here"])
    assert spelled == other


def test_a_reward_does_not_depend_on_the_batch():
    assert rewards("cider", [2, 0, 0], ["Zebra yak.", "A red yak.", ""])[1] == rewards("cider", [0], ["A red yak."])[0]


def test_too_few_texts_are_refused_before_compiled_code_sees_them():
    with pytest.raises(ValueError, match="1 texts for 2 items"):
        rewards("cider", [0, 1], ["a car"])


def test_memory_does_not_grow_with_new_words():
    scorer = Scorer(REFERENCES, ["cider"], as_reward=True)

    def memory_after(batches):
        for batch in batches:
            scorer.stats("cider", scorer.items[:1] * 50, [f"a red word{batch}x{row}" for row in range(50)])
        # The tokenizer's cache is the one store that fills, and it has a limit.
        assert ptb._cached_words.cache_info().maxsize is not None
        ptb._cached_words.cache_clear()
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
