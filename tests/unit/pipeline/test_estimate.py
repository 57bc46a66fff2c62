import pytest

from paracap.core.settings.params import validate
from paracap.core.settings.presets import preset
from paracap.data.records import Record
from paracap.pipeline.estimate import COSTS, MEASURED_FLOPS, describe_run_time, run_seconds

NAMES = {"names": {"model": "m", "experiment": "e", "deployment": "d"}, "data": {"path": "data"}}
DEFAULT, QUICK, PAPER = (validate(preset(name) | NAMES, "") for name in ("default", "quick", "crl-paper"))


def records(photos, split=None):
    return [Record(f"{number}.jpg", "A dog runs. " * 20, "texts.csv", split) for number in range(photos)]


def test_the_time_grows_with_the_photos_and_falls_with_the_machines_speed():
    def seconds(photos, speed=1, cores=1):
        return run_seconds(DEFAULT, records(photos), speed * MEASURED_FLOPS, cores)

    assert seconds(3000) - seconds(2000) == pytest.approx(seconds(2000) - seconds(1000))
    # The epoch of reward takes 200 texts at most.
    assert seconds(100) - seconds(0) > seconds(1100) - seconds(1000)
    assert seconds(1000, speed=2) == pytest.approx(seconds(1000) / 2)
    assert seconds(1000) / 2 < seconds(1000, cores=2) < seconds(1000)


def test_a_held_out_photo_is_scored_and_not_trained_on():
    cost = COSTS[DEFAULT.model.policy, DEFAULT.features.encoder]
    assert run_seconds(DEFAULT, records(1, "test"), MEASURED_FLOPS, 1) == pytest.approx(
        cost.fixed + cost.photo + cost.held_out
    )


def test_only_a_slower_model_is_pointed_to_the_quick_one_and_an_unmeasured_one_gets_no_guess():
    assert "--preset quick" in describe_run_time(DEFAULT, QUICK, records(1000))
    assert "--preset quick" not in describe_run_time(QUICK, QUICK, records(1000))
    assert describe_run_time(PAPER, QUICK, records(1000)) is None
