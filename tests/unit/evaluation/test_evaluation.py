import pytest

from paracap.evaluation.bundle import misplace


@pytest.mark.parametrize("count", [2, 3, 244])
def test_the_control_moves_every_paragraph_and_loses_none(count):
    moved = misplace(range(count))
    assert sorted(moved) == list(range(count))
    assert all(item != place for place, item in enumerate(moved))
