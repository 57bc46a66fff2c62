"""The disk that a workspace takes after a first training and ten retrainings, before and after `paracap clean`.

Each retraining adds photos, and runs every stage through DVC. Every third version is promoted.
"""

import argparse
import json
import os
import shutil
import subprocess
import sysconfig
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from paracap.components import run_component
from paracap.core.workspace import Workspace
from paracap.data.demo.recipe import generate
from paracap.pipeline.dvc_repo import repository

RETRAININGS = 10
PARTS = ("mlartifacts", ".dvc/cache", "artifacts", ".paracap")


def megabytes(*folders: Path, linked: bool = True) -> float:
    """A file with several hard links counts once, unless `linked` is false."""
    stats = [file.stat() for folder in folders for file in folder.rglob("*") if file.is_file()]
    sizes = {stat.st_ino if linked else number: stat.st_size for number, stat in enumerate(stats)}
    return round(sum(sizes.values()) / 1e6, 1)


def measure(root: Path) -> dict[str, float]:
    parts = {part: megabytes(root / part) for part in PARTS}
    return parts | {"all": megabytes(root), "all, without hard links": megabytes(root, linked=False)}


def reproduce(root: Path) -> None:
    """`dvc repro`, with the stages in this process. Importing their libraries would otherwise take most of the time."""
    workspace = Workspace(root, root)

    def run_here(_shell: object, command: str, **_options: object) -> None:
        run_component(workspace, command.split()[-1])

    with chdir(root), patch("dvc.stage.run._run", run_here), repository(workspace) as repo:
        repo.reproduce("dvc.yaml")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=200, help="At first. Each retraining adds a twentieth.")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="As for `paracap init`.")
    arguments = parser.parse_args()
    environment = os.environ | {"PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])}

    def call(folder: Path, *command: str) -> None:
        subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True)

    with TemporaryDirectory() as name:
        scratch = Path(name)
        root, data, recipe = scratch / "workspace", scratch / "data", scratch / "demo.json"
        results = {}
        for number in range(RETRAININGS + 1):
            shutil.rmtree(data, ignore_errors=True)
            recipe.write_text(json.dumps({"scenes": arguments.photos * (20 + number) // 20}))
            generate(recipe, data)
            if number == 0:
                settings = ["train.epochs=1", "train.objective=xe", "decode.beam=1", *arguments.set]
                call(
                    scratch,
                    "paracap",
                    "init",
                    root.name,
                    "--data=data",
                    "--preset=demo",
                    *(f"--set={it}" for it in settings),
                )
            reproduce(root)
            if number == 0:
                results["first training"] = measure(root) | {"one bundle": megabytes(root / "artifacts" / "bundle")}
                results["first training"]["the encoder"] = megabytes(root / "artifacts" / "encoder")
            elif number % 3 == 0:
                call(root, "paracap", "promote", str(number + 1))
        results["ten retrainings"] = measure(root) | {"features": megabytes(root / "artifacts" / "features")}
        call(root, "paracap", "clean", "--yes")
        results["cleaned"] = measure(root)
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
