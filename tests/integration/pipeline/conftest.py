import os
import shutil
from contextlib import chdir

import pytest
from dvc.stage.exceptions import StageCmdFailedError
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.core.errors import ParacapError
from paracap.data.demo.recipe import generate


@pytest.fixture
def stages_run(monkeypatch):
    """DVC runs each `paracap stage` in this process, which has made its imports. This lists their names."""
    names = []

    def run(executable, command, cwd, env, **options):
        names.append(command.split()[-1])
        with monkeypatch.context() as patch, chdir(cwd):
            patch.setattr("paracap.pipeline.stage_process.end_with", lambda pid: None)
            for name, value in env.items() - os.environ.items():
                patch.setenv(name, value)
            result = CliRunner().invoke(app, command.split()[1:])
        if isinstance(result.exception, ParacapError):
            raise StageCmdFailedError(f"{command}: {result.exception}", result.exception.exit_code)
        if isinstance(result.exception, SystemExit):
            raise StageCmdFailedError(command, result.exit_code)
        if result.exception:
            raise result.exception

    monkeypatch.setattr("dvc.stage.run._run", run)
    return names


@pytest.fixture(scope="session")
def drawn_scenes(build_once):
    """captions.csv, and images/ with scene-0000.png to scene-0149.png."""

    def build(folder):
        (folder / "demo.json").write_text('{"scenes": 150}')
        generate(folder / "demo.json", folder / "scenes")

    return build_once("drawn-scenes", build) / "scenes"


@pytest.fixture
def fill(drawn_scenes):
    """`fill(folder, numbers)` puts those scenes there, with a table of their own."""

    def fill(folder, numbers):
        header, *rows = (drawn_scenes / "captions.csv").read_text().splitlines(keepends=True)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "captions.csv").write_text("".join([header, *(rows[number] for number in numbers)]))
        for number in numbers:
            shutil.copy(drawn_scenes / "images" / rows[number].partition(",")[0], folder)

    return fill
