"""The file that tells a workspace's clones which version is the champion. Importing this loads no MLflow or DVC.

It is a DVC file, so git carries it and DVC carries the folder that it names. It changes with the branch, and the
registry does not. So only a registry that has never had a champion takes the file's unasked.
"""

import io
from contextlib import suppress
from typing import NamedTuple

from ruamel.yaml import YAML

from paracap.core.errors import ParacapError
from paracap.core.files import write_text
from paracap.core.settings.params import read_yaml
from paracap.core.workspace import Workspace
from paracap.registry.mlflow_internals import is_redirected

CHAMPION_FILE, CHAMPION_FOLDER, CHAMPION_FORMAT = "champion-version.dvc", "artifacts/champion", 1
VERSION_FILE = "champion-version.json"  # In the folder: the version's tags, and the champions before it.
SINCE_TAG = "paracap.champion_since"  # On the registered model: when its champion was chosen, in Unix milliseconds.


class TrackedChampion(NamedTuple):
    version: int
    bundle: str  # Its digest.
    since: int
    md5: str  # The folder's.
    is_altered: bool = False  # `dvc exp run` and `dvc commit` record whatever folder is there, but leave `meta` alone.

    def advice(self) -> str:
        return (
            f"{CHAMPION_FILE} names another champion, its version {self.version}. `paracap adopt` takes that,"
            " and `paracap promote champion` keeps this one."
        )


def read_champion(workspace: Workspace, model: str) -> TrackedChampion | None:
    """None with a shared MLflow too, which every clone can ask."""
    if is_redirected() or not (file := workspace.home / CHAMPION_FILE).exists():
        return None
    try:
        meta, (folder,) = (stored := read_yaml(file))["meta"], stored["outs"]
        if meta["format"] > CHAMPION_FORMAT:
            raise ParacapError(f"{file} was written by a newer paracap.", "Upgrade paracap.")
        version, since, md5 = int(meta["version"]), int(meta["since"]), meta["md5"]
        champion = TrackedChampion(version, meta["bundle"], since, md5, is_altered=folder.get("md5") != md5)
        return champion if meta["model"] == model else None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ParacapError(f"{file} is damaged.", "Restore it with git, or delete it.") from None


def readable_champion(workspace: Workspace, model: str) -> TrackedChampion | None:
    """For work that a damaged file, or a merge conflict in it, must not stop."""
    with suppress(ParacapError, OSError):
        return read_champion(workspace, model)
    return None


def write_champion(workspace: Workspace, model: str, champion: TrackedChampion) -> None:
    meta = {"format": CHAMPION_FORMAT, "model": model} | champion._asdict()
    del meta["is_altered"]
    folder = {"md5": champion.md5, "hash": "md5", "path": CHAMPION_FOLDER}
    YAML().dump({"meta": meta, "outs": [folder]}, text := io.StringIO())
    write_text(workspace.home / CHAMPION_FILE, text.getvalue())
