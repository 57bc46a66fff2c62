"""A real registry, in a workspace with neither git nor DVC. Its bundles are only checksums."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from paracap.core.files import remove, write_json, write_text
from paracap.core.items import Item
from paracap.core.settings.params import edit_params
from paracap.core.settings.schema import DecodeSettings
from paracap.core.workspace import Workspace
from paracap.data.dataset import save_items
from paracap.inference import manifest
from paracap.registry import promotion
from paracap.registry.client import connect
from paracap.registry.register import add_version
from paracap.registry.training_record import save_record
from paracap.registry.versions import CHAMPION, open_registry

FILES = (manifest.ENCODER_GRAPH, manifest.START_GRAPH, manifest.STEP_GRAPH, manifest.SELECT_GRAPH, manifest.VOCABULARY)
PARAMS = """
names: {model: shop, experiment: shop, deployment: shop}
data: {path: unused}
gate: {promote: auto}
"""


class Shop:
    def __init__(self, registry):
        self.registry, self.workspace, self.client = registry, registry.workspace, registry.client
        self.events = []  # What the webhook was told.
        self.experiment = self.client.get_experiment_by_name("shop").experiment_id
        self.beam = 0

    @staticmethod
    def items(train, test, val=()):
        parts = {"train": train, "val": val, "test": test}
        return [Item.of_photo(f"{n}.png", str(n), split, ("A.",)) for split, part in parts.items() for n in part]

    def export(self, train=range(10), test=range(10, 50), val=range(100, 110)):
        """Leave what the stages would, with a bundle that the registry has not seen."""
        workspace, self.beam = self.workspace, self.beam + 1
        save_items(workspace.photos_file, self.items(train, test, val))
        write_json(workspace.split_summary, {"images": "images"})
        for file in (*map(workspace.bundle.joinpath, FILES), workspace.model / "weights", workspace.vocabulary_file):
            write_text(file, file.name)
        for name in ("metrics.json", "details.json"):
            write_json(workspace.reports / name, {})
        preprocessing = manifest.Preprocessing(size=8, mean=(0,), std=(1,))
        encoder = manifest.OnnxInfo(name="none", revision=None, preprocessing=preprocessing, graph_digest="")
        write_json(workspace.encoder / manifest.ENCODER_INFO, encoder.model_dump())
        manifest.write_manifest(workspace.bundle, "updown", encoder, DecodeSettings(beam=self.beam))

    def register(self):
        return add_version(self.registry, self.client.create_run(self.experiment).info.run_id)

    def train(self, **splits):
        self.export(**splits)
        save_record(self.registry, version := self.register())
        return version

    def set(self, *assignments):
        write_text(self.workspace.params_file, edit_params(self.workspace.params_file, assignments))

    def move_in_mlflow(self, number):
        self.client.set_registered_model_alias(self.registry.name, CHAMPION, str(number))

    def promote(self, number):
        return promotion.promote(self.registry, self.registry.resolve(str(number)), "by hand.")

    @property
    def champion(self):
        return self.registry.with_alias(CHAMPION).version

    @property
    def aliases(self):
        return [version.aliases for version in self.registry.versions()]


@pytest.fixture(scope="session")
def place(tmp_path_factory):
    """One for all tests, since MLflow compiles its SQL again for each new path. With a copy of its new database."""
    workspace = Workspace(root := tmp_path_factory.mktemp("registry") / "my café #1", root)
    with connect(workspace) as client:
        client.create_experiment("shop", workspace.mlflow_artifacts.as_uri())
    return workspace, shutil.copy(workspace.mlflow_database, root.parent)


@pytest.fixture
def empty(place, monkeypatch):
    """It has no version yet."""
    workspace, blank = place
    for path in set(workspace.root.iterdir()) - {workspace.mlflow_database}:
        remove(path)
    with closing(sqlite3.connect(blank)) as new, closing(sqlite3.connect(workspace.mlflow_database)) as used:
        new.backup(used)
    write_text(workspace.params_file, PARAMS)
    write_text(workspace.dvc_file, "vars:\n  - paracap_workspace: 1\n")
    monkeypatch.chdir(workspace.root)
    monkeypatch.setattr(
        "paracap.registry.register.save_pyfunc", lambda it, to: shutil.copytree(it, to / "artifacts/bundle")
    )
    monkeypatch.setattr("paracap.registry.provenance._git", lambda *arguments: None)
    with open_registry(workspace) as registry:
        shop = Shop(registry)
        monkeypatch.setattr(
            "paracap.registry.webhook.notify", lambda event, *_, version, **__: shop.events.append((event, version))
        )
        yield shop


@pytest.fixture
def shop(empty):
    """Version 1 is its champion."""
    empty.train()
    empty.promote(1)
    empty.events.clear()
    return empty
