"""A workspace with a history of versions, made in a second each.

DVC, MLflow and the split and register stages are real. The stages between them only write files that depend on their
inputs, since restoring and cleaning never look inside a model. tests/integration/servers restores a trained one.
"""

import csv
import shutil
import subprocess
from functools import cache

import pytest
from paracap.components import run_component

from paracap.core.files import file_digest, value_digest, write_json, write_json_lines, write_text
from paracap.core.items import in_split
from paracap.core.settings.params import edit_params
from paracap.data.dataset import load_items
from paracap.data.demo.recipe import generate
from paracap.evaluation.bundle import misplace
from paracap.inference import manifest
from paracap.metrics.scorer import Scorer
from paracap.pipeline import dvc_repo
from paracap.pipeline.dvc_file import update_dvc_file
from paracap.pipeline.scaffold import create_workspace
from paracap.registry import provenance
from paracap.registry.client import connect
from paracap.registry.versions import Registry

requirements = cache(provenance._requirements)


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


def evaluate(workspace, settings, write=lambda item: item.references[0]):
    """The scores are real. The model is perfect, unless `write` says otherwise."""
    val = in_split(load_items(workspace.photos_file), "val")
    paragraphs, scorer = list(map(write, val)), Scorer([item.references for item in val], ["cider"])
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
        stock(self.scenes, self.data, count)

    def run(self, *assignments):
        """`dvc repro`."""
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))
        update_dvc_file(self.workspace)
        with self.dvc() as repo:
            repo.reproduce("dvc.yaml")

    def experiment(self, *assignments):
        """`dvc exp run`, which leaves its settings and its outputs in the workspace."""
        for key, value in (("user.name", "test"), ("user.email", "test@localhost")):
            subprocess.run(["git", "config", key, value], check=True)
        with self.dvc() as repo:
            repo.experiments.run(params=assignments, name="a-try")

    def dvc(self):
        return dvc_repo.repository(self.workspace)


def stock(scenes, data, count):
    with (scenes / "captions.csv").open(newline="") as file:
        rows = list(csv.reader(file))[: count + 1]
    shutil.rmtree(data, ignore_errors=True)
    data.mkdir(parents=True)
    with (data / "captions.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    for name, *_ in rows[1:]:
        shutil.copy(scenes / "images" / name, data)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    (folder / "demo.json").write_text('{"scenes": 50}')
    generate(folder / "demo.json", folder)
    return folder


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to make one."""
    workspace = create_workspace(tmp_path_factory.mktemp("empty"), "demo", None, None)
    with connect(workspace):
        return workspace.mlflow_database


@pytest.fixture
def shop(tmp_path, monkeypatch, scenes, empty_database):
    stock(scenes, tmp_path / "shop" / "data", 40)
    settings = ["data.val_share=0.3", "data.min_word_count=1"]
    workspace = create_workspace(tmp_path / "shop", str(tmp_path / "shop" / "data"), None, "demo", settings)
    shutil.copy(empty_database, workspace.mlflow_database)
    shop = Shop(workspace, scenes)

    def run_here(executable, command, **options):
        stage = command.split()[2]
        if stage in shop.stand_ins:
            shop.stand_ins[stage](workspace, workspace.settings())
        else:
            with monkeypatch.context() as patch:
                for name, value in options["env"].items():
                    if name.startswith("DVC_EXP"):
                        patch.setenv(name, value)
                run_component(workspace, stage)

    monkeypatch.setattr("dvc.stage.run._run", run_here)
    monkeypatch.setattr(
        "paracap.registry.register._save_pyfunc", lambda it, to: shutil.copytree(it, to / "artifacts/bundle")
    )
    # No report can be drawn of these models, and looking up every installed package takes a second.
    monkeypatch.setattr("paracap.registry.register.try_to_update_report", lambda registry: None)
    monkeypatch.setattr("paracap.registry.provenance._requirements", requirements)
    monkeypatch.chdir(workspace.root)
    return shop


@pytest.fixture
def registry(shop):
    with connect(shop.workspace) as client:
        yield Registry(client, shop.workspace)
