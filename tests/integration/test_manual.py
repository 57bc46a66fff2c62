"""Run the commands of the README and the manual as they are written, each page in a fresh copy of one workspace."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from contextlib import ExitStack
from pathlib import Path

import openpyxl
import pytest
from PIL import Image

from paracap.core.settings.params import read_params
from paracap.data.demo.recipe import generate

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NOT_RUN = {
    r"make |source \.venv": "These tests run inside what they make.",
    r"pip install": "It installs packages, as `make check-install` does.",
    r"paracap (up$|review )": "Their own tests run them, on free ports.",
    r".*PET_": "They need more machines.",
    r"export |dvc remote|prefect |paracap deploy|.*--host 0": "They need shared servers, which have their own tests.",
    r"ray |.*/ray_bootstrap|.*--engine ray|.*s3://": "They need a cluster or S3, which have their own tests.",
    r"docker |cd infra|cp env": "They need Docker.",
}
TINY = ["model.width=16", "teb.size=8", "teb.epochs=2", "train.epochs=1", "train.max_tokens=40", "evaluate.judge=null"]


def blocks(page, kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", page.read_text(encoding="utf-8"))


def shell_lines(page):
    return [line.partition("  #")[0].strip() for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()]


def commands(page):
    return [line for line in shell_lines(page) if not any(re.match(rule, line) for rule in NOT_RUN)]


def file_name(block):
    """A Python block that starts with a file's name is a module to save. Any other is a script to run."""
    found = re.match(r"# (\w+\.py)\n", block)
    return found and found[1]


class Reader:
    """Someone who types what a page says, and has the files that it names."""

    def __init__(self, desk, proxy_port):
        self.desk, self.workspace = desk, desk / "my-model"
        # No Java, since METEOR takes longer to start than this model does to train.
        (desk / "bin").mkdir()
        for name in ("git", "sh", "bash", "uname", "curl", "true"):
            (desk / "bin" / name).symlink_to(shutil.which(name))
        path = f"{sysconfig.get_path('scripts')}{os.pathsep}{desk / 'bin'}"
        self.variables = os.environ | {"PATH": path, "JAVA_HOME": "", "BROWSER": "true", "no_proxy": "", "NO_PROXY": ""}
        # As in an office, where paracap must get past a proxy by itself. curl reads only http_proxy.
        self.variables["HTTP_PROXY"] = f"http://127.0.0.1:{proxy_port}"
        self.variables.pop("http_proxy", None)

    def call(self, command, typed="", folder=None):
        options = {"cwd": folder or self.workspace, "env": self.variables, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", command], input=typed, **options)
        assert done.returncode == 0, f"{command}\n{typed}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr
        return done.stdout

    def train(self, encoder):
        """Make a champion and a challenger. A run is slow, so the second stands for every `paracap run` there is."""
        data = self.desk / "path" / "to" / "folder"
        (self.desk / "demo.json").write_text('{"scenes": 60}')
        generate(self.desk / "demo.json", data)
        heading, *scenes = (data / "captions.csv").read_text().splitlines()
        titled = [f"{heading},Title", *(f"{row},Scene {n}" for n, row in enumerate(scenes))]
        (data / "captions.csv").write_text("\n".join(titled))
        data.with_name("photos").symlink_to(data / "images")
        shop = shutil.copytree(data / "images", self.desk / "shop" / "images").parent
        rows = (f"P{n},scene-{n:04}.png,Scene {n},{'A drawn scene.' if n % 5 else ''}\n" for n in range(1, 60))
        (shop / "products.csv").write_text("sku,image,title,description\n" + "".join(rows))
        tiny = " ".join(f"--set {it}" for it in [*TINY, f"features.encoder={encoder}"])
        self.call(f"paracap init my-model --data {data} {tiny}", folder=self.desk)

        for name in ("new-photo.jpg", "photo.jpg", "a.jpg", "b.png", "front.jpg", "back.jpg", "holiday/beach.jpg"):
            (self.workspace / name).parent.mkdir(exist_ok=True)
            Image.open(data / "images" / "scene-0001.png").convert("RGB").save(self.workspace / name)
        (self.workspace / "captions.csv").write_text("image,caption\n7.jpg,A dog runs.\n8.jpg,A cat sleeps.\n")
        (self.workspace / "bundle").symlink_to("artifacts/bundle")
        (self.workspace / "path").symlink_to(self.desk / "path")
        for block in (block for page in PAGES for block in blocks(page, "python") if file_name(block)):
            (self.workspace / file_name(block)).write_text(block)

        self.call("paracap run")
        self.call("paracap promote 1")  # So tiny a model does not beat its wrong-photo control.
        runs = [line for page in PAGES for line in commands(page) if line.startswith("paracap run")]
        self.call("paracap run" + "".join(line.removeprefix("paracap run") for line in runs))

    def init(self, command, folder):
        folder.mkdir(parents=True)
        (folder / "path").symlink_to(self.desk / "path")
        folder.with_name("shop").symlink_to(self.desk / "shop")
        book = openpyxl.Workbook()
        for row in [("image", "caption"), ("scene-0001.png", "A ball.")]:
            book.active.append(row)
        book.save(folder / "texts.xlsx")
        self.call(command, folder=folder)

    def serve(self, stack):
        """Start the service until `stack` closes, and return its port."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [sys.executable, "-m", "paracap", "serve", "--port", str(port)]
        service = stack.enter_context(subprocess.Popen(command, cwd=self.workspace, stderr=subprocess.PIPE, text=True))
        stack.callback(service.terminate)
        assert any("Serving" in line for line in service.stderr)
        return port


@pytest.fixture(scope="module")
def trained(tmp_path_factory, tiny_encoder):
    if not shutil.which("curl"):
        pytest.skip("there is no curl on PATH")
    with socket.socket() as proxy:
        proxy.bind(("127.0.0.1", 0))  # Nothing listens behind it.
        reader = Reader(tmp_path_factory.mktemp("manual"), proxy.getsockname()[1])
        reader.train(tiny_encoder)
        reader.workspace.rename(reader.desk / "untouched")
        yield reader


@pytest.fixture
def reader(trained):
    """Each copy lies where the workspace was made, so the paths that MLflow stored hold."""
    shutil.copytree(trained.desk / "untouched", trained.workspace, symlinks=True)
    yield trained
    shutil.rmtree(trained.workspace)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_the_pages_commands_work(reader, page, tmp_path):
    with ExitStack() as stack:
        for number, line in enumerate(commands(page)):
            if line.startswith("paracap init"):
                reader.init(line, tmp_path / str(number) / "clone")
            elif line == "paracap serve":
                port = reader.serve(stack)
            elif line.startswith("curl "):
                answers = json.loads(reader.call(line.replace(":8000", f":{port}")))
                assert [bool(answer["paragraph"]) for answer in answers] == [True] * line.count("images=@")
            elif not line.startswith(("paracap run", "cd ../my-model")):
                reader.call(line)

    model = read_params(reader.workspace / "params.yaml").names.model
    for script in (block for block in blocks(page, "python") if not file_name(block)):
        reader.call(f"{sys.executable} -", script.replace("NAME", model))


def test_every_excuse_is_still_needed():
    lines = [line for page in PAGES for line in shell_lines(page)]
    assert [rule for rule in NOT_RUN if not any(re.match(rule, line) for line in lines)] == []
