"""Find the user's own code, which a setting names as `module:name`: a policy, a metric, a reward or an encoder."""

import ast
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from itertools import dropwhile
from pathlib import Path
from typing import Any

from paracap.core.errors import ParacapError

_OWN_FILES = (str(Path(__file__).parents[1]), contextmanager.__code__.co_filename)


def is_plugin(name: str) -> bool:
    """Whether it has the form `module:name`, which no built-in name has. On Windows, C:model is a path."""
    module, _, attribute = name.partition(":")
    return all(part.isidentifier() for part in [attribute, *module.split(".")]) and not Path(name).drive


def add_search_path(root: Path, names: Iterable[str]) -> None:
    """Let this process import from the folder of params.yaml, if any of `names` is a plugin."""
    if any(map(is_plugin, names)) and str(root) not in sys.path:
        sys.path.append(str(root))  # Last, so that no file of the workspace stands in for a library.


def load(name: str, setting: str) -> Any:
    """Import what `setting` names. The caller checks that it is the right kind of thing."""
    module_name, _, attribute = name.partition(":")
    with user_code(name, setting):
        try:
            module = import_module(module_name)
        except ModuleNotFoundError as error:
            if not f"{module_name}.".startswith(f"{error.name}."):
                raise
            raise ParacapError(
                f"{setting} names {name}, but there is no module {module_name}.",
                f"Put {module_name.replace('.', '/')}.py beside params.yaml, or correct the name.",
            ) from None
    if not hasattr(module, attribute):
        raise ParacapError(
            f"{setting} names {name}, but {getattr(module, '__file__', None) or module_name} has no {attribute}.",
            "Correct the name. A module of yours must not share its name with an installed one.",
        )
    return getattr(module, attribute)


def load_class(name: str, setting: str, base: type) -> Any:
    found = load(name, setting)
    if not (isinstance(found, type) and issubclass(found, base)):
        raise ParacapError(
            f"{setting} names {name}, which is not a subclass of {base.__name__}.",
            f"Derive it from {base.__name__}, or correct the name.",
        )
    return found


@contextmanager
def user_code(name: str, setting: str, hint: str = "Correct it, and run again.") -> Iterator[None]:
    """Report a fault in a plugin as the user's to fix, with a traceback that starts at their own code."""
    try:
        yield
    except ParacapError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "importlib" not in frame.filename]
        theirs = list(dropwhile(lambda frame: frame.filename.startswith(_OWN_FILES), frames))
        lines = [*traceback.format_list(theirs), *traceback.format_exception_only(error)]
        raise ParacapError(f"{name}, which {setting} names, failed:\n{''.join(lines).rstrip()}", hint) from None


def source_files(root: Path, names: Iterable[str]) -> list[Path]:
    """Each plugin's file or whole package in `root`, and whatever those import from there. Nothing is imported.

    A built-in name and an installed module have none.
    """
    found: set[Path] = set()
    waiting = [name.partition(":")[0].partition(".")[0] for name in names if is_plugin(name)]
    while waiting:
        module = waiting.pop()
        for source in {root / f"{module}.py", root / module} - found:
            if files := [file for file in (source, *source.rglob("*.py")) if file.suffix == ".py" and file.is_file()]:
                found.add(source)
                waiting += [imported for file in files for imported in _imports(file)]
    return sorted(found, key=lambda source: (source.stem, source.is_dir()))


def _imports(file: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Importing it says what is wrong.
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
