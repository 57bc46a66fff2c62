"""Keep the files that a setting names, and optional settings, among a stage's dependencies. DVC requires all."""

import json
from collections.abc import Sequence
from pathlib import Path

import regex

from paracap.errors import ParacapError
from paracap.files import write_text
from paracap.ops.workspace import Workspace
from paracap.settings.params import read_sections
from paracap.settings.schema import DataSettings

IMAGES_DEPENDENCY = "${data.images}"


def watch(workspace: Workspace, stage: str, paths: Sequence[Path]) -> None:
    """They take the place of the last call's. The user's own lines are kept."""
    mark = f"# `paracap run` keeps this input of {stage} in step with params.yaml."
    before = workspace.dvc_file.read_text(encoding="utf-8")
    text = regex.sub(
        rf"(?m)^ *cmd: paracap stage {stage}\n *deps:\n(?=( *- ))",
        lambda at: at[0] + "".join(f"{at[1]}{_quoted(workspace, path)} {mark}\n" for path in paths),
        regex.sub(rf"(?m)^ *- .* {regex.escape(mark)}\n", "", before),
        count=1,
    )
    if text != before:
        write_text(workspace.dvc_file, text)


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
    """Make data.images a dependency of split exactly while it is set. dvc.yaml has no optional dependencies."""
    before = workspace.dvc_file.read_text(encoding="utf-8")
    text = regex.sub(rf"(?m)^ *- {regex.escape(IMAGES_DEPENDENCY)}\n", "", before)
    if data.images is not None:
        text = regex.sub(r"(?m)^( *- )\$\{data\.path\}\n", rf"\g<0>\g<1>{IMAGES_DEPENDENCY}\n", text, count=1)
    if text != before:
        write_text(workspace.dvc_file, text)


def watches_photos(workspace: Workspace) -> bool:
    return IMAGES_DEPENDENCY in workspace.dvc_file.read_text(encoding="utf-8")


def require_watched(workspace: Workspace, stage: str, paths: Sequence[Path]) -> None:
    """For a run that DVC starts by itself. Otherwise a replaced file would leave a stale model looking up to date."""
    text = workspace.dvc_file.read_text(encoding="utf-8")
    for path in paths:
        if not regex.search(rf"""- ["']?{regex.escape(_quoted(workspace, path)[1:-1])}["'\s]""", text):
            raise ParacapError(
                f"dvc.yaml does not list {workspace.relative(path)}, so DVC would not notice when it changes.",
                f"Use `paracap run`, which adds it, or add it to the deps of the {stage} stage.",
            )


def _quoted(workspace: Workspace, path: Path) -> str:
    return json.dumps(workspace.relative(path), ensure_ascii=False)
