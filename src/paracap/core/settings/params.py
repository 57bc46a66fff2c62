"""Read, write and edit params.yaml."""

import difflib
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter, SafeRepresenter

from paracap.core.errors import ParacapError
from paracap.core.files import write_text
from paracap.core.settings.schema import PARAMS_FORMAT, DataSettings, Header, NameSettings, Section, Settings

_Model = TypeVar("_Model", bound=Header)

SECTIONS: dict[str, type[Section]] = {
    name: field.annotation
    for name, field in Settings.model_fields.items()
    if isinstance(field.annotation, type) and issubclass(field.annotation, Section)
}
FIELDS = {f"{name}.{key}": field for name, section in SECTIONS.items() for key, field in section.model_fields.items()}


class _Representer(RoundTripRepresenter):
    """It writes null out. A class of its own, or DVC would too, and dvc.lock would change with whoever wrote it."""


_Representer.add_representer(type(None), SafeRepresenter.represent_none)


def read_params(path: Path) -> Settings:
    return validate(read_yaml(path), f"in {path.name}")


def read_names(path: Path) -> NameSettings:
    """The names alone, so that a mistake in another section neither stops captioning nor goes unrecorded."""
    return _validate(Header, read_sections(path, Header.model_fields), f"in {path.name}").names


def read_sections(path: Path, names: Collection[str]) -> dict[str, Any]:
    """Some of the file, unchecked."""
    return {key: value for key, value in read_yaml(path).items() if key in names}


def read_yaml(path: Path) -> dict[str, Any]:
    return deepcopy(_parse(path, _load))


@lru_cache
def _load(content: bytes) -> Any:
    """A run reads params.yaml hundreds of times, and parsing it takes far longer than reading it."""
    return YAML(typ="safe", pure=True).load(content)


def edit_params(path: Path, assignments: Iterable[str]) -> str:
    """The file's text with each KEY=VALUE applied and its comments kept. The file itself is not touched."""
    yaml = YAML()
    yaml.Representer, yaml.width, yaml.preserve_quotes = _Representer, 4096, True
    document = _parse(path, yaml.load)
    assign(document, assignments, f"{path.name} lists every setting. It was not changed.")
    edited = io.StringIO()
    yaml.dump(document, edited)
    return edited.getvalue()


def assign(document: dict[str, Any], assignments: Iterable[str], hint: str) -> None:
    """Apply each KEY=VALUE in place. `hint` is the advice for a key that does not exist."""
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise ParacapError(f"--set {assignment} has no value.", "Write it as KEY=VALUE, such as decode.beam=3.")
        put(document, key.strip(), _parse_value(key.strip(), text), hint)


def put(document: dict[str, Any], key: str, value: Any, hint: str) -> None:
    # A reward's name may hold dots of its own.
    *parents, leaf = key.split(".", 2)
    if ".".join([*parents, leaf][:2]) not in FIELDS:
        raise ParacapError(_unknown(key), hint)
    for parent in parents:
        if not isinstance(document.get(parent), dict):
            document[parent] = {}
        document = document[parent]
    # Naming a pinned model again keeps its weights, and so reruns nothing. NAME@main asks for the newest.
    present = document.get(leaf)
    if not (isinstance(present, str) and is_pinned(present) and present.partition("@")[0] == value):
        document[leaf] = value


def is_pinned(model: str) -> bool:
    """Whether it is NAME@COMMIT, which always stands for the same files."""
    return re.fullmatch(r"[\w./-]+@[0-9a-f]{40}", model) is not None


def data_settings(path: str, assignments: Iterable[str]) -> DataSettings:
    """How to read the data at `path`, for a command that has no params.yaml."""
    return section_settings("data", {"data": {"path": path}}, assignments, "after --set").data


