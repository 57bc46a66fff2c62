"""Run the README's and the manual's commands as they are written, page after page, in one small workspace."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from PIL import Image

from paracap.core.settings.params import edit_params, read_params
from paracap.data.demo.recipe import generate

ROOT = Path(__file__).parents[2]
# In an order in which each finds what it speaks of, such as a challenger.
STORY = ["README.md", *(f"docs/{name}.md" for name in ("running", "method", "captioning", "promotion", "history"))]
PAGES = list(dict.fromkeys([*STORY, *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]))
NOT_RUN = {
    r"make |source \.venv": "These tests run inside what they make.",
    r"pip install|paracap setup-detectron2": "They install packages: `make check-install`, `make test-detectron2`.",
    r".*(features\.encoder=|--data stanford|--preset |--data flickr8k)|paracap caption new\.tsv": "Large downloads.",
    r"paracap ablate (?!.*--list)": "It trains a grid, as test_ablate.py does.",
    r"paracap up$": "test_up.py runs it, on free ports.",
    r"paracap gpu-check|.*compute\.processes=4|.*PET_": "They need cards, or more machines.",
    r"export |dvc remote|.*dvc push|prefect |paracap deploy|.*--host 0": "They need a team's servers: see servers/.",
    r"docker |kubectl |GIT_CONFIG|cd infra|cp env": "They need Docker or Kubernetes.",
}
SMALL = ["model.width=16", "teb.size=8", "teb.epochs=2", "train.epochs=1", "train.max_tokens=40", "evaluate.judge=null"]


def commands(page):
    """Each line of a shell block and each Python block, as (kind, text)."""
    for kind, text in re.findall(r"(?ms)^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8")):
        lines = [line.partition("  #")[0].strip() for line in text.replace("\\\n", "").splitlines()]
        yield from [("python", text)] if kind == "python" else [("sh", line) for line in lines]


class Reader:
    """Someone who types what the page says, and has the files that it names."""

    def __init__(self, folder, encoder):
        self.folder, self.encoder, self.service = folder, encoder, None
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        # No Java, since METEOR takes longer to start than this model does to train.
        (folder / "bin").mkdir()
        for name in ("git", "sh", "bash", "uname", "curl", "true"):
            (folder / "bin" / name).symlink_to(shutil.which(name))
        path = f"{sysconfig.get_path('scripts')}{os.pathsep}{folder / 'bin'}"
        self.variables = os.environ | {"PATH": path, "JAVA_HOME": "", "BROWSER": "true", "no_proxy": "", "NO_PROXY": ""}
        # As in an office, where paracap must get past a proxy by itself. Nothing listens behind this one.
        self.proxy = socket.socket()
        self.proxy.bind(("127.0.0.1", 0))
        self.variables["HTTP_PROXY"] = f"http://127.0.0.1:{self.proxy.getsockname()[1]}"  # curl reads only http_proxy.
        self.variables.pop("http_proxy", None)
        (folder / "demo.json").write_text('{"scenes": 80}')
        self.data = folder / "path" / "to" / "folder"
        generate(folder / "demo.json", self.data)

    def follow(self, kind, text):
        if kind == "python":
            self.python(text)
        elif text.startswith("cd "):
            self.enter(self.folder / text.removeprefix("cd "))
        elif text == "paracap serve":
            self.serve()
        elif text.startswith("curl "):
            answers = json.loads(self.call(text.replace(":8000", f":{self.port}")))
            assert [bool(answer["paragraph"]) for answer in answers] == [True] * text.count("images=@")
        elif text.startswith("paracap init my-model"):
            self.start_another(text)
        elif text == "paracap run" and not (self.folder / "mlflow.db").exists():
            self.call(text)
            self.call("paracap promote 1")  # So tiny a model does not beat its wrong-photo control.
        else:
            self.call(text)

    def call(self, command, typed="", folder=None):
        options = {"cwd": folder or self.folder, "env": self.variables, "capture_output": True, "text": True}
        done = subprocess.run(["bash", "-c", command], input=typed, **options)
        assert done.returncode == 0, f"{command}\n{typed}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr
        return done.stdout

    def python(self, text):
        if file := re.match(r"# (\w+\.py)\n", text):
            (self.folder / file[1]).write_text(text)
        else:
            name = read_params(self.folder / "params.yaml").names.model
            self.call(f"{sys.executable} -", text.replace("NAME", name))

    def enter(self, workspace):
        """The one liberty taken: the model is made tiny, and so is promoted by hand."""
        self.folder, params = workspace, workspace / "params.yaml"
        params.write_text(edit_params(params, [*SMALL, f"features.encoder={self.encoder}"]))
        for name in ("new-photo.jpg", "photo.jpg", "a.jpg", "b.png", "holiday/beach.jpg"):
            (workspace / name).parent.mkdir(exist_ok=True)
            Image.open(self.data / "images" / "scene-0001.png").convert("RGB").save(workspace / name)
        (workspace / "captions.csv").write_text("image,caption\n7.jpg,A dog runs.\n8.jpg,A cat sleeps.\n")
        (workspace / "bundle").symlink_to("artifacts/bundle")
        (workspace / "path").symlink_to(self.data.parents[1])

    def start_another(self, command):
        import openpyxl

        desk = self.data.parents[2]
        shutil.rmtree(desk / "my-model", ignore_errors=True)
        shutil.copytree(self.data / "images", self.data.with_name("photos"), dirs_exist_ok=True)
        book = openpyxl.Workbook()
        for row in [("image", "caption"), ("scene-0001.png", "A ball.")]:
            book.active.append(row)
        book.save(desk / "texts.xlsx")
        self.call(command, folder=desk)

    def serve(self):
        command = [sys.executable, "-m", "paracap", "serve", "--port", str(self.port)]
        self.service = subprocess.Popen(command, cwd=self.folder, stderr=subprocess.PIPE, text=True)
        assert any("Serving" in line for line in self.service.stderr)

    def stop_serving(self):
        if self.service:
            self.service.terminate()
            self.service.communicate()
            self.service = None


@pytest.fixture(scope="module")
def reader(tmp_path_factory, tiny_encoder):
    if not shutil.which("curl"):
        pytest.skip("there is no curl on PATH")
    clone = tmp_path_factory.mktemp("manual") / "paracap"
    clone.mkdir()
    reader = Reader(clone, tiny_encoder)
    with reader.proxy:
        yield reader


def runnable(page):
    return [it for it in commands(page) if it[0] == "python" or not any(re.match(rule, it[1]) for rule in NOT_RUN)]


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)))
def test_the_pages_commands_work(reader, page):
    try:
        for kind, text in runnable(page):
            reader.follow(kind, text)
    finally:
        reader.stop_serving()


def test_every_excuse_is_still_needed():
    lines = [text for page in PAGES for kind, text in commands(page) if kind == "sh"]
    assert [rule for rule in NOT_RUN if not any(re.match(rule, line) for line in lines)] == []
