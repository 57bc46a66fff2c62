import pytest

from paracap.core.errors import ParacapError
from paracap.core.settings.params import (
    FIELDS,
    edit_params,
    read_names,
    read_params,
    read_yaml,
    settings_from_edit,
    validate,
    write_params,
)
from paracap.core.settings.presets import PRESETS, preset

REQUIRED = {"names": {"model": "m", "experiment": "e", "deployment": "d"}, "data": {"path": "photos"}}


@pytest.fixture
def params(tmp_path):
    write_params(tmp_path / "params.yaml", validate(REQUIRED, ""))
    return tmp_path / "params.yaml"


def test_each_reading_is_the_callers_own_and_follows_the_file(params):
    read_yaml(params)["data"]["path"] = "scribbled"
    assert read_params(params).data.path == "photos"
    params.write_text(params.read_text().replace("path: photos", "path: others"))
    assert read_params(params).data.path == "others"


@pytest.mark.parametrize("name", PRESETS)
@pytest.mark.parametrize(
    "path", ["photos", "2024", "null", "a: b", "photos #2", "été 写真", "C:\\x", " x", "[x", "a\nb"]
)
def test_written_settings_read_back_the_same(tmp_path, name, path):
    settings = validate(preset(name) | REQUIRED | {"data": {"path": path}}, "")
    write_params(tmp_path / "params.yaml", settings)
    assert read_params(tmp_path / "params.yaml") == settings


def test_every_setting_is_written_under_its_comment(params):
    text = params.read_text()
    for key, field in FIELDS.items():
        assert f"  # {field.description}\n  {key.partition('.')[2]}: " in text


def test_an_edit_changes_one_line(params):
    before, after = params.read_text().splitlines(), edit_params(params, ["decode.beam=5"]).splitlines()
    assert [line for line, old in zip(after, before, strict=True) if line != old] == ["  beam: 5"]


def test_an_edit_reads_each_value_as_its_setting_needs(params):
    edits = ["data.path=2024 #1", "train.learning_rate=1e-5", "train.reward.cider=3", "features.size=null"]
    settings = settings_from_edit(edit_params(params, edits))
    assert settings.data.path == "2024 #1"
    assert settings.train.learning_rate == 0.00001
    assert settings.train.reward == {"bleu_4": 1, "cider": 3}
    assert settings.features.size is None


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ("train.epoch=3", "no setting train.epoch. Did you mean train.epochs?"),
        ("beam", "has no value"),
        ("train.epochs=many", "train.epochs is 'many', but it should be a valid integer"),
        ("train.epochs=true", "train.epochs is True"),
        ("train.batch_size=0", "should be greater than or equal to 1"),
        ("train.epochs=0", "only for the pretrained policy"),
        ("train.learning_rate=.nan", "train.learning_rate is nan"),
        ("model.policy=lstm", "should be one of fc, att,"),
        ("train.reward.spice=1", "cider, support or a module:name"),
        ("data.val_share=0.95", "must add up to less than 1"),
        ("decode.min_tokens=175", "less than max_tokens"),
        ("names.model=it's", "only letters, digits"),
    ],
)
def test_a_bad_edit_names_its_cause(params, edit, message):
    with pytest.raises(ParacapError) as caught:
        settings_from_edit(edit_params(params, [edit]))
    assert message in caught.value.cause


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  beam:", "  beams:", "no setting decode.beams. Did you mean decode.beam?"),
        ("\ndecode:", "\ndecoder:", "no setting decoder. Did you mean decode?"),
        ("  beam:", "\tbeam:", "not valid YAML at line"),
        ("  beam:", "  beam: 1\n  beam:", "duplicate key"),
        ("format: 1", "format: 2", "has format 2"),
    ],
)
def test_a_bad_file_names_its_cause(params, old, new, message):
    params.write_text(params.read_text().replace(old, new))
    with pytest.raises(ParacapError) as caught:
        read_params(params)
    assert message in caught.value.cause


def test_names_are_readable_beside_a_slip_elsewhere(params):
    params.write_text(params.read_text().replace("  beam:", "  beams:"))
    assert read_names(params).model == "m"
