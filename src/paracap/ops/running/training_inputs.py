"""The files that training reads besides the data: the rewards that users write, and a local language model."""

import ast
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import regex

from paracap.features.sources import local_folder
from paracap.files import file_digest
from paracap.metrics.own_reward import OwnReward
from paracap.ops.running.dependencies import require_watched, watch
from paracap.ops.workspace import Workspace
from paracap.settings.schema import Settings, TrainSettings


def provide_rewards(workspace: Workspace, settings: TrainSettings) -> None:
    """Let this process import them, and stop now if one cannot be."""
    # Last, so that no file of the workspace stands in for a library.
    if settings.own_rewards and str(workspace.root) not in sys.path:
        sys.path.append(str(workspace.root))
    for name in settings.own_rewards:
        OwnReward(name)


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
