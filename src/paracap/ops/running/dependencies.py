"""Keep the files that a setting names, and optional settings, among a stage's dependencies. DVC requires all."""

import json
from collections.abc import Sequence
from pathlib import Path

import regex

from paracap.errors import ParacapError
from paracap.files import write_text
from paracap.ops.running.data_inputs import outside_photos, unseen_inputs
from paracap.ops.workspace import Workspace
from paracap.settings.params import read_sections
from paracap.settings.schema import DataSettings

IMAGES_DEPENDENCY = "${data.images}"
OUTSIDE_MARK = "# paracap keeps this input in step with the photos that data.allow_outside lets in."


def watch(workspace: Workspace, stage: str, paths: Sequence[Path]) -> None:
    """They take the place of the last call's. The user's own lines are kept."""
    before = workspace.dvc_file.read_text(encoding="utf-8")
    if (text := _with_deps(before, stage, list(map(workspace.relative, paths)))) != before:
        write_text(workspace.dvc_file, text)


def watch_unseen_data(workspace: Workspace, data: DataSettings, split_again: bool = False) -> None:
    """List the linked folders, split lists and outside photos, which DVC does not reach from the data settings."""
    before, names = workspace.dvc_file.read_text(encoding="utf-8"), unseen_inputs(workspace.root, data)
    outside = []
    if data.allow_outside and workspace.photos_file.exists():
        outside = outside_photos(workspace)
    elif data.allow_outside:  # In a fresh clone, or while the stage runs, the last list stands.
        quoted = regex.findall(rf'(?m)^ *- (".*") {regex.escape(OUTSIDE_MARK)}$', before)
        outside = [json.loads(name).replace("\\${", "${") for name in quoted]
    text = _with_deps(before, "split", [name for name in outside if name not in names], OUTSIDE_MARK)
    if (text := _with_deps(text, "split", names)) != before or split_again:
        # DVC takes a dependency that has gone for no change, and would reuse an earlier result. A new command is one.
        text = regex.sub(
            r"(?m)(cmd: paracap stage split)(?: --revision (\d+))?$",
            lambda at: f"{at[1]} --revision {int(at[2] or 0) + 1}",
            text,
        )
        write_text(workspace.dvc_file, text)
    _require_listed(text, "split", names)


def _with_deps(text: str, stage: str, names: Sequence[str], mark: str = "") -> str:
    mark = mark or f"# `paracap run` keeps this input of {stage} in step with params.yaml."
    return regex.sub(
        rf"(?m)^ *cmd: paracap stage {stage}(?: --revision \d+)?\n *deps:\n(?=( *- ))",
        lambda at: at[0] + "".join(f"{at[1]}{_quoted(name)} {mark}\n" for name in names),
        regex.sub(rf"(?m)^ *- .* {regex.escape(mark)}\n", "", text),
        count=1,
    )


def watch_section(workspace: Workspace, stage: str) -> None:
    """Have `stage` watch the settings of its name exactly while params.yaml has them. An older one has none."""
    before = workspace.dvc_file.read_text(encoding="utf-8")
    found = regex.search(rf"(?m)^( +)cmd: paracap stage {stage}\n(?:\1.*\n)*", before)
    if not found:
        return
    outs = f"{found[1]}outs:\n"
    watching = f"{found[1]}params:\n{found[1]}  - {stage}\n{outs}"
    entry = found[0].replace(watching, outs)
    # A list of params that the user has changed is the user's to keep.
    if "params:" not in entry and read_sections(workspace.params_file, [stage]):
        entry = entry.replace(outs, watching)
    if entry != found[0]:
        write_text(workspace.dvc_file, before.replace(found[0], entry))


def watch_photos(workspace: Workspace, data: DataSettings) -> None:
    """Have split depend on all that it reads, and on data.images exactly while that is set."""
    before = workspace.dvc_file.read_text(encoding="utf-8")
    text = regex.sub(rf"(?m)^ *- {regex.escape(IMAGES_DEPENDENCY)}\n", "", before)
    if data.images is not None:
        text = regex.sub(r"(?m)^( *- )\$\{data\.path\}\n", rf"\g<0>\g<1>{IMAGES_DEPENDENCY}\n", text, count=1)
    if text != before:
        write_text(workspace.dvc_file, text)
    watch_unseen_data(workspace, data)


def watches_photos(workspace: Workspace) -> bool:
    return IMAGES_DEPENDENCY in workspace.dvc_file.read_text(encoding="utf-8")


def require_watched(workspace: Workspace, stage: str, paths: Sequence[Path]) -> None:
    """For a run that DVC starts by itself. Otherwise a replaced file would leave a stale model looking up to date."""
    _require_listed(workspace.dvc_file.read_text(encoding="utf-8"), stage, list(map(workspace.relative, paths)))


def _require_listed(text: str, stage: str, names: Sequence[str]) -> None:
    for name in names:
        if not regex.search(rf"""- ["']?{regex.escape(_quoted(name)[1:-1])}["'\s]""", text):
            raise ParacapError(
                f"dvc.yaml does not list {name}, so DVC would not notice when it changes.",
                f"Use `paracap run`, which adds it, or add it to the deps of the {stage} stage.",
            )


def _quoted(name: str) -> str:
    return json.dumps(name.replace("${", "\\${"), ensure_ascii=False)
