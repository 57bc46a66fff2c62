from paracap.registry.lock_file import used_settings


def test_a_setting_that_a_stage_borrows_is_no_section():
    params = {"train": {"epochs": 1}, "evaluate.checker": "some/checker"}
    stage = {"cmd": "paracap stage train", "outs": [{"path": "model"}], "params": {"params.yaml": params}}
    assert used_settings({"train": stage}) == {"train": {"epochs": 1}}
