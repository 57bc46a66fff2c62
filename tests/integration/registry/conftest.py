"""A workspace with a history of versions, made once. Each test gets a copy.

DVC, MLflow and the split and register stages are real. The stages between them only write files that depend on their
inputs, since restoring and cleaning never look inside a model. tests/integration/servers restores a trained one.
"""

import csv
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from typer.testing import CliRunner

from paracap.cli.app import app
from paracap.components import run_component
from paracap.core.files import file_digest, value_digest, write_json, write_json_lines, write_text
from paracap.core.items import in_split
from paracap.core.settings.params import edit_params
from paracap.core.workspace import Workspace
from paracap.data.dataset import load_items
from paracap.data.demo.recipe import generate
from paracap.evaluation.bundle import misplace
from paracap.inference import manifest
from paracap.metrics.scorer import Scorer
from paracap.pipeline import dvc_repo
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.pipeline.scaffold import create_workspace
from paracap.registry.versions import open_registry

REWARD = "def short(paragraph, references):\n    return 1.0\n"


def features(workspace, settings):
    name = settings.features.encoder
    write_text(workspace.encoder / manifest.ENCODER_GRAPH, value_digest(name) * 20_000)
    preprocessing = manifest.Preprocessing(size=8, mean=(0,), std=(1,))
    info = manifest.OnnxInfo(name=name, revision="abc", preprocessing=preprocessing, graph_digest=name)
    write_json(workspace.encoder / manifest.ENCODER_INFO, info.model_dump())
    write_text(workspace.features / "vectors", f"features of {file_digest(workspace.photos_file)}")
    for item in load_items(workspace.photos_file):
        write_text(
            workspace.feature_cache / info.digest[:16] / item.photo.digest[:2] / f"{item.photo.digest}.safetensors", "-"
        )


def teb(workspace, settings):
    write_text(workspace.bank_file, f"bank of {file_digest(workspace.photos_file)}")


def train(workspace, settings):
    write_json(workspace.model / "weights", [file_digest(workspace.photos_file), settings.train.seed])
    write_json(workspace.model / "history.json", [])
    write_json(workspace.model / "training.json", {"fingerprint": file_digest(workspace.model / "weights")})


def export(workspace, settings):
    for name in (manifest.START_GRAPH, manifest.STEP_GRAPH, manifest.SELECT_GRAPH, manifest.VOCABULARY):
        write_text(workspace.bundle / name, name + file_digest(workspace.model / "weights"))
    write_text(workspace.bundle / "requirements.txt", "numpy\n")
    shutil.copy(workspace.encoder / manifest.ENCODER_GRAPH, workspace.bundle)
    manifest.write_manifest(workspace.bundle, "fc", manifest.read_encoder_info(workspace.encoder), settings.decode)


def evaluate(workspace, settings):
    """The scores are real, and the model is perfect."""
    val = in_split(load_items(workspace.photos_file), "val")
    paragraphs, scorer = [item.references[0] for item in val], Scorer([item.references for item in val], ["cider"])
    own, wrong = (scorer.score(it).overall for it in (paragraphs, misplace(paragraphs)))
    rows = [
        {"image": it.photo.image, "paragraph": text, "references": it.references}
        for it, text in zip(val, paragraphs, strict=True)
    ]
    write_json_lines(workspace.reports / "predictions" / "val.jsonl", rows)
    write_json(workspace.reports / "metrics.json", {"val": own | {"wrong_image": wrong}})
    unsupported = {"paragraphs": 0.5, "names": {"commonest": {"Acme": 6}}}
    write_json(workspace.reports / "details.json", {"val": {"signature": "", "unsupported": unsupported}})
    write_json(workspace.reports / "control.json", {})


class Shop:
    def __init__(self, workspace, scenes):
        self.workspace, self.scenes, self.data = workspace, scenes, workspace.root / "data"
        self.stand_ins = {stage.__name__: stage for stage in (features, teb, train, export, evaluate)}

    def stock(self, count):
        """Make the data the first `count` scenes."""
        with (self.scenes / "captions.csv").open(newline="") as file:
            rows = list(csv.reader(file))[: count + 1]
        shutil.rmtree(self.data, ignore_errors=True)
        self.data.mkdir(parents=True)
        with (self.data / "captions.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
        for name, *_ in rows[1:]:
            shutil.copy(self.scenes / "images" / name, self.data)

    def set(self, *assignments):
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))

    def run(self, *assignments):
        """`dvc repro`."""
        self.set(*assignments)
        update_dvc_file(self.workspace)
        with self.dvc() as repo:
            repo.reproduce("dvc.yaml")

    def dvc(self):
        return dvc_repo.repository(self.workspace)

    def patch(self, patch):
        def run_here(executable, command, **options):
            if (stage := command.split()[2]) in self.stand_ins:
                self.stand_ins[stage](self.workspace, self.workspace.settings())
            else:
                run_component(self.workspace, stage)

        patch.setattr("dvc.stage.run._run", run_here)
        # No report can be drawn of these models.
        patch.setattr("paracap.registry.register.try_to_update_report", lambda registry: None)
        patch.chdir(self.workspace.root)


@pytest.fixture(scope="session")
def history(build_once):
    """Version 1 is the champion, and the workspace holds 4.

    | Version | Scenes | Encoder | Beam | Also                                      |
    | 1       | 40     | old     | 1    |                                           |
    | 2       | 40     | old     | 3    | It has version 1's weights and run        |
    | 3       | 44     | new     | 3    | Its seed was 7, and edited while it ran   |
    | 4       | 48     | new     | 3    | The reward's file has changed             |
    """

    def build(folder):
        (folder / "demo.json").write_text('{"scenes": 50}')
        generate(folder / "demo.json", folder / "scenes")
        shop = Shop(Workspace(folder / "shop", folder / "shop"), folder / "scenes")
        shop.stock(40)
        settings = ["data.val_share=0.3", "data.min_word_count=1", "features.encoder=old/encoder", "gate.promote=auto"]
        create_workspace(folder / "shop", str(shop.data), None, "demo", settings)
        with pytest.MonkeyPatch.context() as patch:
            shop.patch(patch)
            Path("shop_rewards.py").write_text(REWARD)
            shop.run("decode.beam=1", "train.reward.shop_rewards:short=1.0")
            shop.run("decode.beam=3")
            shop.stock(44)
            shop.stand_ins["evaluate"] = lambda *given: (shop.set("train.seed=99"), evaluate(*given))
            shop.run("features.encoder=new/encoder", "train.seed=7")
            shop.stock(48)
            Path("shop_rewards.py").write_text(REWARD.replace("1.0", "2.0"))
            shop.run()

    return build_once("history", build)


@pytest.fixture
def shop(history, tmp_path, monkeypatch):
    root = tmp_path / "shop"
    subprocess.run(["cp", "-a", history / "shop", root], check=True)  # It keeps hard links.
    shop = Shop(Workspace(root, root), history / "scenes")
    shop.patch(monkeypatch)
    return shop


@pytest.fixture
def registry(shop):
    with open_registry(shop.workspace) as registry:
        yield registry


@pytest.fixture
def command():
    """Runs `paracap` in this process, and returns what it printed."""

    def command(*arguments, status=0):
        done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.stdout

    return command


@pytest.fixture(params=sorted((Path(__file__).parents[2] / "samples").glob("*.tar.xz")), ids=lambda it: it.name)
def sample(request, tmp_path, monkeypatch):
    """What a release left on disk. tests/samples/README.md describes it."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "workspace")
    return tmp_path
