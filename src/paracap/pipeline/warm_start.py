"""SHIM: until its importers have moved."""

from types import SimpleNamespace

from paracap.core.files import read_json
from paracap.pipeline.checkpoints import start_folder
from paracap.registry import training_record


def fetch_start(registry, number, job):
    training_record.fetch_start(registry.workspace, number, start_folder(registry.workspace, job))


def find_start(workspace, job):
    folder = start_folder(workspace, job)
    if folder.exists():
        return SimpleNamespace(folder=folder, exposure=read_json(folder / training_record.INHERITED))
    return None
