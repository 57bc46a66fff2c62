"""Write dvc.yaml from the table of stages, and keep it up to date without losing what its user added."""

import io
from collections.abc import Container
from contextlib import suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq

from paracap.core.errors import ParacapError
from paracap.core.files import write_text
from paracap.core.settings.params import read_yaml
from paracap.core.settings.schema import Settings
from paracap.core.workspace import FORMAT_KEY, WORKSPACE_FORMAT, Workspace
from paracap.pipeline.inputs import dvc_pointer, named_files
from paracap.pipeline.stages import REVIEWS, STAGES, borrowed

# A comment tells the dependencies that paracap adds and removes from the user's own.
MARK, MARK_OF_FORMAT_1 = "# Managed by paracap.", "# `paracap run` keeps this input"
COMMAND = "paracap stage {}"
IMAGES = "${data.images}"  # It had no mark in format 1.
HISTORY = "artifacts/model/history.json"
# The pretrained policy has data for the first after two epochs, and for the second after one.
PLOTS = [
    {"Validation scores": {"x": "epoch", "y": {HISTORY: ["val_cider", "val_bleu_4"]}, "y_label": "score"}},
    {"Losses": {"x": "epoch", "y": {HISTORY: ["loss", "loss_xe"]}, "y_label": "loss"}},
    {"Wrong-image control": {"template": "bar_horizontal", "x": "cider", "y": {"reports/control.json": "scored_on"}}},
]


def update_dvc_file(workspace: Workspace) -> list[str]:
    """Create or migrate it, and list the files that the settings name. Returns those that it did not list yet."""
    document, settings = _load(workspace.dvc_file), workspace.settings()
    before, params, added = _dump(document), read_yaml(workspace.params_file), []
    try:
        next(it for it in document["vars"] if FORMAT_KEY in it)[FORMAT_KEY] = WORKSPACE_FORMAT
        entries = {name: _complete(document.setdefault("stages", CommentedMap()), name, params) for name in STAGES}
    except (AttributeError, LookupError, StopIteration, TypeError):
        raise ParacapError("dvc.yaml is not laid out as DVC expects.", "`dvc status` says what to correct.") from None
    for name in (name for name in STAGES if STAGES[name].deps):
        with suppress(ParacapError):  # A named file is missing, and its own stage says so.
            added += _replace_marked(entries[name]["deps"], _marked_deps(workspace, settings, name))
        if "params" in entries[name]:
            added += _replace_marked(entries[name]["params"], borrowed(name, settings))
    # DVC warns of a plot that has no data. A list that the user has edited stays theirs.
    wanted = PLOTS[max(2 - settings.train.epochs, 0) :] if settings.model.base_model else PLOTS
    if document.get("plots") != wanted and document.get("plots") in (PLOTS, PLOTS[1:], PLOTS[2:]):
        document["plots"] = wanted
    if (text := _dump(document)) != before:
        write_text(workspace.dvc_file, text)
    return [path for path in added if path not in REVIEWS]  # The scan notices a change in those.


def is_frozen(workspace: Workspace, name: str) -> bool:
    return bool(read_yaml(workspace.dvc_file)["stages"][name].get("frozen"))


def has_own_command(workspace: Workspace, name: str) -> bool:
    return bool(read_yaml(workspace.dvc_file)["stages"][name].get("cmd") != COMMAND.format(name))


def _complete(stages: CommentedMap, name: str, params: Container[str]) -> Any:
    """The stage's entry, with whatever it lacked of its row in the table."""
    stage = STAGES[name]
    if name not in stages:
        stages.insert(list(STAGES).index(name), name, {"desc": stage.description, "cmd": COMMAND.format(name)})
        stages.yaml_set_comment_before_after_key(name, before="\n")
    entry = stages[name]
    _extend(entry, "deps", [path.as_posix() for path in stage.deps])
    for section in stage.sections:  # DVC refuses one that params.yaml lacks, as an older file may.
        if section in params:
            _extend(entry, "params", [section])
        elif section in entry.get("params", []):
            entry["params"].remove(section)
    _extend(entry, "outs", [path.as_posix() for path in stage.outs])
    _extend(entry, "outs", [{path.as_posix(): {"cache": False}} for path in stage.git_outs])
    for key, value in stage.options.items():
        entry.setdefault(key, deepcopy(value))
    return entry


def _marked_deps(workspace: Workspace, settings: Settings, name: str) -> list[str]:
    paths = named_files(workspace, settings, name)
    # Only paracap's own repository lists source code. Elsewhere an upgrade should retrain nothing by itself.
    if (library := workspace.root / "src" / "paracap").is_dir():
        paths += [workspace.root / "components" / f"{name}.py", *map(library.joinpath, STAGES[name].packages.split())]
    if name == "split":
        paths += [it for it in map(workspace.root.joinpath, REVIEWS) if it.exists() or dvc_pointer(it).exists()]
    images = [IMAGES] if name == "split" and settings.data.images else []
    return images + [workspace.relative(path).replace("${", r"\${") for path in paths]


def _replace_marked(deps: CommentedSeq, wanted: list[str]) -> list[str]:
    """Returns those that are new. A file that the user has listed stays theirs."""
    for index in reversed(range(len(deps))):
        comment = deps.ca.items.get(index, [None])[0]
        is_marked = comment and comment.value.startswith((MARK, MARK_OF_FORMAT_1))
        if deps[index] not in wanted and (is_marked or deps[index] == IMAGES):
            del deps[index]
    added = [path for path in dict.fromkeys(wanted) if path not in deps]
    for path in reversed(added):
        deps.fa.set_block_style()  # A list on one line has no place for comments.
        deps.insert(0, path)
        deps.yaml_add_eol_comment(MARK, 0, column=0)
    return added


def _extend(entry: dict[str, Any], key: str, items: list[Any]) -> None:
    """Add those that the list lacks. The user may have given one options, as {path: options}."""
    for item in items:
        listed = entry.setdefault(key, CommentedSeq())
        if _path_of(item) not in map(_path_of, listed):
            listed.insert(len(listed), item)


def _path_of(item: Any) -> Any:
    return next(iter(item)) if isinstance(item, dict) else item


def _load(file: Path) -> Any:
    if not file.exists():
        return {"vars": [{FORMAT_KEY: WORKSPACE_FORMAT}], "stages": CommentedMap(), "plots": PLOTS}
    read_yaml(file)  # It says what is wrong with a damaged one.
    return _yaml().load(file)


def _dump(document: Any) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = 4096, True
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml
