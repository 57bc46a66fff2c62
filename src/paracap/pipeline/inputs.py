"""MERGED: What the split stage reads, and DVC does not see by watching data.path and data.images.

Keep the files that a setting names, and optional settings, among a stage's dependencies. DVC requires all.

The encoder's local files, as inputs of the features stage.

The files that training reads besides the data: the rewards that users write, and a local language model.
"""

import ast
import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import regex

from paracap.core.errors import ParacapError
from paracap.core.files import file_digest, write_text
from paracap.core.images import is_hidden
from paracap.core.plugins import load
from paracap.core.settings.params import read_sections
from paracap.core.settings.schema import DataSettings, FeatureSettings, Settings, TrainSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.data.limits import MAX_NESTING
from paracap.data.names import split_in_name
from paracap.data.readers import stanford
from paracap.encoders.sources import encoder_source, local_folder

# With more photos than this from one folder, the folder is watched in their place.
MOST_SINGLE_PHOTOS = 20


def unseen_inputs(root: Path, data: DataSettings) -> list[str]:
    """Their paths begin as the settings' do, and go through the links, so that a changed link shows too."""
    found = {Path(data.path).parent / name for name in _split_lists(root / data.path)}
    for top in filter(None, (data.path, data.images)):
        found |= {top / link.relative_to(root / top) for link in _linked_folders(root / top, ())}
    return sorted(path.as_posix() for path in found)


def outside_photos(workspace: Workspace) -> list[str]:
    """Those that the last split read by data.allow_outside. Only reading the data shows which they are."""
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for item in load_items(workspace.photos_file):
        file = Path(item.photo.image)
        if file.is_absolute() and not file.is_relative_to(workspace.fetched_photos) and file.is_file():
            by_folder[file.parent].append(file)
    watched = []
    for folder, files in by_folder.items():
        is_whole = len(files) > MOST_SINGLE_PHOTOS and not workspace.home.is_relative_to(folder.resolve())
        watched += [folder] if is_whole else files
    return sorted(set(map(workspace.relative, watched)))


def _split_lists(file: Path) -> list[str]:
    """The names of those beside a file of texts."""
    if not file.is_file():
        return []
    published = stanford.SPLIT_LISTS.values() if file.name == stanford.PARAGRAPHS else ()
    return [
        name
        for name in os.listdir(file.parent)  # noqa: PTH208 (there may be 200,000 photos here)
        if (name in published or (name.lower().endswith(".txt") and split_in_name(name)))
        and not (name == file.name or is_hidden(name))
        and (file.parent / name).is_file()
    ]


def _linked_folders(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """The readers follow a link to a folder, and DVC does not. Both follow a link to a file."""
    real, inner = folder.resolve(), []
    if real in above or len(above) > MAX_NESTING:
        return
    if above and folder.is_symlink():
        yield folder
    with suppress(OSError), os.scandir(folder) as entries:  # The readers say what is wrong with it.
        inner = [Path(entry.path) for entry in entries if entry.is_dir() and not is_hidden(entry.name)]
    for path in inner:
        yield from _linked_folders(path, (*above, real))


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


def watch_feature_inputs(workspace: Workspace, settings: FeatureSettings) -> None:
    watch(workspace, "features", encoder_source(settings, workspace.root).files)


def require_watched_inputs(workspace: Workspace, settings: FeatureSettings) -> None:
    found = encoder_source(settings, workspace.root)
    # A workspace is free to leave a pretrained model's folder out.
    if not found.model:
        require_watched(workspace, "features", found.files)


def provide_rewards(workspace: Workspace, settings: TrainSettings) -> None:
    """Let this process import them, and stop now if one cannot be."""
    # Last, so that no file of the workspace stands in for a library.
    if settings.own_rewards and str(workspace.root) not in sys.path:
        sys.path.append(str(workspace.root))
    for name in settings.own_rewards:
        load(name, "train.reward")


def input_digests(workspace: Workspace, settings: Settings) -> list[str]:
    sources = _sources(workspace, settings)
    files = [file for source in sources for file in [source, *sorted(source.rglob("*"))] if _counts(file)]
    return list(map(file_digest, files))


def watch_training_inputs(workspace: Workspace, settings: Settings) -> None:
    watch(workspace, "train", _sources(workspace, settings))


def require_watched_training_inputs(workspace: Workspace, settings: Settings) -> None:
    require_watched(workspace, "train", _sources(workspace, settings))


def _sources(workspace: Workspace, settings: Settings) -> list[Path]:
    """Each reward's file or whole package, and likewise whatever those import from the workspace."""
    rewards = _modules(workspace.root, {regex.split(r"[.:]", name)[0] for name in settings.train.own_rewards})
    base = local_folder(settings.model.base, workspace.root) if settings.model.policy == "pretrained" else None
    return [*rewards, base] if base else rewards


def _modules(root: Path, names: set[str]) -> list[Path]:
    """An installed module has neither a file nor a folder of code here."""
    found: dict[Path, str] = {}
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        for source in (root / f"{name}.py", root / name):
            files = [file for file in (source, *source.rglob("*.py")) if file.suffix == ".py" and file.is_file()]
            if files and source not in found:
                found[source] = name
                waiting += [imported for file in files for imported in _imports(file)]
    return sorted(found, key=lambda source: (found[source], source.is_dir()))


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Importing it says what is wrong.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _counts(file: Path) -> bool:
    return file.is_file() and file.parent.name != "__pycache__"