def section_settings(section: str, values: dict[str, Any], assignments: Iterable[str], where: str) -> Settings:
    """For a command whose --set changes one section. What `values` lacks of the required settings is left unused."""
    offered = [key for key in FIELDS if key.startswith(f"{section}.") and key not in ("data.path", "data.images")]
    hint = f"Choose from: {', '.join(offered)}."
    for assignment in assignments:
        assign(values, [assignment], hint)
        if (key := assignment.partition("=")[0].strip()) not in offered:
            raise ParacapError(f"The setting {key} has no use here.", hint)
    required = {"names": dict.fromkeys(NameSettings.model_fields, "unused"), "data": {"path": "unused"}}
    return validate(required | values, where)


def settings_from_edit(text: str) -> Settings:
    return validate(YAML(typ="safe", pure=True).load(text), "and run again; params.yaml was not changed")


def write_params(path: Path, settings: Settings) -> None:
    """Write every setting, each under its comment."""
    lines = [f"# {Settings.model_fields['format'].description}", f"format: {settings.format}"]
    for name, section in SECTIONS.items():
        lines += ["", f"# {section.__doc__}", f"{name}:"]
        for key, value in getattr(settings, name).model_dump().items():
            lines += [f"  # {section.model_fields[key].description}", f"  {key}: {yaml_value(value)}"]
    write_text(path, "\n".join(lines) + "\n")


def validate(values: Mapping[str, Any], where: str) -> Settings:
    return _validate(Settings, values, where)


def _validate(model: type[_Model], values: Mapping[str, Any], where: str) -> _Model:
    stored_format = values.get("format")
    if isinstance(stored_format, int) and stored_format > PARAMS_FORMAT:
        raise ParacapError(
            f"params.yaml has format {stored_format}, and this paracap reads up to {PARAMS_FORMAT}.", "Upgrade paracap."
        )
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise ParacapError("\n".join(map(explain, error.errors())), f"Correct the setting {where}.") from None


def flatten(values: BaseModel | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values under dotted keys, such as `train.reward.cider`."""
    flat: dict[str, Any] = {}
    for key, value in (values.model_dump() if isinstance(values, BaseModel) else values).items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def _parse(path: Path, load: Callable[[bytes], Any]) -> dict[str, Any]:
    try:
        document = load(path.read_bytes())
    except OSError as error:
        raise ParacapError(f"{path} cannot be read: {error.strerror}.", "Restore it, with git if need be.") from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it is not UTF-8 text"
        raise ParacapError(f"{path.name} is not valid YAML{where}: {problem}.", "Correct the file.") from None
    if not isinstance(document, dict):
        raise ParacapError(f"{path.name} holds no settings.", "Restore it, with git if need be.")
    return document


def _parse_value(key: str, text: str) -> Any:
    # A folder may be called 2024 or "photos #2", which YAML would read as a number or cut at a comment.
    takes_text = key in FIELDS and FIELDS[key].annotation in (str, str | None)
    if takes_text and text != "null":
        return text
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError:
        return text


def yaml_value(value: object) -> str:
    """JSON is YAML too. Quotes are dropped from plain names and paths."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{yaml_value(key)}: {yaml_value(item)}" for key, item in value.items()) + "}"
    if isinstance(value, str) and re.fullmatch(r"[\w/][\w/.@-]*", value) and _parse_value("", value) == value:
        return value
    return json.dumps(value, ensure_ascii=False)


def explain(error: ErrorDetails) -> str:
    key = ".".join(str(part) for part in error["loc"] if part != "[key]")
    if error["type"] == "extra_forbidden":
        return _unknown(key)
    if error["type"] == "missing":
        return f"The setting {key} is missing."
    if error["type"] == "value_error":
        return f"In {key or 'the settings'}, {error['ctx']['error']}."
    if error["type"] == "model_type":
        return f"{key} is {error['input']!r}, but it should be a section of settings."
    if error["type"] == "string_pattern_mismatch":
        return f"The setting {key} is {error['input']!r}, but it should hold only letters, digits, '.', '_' and '-'."
    return f"The setting {key} is {error['input']!r}, but it should {error['msg'].partition(' should ')[2]}."


def _unknown(key: str) -> str:
    nearest = difflib.get_close_matches(key, [*FIELDS, *SECTIONS], n=1)
    return f"There is no setting {key}." + (f" Did you mean {nearest[0]}?" if nearest else "")
