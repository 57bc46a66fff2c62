import threading
from itertools import count

import pytest

from paracap.inference.streams import LOOK_AHEAD, read_ahead


def readers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("paracap-reader")]


def test_results_keep_their_order_when_a_later_read_ends_first(monkeypatch):
    monkeypatch.setattr("paracap.inference.streams.usable_cpus", lambda: 2)
    second_done = threading.Event()

    def read(item):
        if item == 0:
            assert second_done.wait(60)
        second_done.set()
        return -item

    assert list(read_ahead(read, range(100))) == [-item for item in range(100)]


def test_reading_goes_on_while_the_caller_is_busy_but_only_so_far():
    items, reached = count(), threading.Event()
    results = read_ahead(lambda item: reached.set() if item == LOOK_AHEAD else None, items)
    next(results)
    assert reached.wait(60)
    assert next(items) == LOOK_AHEAD + 1
    results.close()
    assert readers() == []


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_error_comes_at_its_turn_and_leaves_no_thread(error):
    def read(item):
        if item == 3:
            raise error
        return item

    results = read_ahead(read, count())
    assert [next(results) for _ in range(3)] == [0, 1, 2]
    with pytest.raises(error):
        next(results)
    assert readers() == []
