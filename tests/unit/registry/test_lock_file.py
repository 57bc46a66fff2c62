from paracap.registry.lock_file import inputs, used_settings


def test_a_setting_that_a_stage_borrows_is_no_section():
    params = {"train": {"epochs": 1}, "evaluate.checker": "some/checker"}
    stage = {"cmd": "paracap stage train", "outs": [{"path": "model"}], "params": {"params.yaml": params}}
    assert used_settings({"train": stage}) == {"train": {"epochs": 1}}


def test_reviews_are_data_and_so_are_not_packed_with_the_code():
    deps = [{"path": path, "md5": "0"} for path in ("reviews.jsonl", "reviewed", "reader.py")]
    assert [it.is_data for it in inputs({"split": {"deps": deps}})] == [True, True, False]
