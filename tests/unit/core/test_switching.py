from copy import deepcopy

import pytest

from paracap.core.settings.params import assign, validate
from paracap.core.settings.presets import VISION_LANGUAGE_MODEL, preset
from paracap.core.settings.switching import with_implied

BARE = {"names": {"model": "m", "experiment": "e", "deployment": "d"}, "data": {"path": "data"}}


def stored(name, *assignments):
    values = deepcopy(preset(name) | BARE)
    assign(values, assignments, "")
    return validate(values, "").model_dump()


def after(values, *assignments):
    assign(values, with_implied(values, assignments), "")
    return values


@pytest.mark.parametrize("change", ["model.policy=transformer", "features.encoder=facebook/detr-resnet-50"])
def test_another_policy_or_encoder_trains_as_the_quick_preset_does(change):
    pinned = f"features.encoder={VISION_LANGUAGE_MODEL}@{'a' * 40}"
    assert after(stored("default", pinned), change) == stored("quick", change)


def test_the_pretrained_policy_brings_its_encoder_and_its_training():
    assert after(stored("quick"), "model.policy=pretrained") == stored("default")
    assert after(stored("demo"), "model.policy=pretrained")["features"]["encoder"] == VISION_LANGUAGE_MODEL


def test_a_value_that_the_user_chose_stays():
    values = after(stored("default", "train.epochs=3"), "model.policy=att", "train.batch_size=5")
    assert (values["train"]["epochs"], values["train"]["batch_size"]) == (3, 5)


@pytest.mark.parametrize(("name", "change"), [("default", "train.epochs=2"), ("quick", "features.encoder=some/model")])
def test_other_changes_imply_nothing(name, change):
    assert with_implied(stored(name), [change]) == [change]
