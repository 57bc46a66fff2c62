"""Read what DVC recorded of the stages, in dvc.lock or in its run cache."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from paracap.core.settings.params import read_yaml
from paracap.core.workspace import Workspace

LOCK = "dvc.lock"
_RELATIVE = Workspace(Path(), Path())  # Its paths are as dvc.lock has them.
Stages = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Input:
    """A file or folder that a stage read, and no stage made."""

    path: str
    md5: str
    size: int
    is_data: bool  # Whether it is data.path, data.images or the reviews.

    @property
    def is_inside(self) -> bool:
        path = Path(self.path)
        return not path.is_absolute() and ".." not in path.parts


def read_stages(lock_file: Path) -> Stages:
    return read_yaml(lock_file).get("stages", {}) if lock_file.exists() else {}


def inputs(stages: Stages) -> list[Input]:
    made = [out["path"] for stage in stages.values() for out in stage.get("outs", [])]
    data = stages.get("split", {}).get("params", {}).get("params.yaml", {}).get("data", {})
    data_paths = [PurePosixPath(path) for key in ("path", "images") if (path := data.get(key))]
    data_paths += map(PurePosixPath, (_RELATIVE.reviews_file, _RELATIVE.reviewed_photos))
    found = {
        dep["path"]: Input(dep["path"], dep["md5"], dep.get("size", 0), PurePosixPath(dep["path"]) in data_paths)
        for stage in stages.values()
        for dep in stage.get("deps", [])
        if "md5" in dep and not any(map(PurePosixPath(dep["path"]).is_relative_to, made))
    }
    return list(found.values())


def output_hashes(stages: Iterable[dict[str, Any]]) -> set[str]:
    return {out["md5"] for stage in stages for out in stage.get("outs", []) if "md5" in out}


def used_settings(stages: Stages) -> dict[str, Any]:
    """The sections of params.yaml as they stood when each stage ran."""
    return {
        section: values
        for stage in stages.values()
        if stage["cmd"].startswith("paracap stage") and stage.get("outs")
        for section, values in stage.get("params", {}).get("params.yaml", {}).items()
        if "." not in section  # A single setting is borrowed from a section that another stage lists whole.
    }
