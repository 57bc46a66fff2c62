"""The settings that a new workspace starts with: a preset, with the user's own values, suited to the data."""

from collections.abc import Sequence
from copy import deepcopy

from paracap.core.errors import ParacapError
from paracap.core.progress import note
from paracap.core.settings.params import assign, section_settings, validate
from paracap.core.settings.presets import preset
from paracap.core.settings.schema import DataSettings, NameSettings, Settings
from paracap.core.settings.switching import with_implied
from paracap.data.records import Record
from paracap.pipeline.estimate import describe_run_time
from paracap.text.english import are_english

LANGUAGE_SAMPLE = 2000  # Texts.
# The checkers read only English, so these give way in any other language.
WITHOUT_CHECKERS = ("decode.checker=null", "evaluate.checker=null", "train.monitor=cider", "gate.metric=cider")
HINT = "The params.yaml of any workspace lists every setting."


def first_settings(name: str, preset_name: str, assignments: Sequence[str], records: Sequence[Record]) -> Settings:
    """`name` is the workspace's in MLflow and Prefect. Says how long a run on these records will take."""
    if not are_english(record.text for record in records[:LANGUAGE_SAMPLE]):
        preset_name = "quick" if preset_name == "default" else preset_name
        assignments = [*WITHOUT_CHECKERS, *assignments]
        note(f"The texts are not in English, so the preset is {preset_name}, and no sentence is checked.")
    settings = _from_preset(name, preset_name, with_implied(preset(preset_name), assignments))
    if records and (run_time := describe_run_time(settings, _from_preset(name, "quick", ()), records)):
        note(run_time)
    return settings


def reading_settings(preset_name: str, assignments: Sequence[str]) -> DataSettings:
    """How to read the data, which comes first since the other settings depend on what it holds."""
    values = deepcopy(preset(preset_name))
    assign(values, assignments, HINT)
    if {"path", "images"} & (data := values.get("data", {})).keys():
        raise ParacapError("`paracap init` sets data.path and data.images itself.", "Use --data and --images.")
    return section_settings("data", {"data": data | {"path": "not yet known"}}, (), "after --set").data


def _from_preset(name: str, preset_name: str, assignments: Sequence[str]) -> Settings:
    values = deepcopy(preset(preset_name))
    values["names"] = dict.fromkeys(NameSettings.model_fields, name)
    assign(values, [*assignments, "data.path=not yet known"], HINT)
    return validate(values, "after --set")
