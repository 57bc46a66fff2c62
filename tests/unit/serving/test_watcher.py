"""When the model is swapped, and when it is kept."""

import logging
import shutil
import threading
import weakref

import numpy as np
import onnx
import pytest
from colour_service import png, until
from onnx import numpy_helper

from paracap.core.errors import ParacapError
from paracap.inference.manifest import read_manifest, write_manifest
from paracap.registry.reference import Found, NoSuchVersionError
from paracap.serving import watcher as watcher_module
from paracap.serving.metrics import Metrics
from paracap.serving.watcher import AliasWatcher


class Alias:
    """A registry of one alias, whose bundles have to be downloaded."""

    def __init__(self):
        self.answer = NoSuchVersionError("There is no champion.", "Train one.")
        self.downloads = 0

    def point(self, version, folder):
        def download(spare):
            self.downloads += 1
            return shutil.copytree(folder, spare / "bundle")

        self.answer = Found(f"shop/{version}", str(folder), download)

    def __call__(self):
        answer = self.answer
        if isinstance(answer, Exception):
            raise answer.with_traceback(None)
        return answer


@pytest.fixture
def alias(colour_bundle):
    alias = Alias()
    alias.point(1, colour_bundle("cup"))
    return alias


@pytest.fixture
def watcher(alias, tmp_path):
    watcher = AliasWatcher(alias, tmp_path / "downloads", Metrics())
    watcher.poll()
    return watcher


def damage(folder):
    (folder / "step.onnx").write_bytes(b"damaged")


def rewrite_table(values):
    """The checksums still hold, and the graph still loads."""

    def rewrite(folder):
        model, manifest = onnx.load(folder / "step.onnx"), read_manifest(folder)
        model.graph.initializer[0].CopyFrom(numpy_helper.from_array(values.astype(np.float32), "follows"))
        onnx.save(model, folder / "step.onnx")
        write_manifest(folder, manifest.policy, manifest.encoder, manifest.decode)

    return rewrite


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (damage, "does not match its checksum"),
        (shutil.rmtree, "FileNotFoundError"),
        (rewrite_table(np.zeros((1, 10))), "out of data bounds"),
        (rewrite_table(np.full((10, 10), np.nan)), "gives NaN"),
    ],
)
def test_a_broken_version_leaves_the_old_one_serving(watcher, alias, colour_bundle, tmp_path, spoil, said):
    spoil(shutil.copytree(colour_bundle("hat"), tmp_path / "broken"))
    alias.point(2, tmp_path / "broken")
    watcher.poll()
    assert watcher.captioner.caption(png("red")) == ["A red cup."]
    assert watcher.problem.kind == "load_failed"
    assert said in watcher.problem.detail
    assert len(list((tmp_path / "downloads").iterdir())) == 1
    alias.point(1, colour_bundle("cup"))
    watcher.poll()
    assert (watcher.problem, alias.downloads) == (None, 2)


def test_a_broken_version_is_tried_ever_more_rarely_until_it_is_fixed(watcher, alias, colour_bundle, tmp_path):
    damage(broken := shutil.copytree(colour_bundle("hat"), tmp_path / "broken"))
    alias.point(2, broken)
    for _ in range(40):
        watcher.poll()
    assert alias.downloads == 1 + 6  # At polls 1, 3, 6, 11, 20 and 37.
    shutil.copy(colour_bundle("hat") / "step.onnx", broken)
    for _ in range(30):
        assert watcher.captioner.name == "shop/1"
        watcher.poll()
    assert (watcher.captioner.name, watcher.problem) == ("shop/2", None)


def test_a_registry_that_is_back_ends_the_backoff(watcher, alias, colour_bundle, tmp_path):
    alias.point(2, tmp_path / "late")
    for _ in range(20):
        watcher.poll()
    answer, alias.answer = alias.answer, ConnectionError("away")
    watcher.poll()
    shutil.copytree(colour_bundle("hat"), tmp_path / "late")
    alias.answer = answer
    watcher.poll()
    assert watcher.captioner.name == "shop/2"


def test_old_versions_leave_disk_and_memory(start, alias, colour_bundle, tmp_path):
    client, models = start(alias), []
    for version, noun in enumerate(["cup", "hat", "cup", "hat"], 1):
        alias.point(version, colour_bundle(noun))
        until(lambda version=version: client.metric("paracap_model", model=f"shop/{version}"))
        assert client.says() == f"A red {noun}."
        assert client.metric("paracap_model", model=f"shop/{version - 1}") is None
        models.append(weakref.ref(client.service.watcher.captioner))
    assert len(list((tmp_path / "downloads").iterdir())) == 1
    assert [model() is None for model in models] == [True, True, True, False]


def test_each_problem_shows_in_readiness_metrics_and_one_line_of_log(start, colour_bundle, tmp_path, caplog):
    caplog.set_level(logging.INFO, "paracap.serving")
    alias = Alias()
    absent, client = alias.answer, start(alias)
    until(lambda: client.readiness()["problem"] == "not_found")
    assert [it.status_code for it in (client.get("/health"), client.get("/ready"), client.caption("red"))] == [
        200,
        503,
        503,
    ]
    alias.point(1, colour_bundle("cup"))
    until(lambda: client.readiness() == {"ready": True, "model": "shop/1", "problem": None, "detail": None})
    problems = {
        "not_found": absent,
        "registry_away": ParacapError("It does not answer.", "Start it."),
        "load_failed": Found("shop/2", "gone", lambda _: tmp_path / "gone"),
    }
    for kind, alias.answer in problems.items():
        until(lambda kind=kind: client.metric("paracap_problem", kind=kind))
        assert [client.metric("paracap_problem", kind=it) for it in problems] == [it == kind for it in problems]
        assert (client.get("/ready").status_code, client.readiness()["problem"]) == (200, kind)
        assert client.says() == "A red cup."
    until(lambda: client.metric("paracap_model_loads_total", outcome="failed") >= 2)
    warnings = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert warnings[:3] == [
        "There is no champion. Train one. Waiting for a model.",
        "There is no champion. Train one. Still serving shop/1.",
        "It does not answer. Start it. Still serving shop/1.",
    ]
    assert warnings[3:] == [f"{client.readiness()['detail']} Still serving shop/1."]


def test_a_registry_that_hangs_is_reported_and_holds_up_no_request(start, alias, colour_bundle, monkeypatch):
    monkeypatch.setattr(watcher_module, "REGISTRY_TIMEOUT_SECONDS", 0.2)
    answering, holder = threading.Event(), {"Authorization": "Bearer key"}
    answering.set()
    client = start(lambda: answering.wait() and alias(), token="key")
    until(lambda: client.readiness()["ready"])
    answering.clear()
    until(lambda: client.readiness()["problem"] == "registry_away")
    assert client.readiness()["detail"] is None
    assert "has not answered" in client.get("/ready", headers=holder).json()["detail"]
    assert client.caption("red", headers=holder).status_code == 200
    alias.point(2, colour_bundle("hat"))
    answering.set()
    until(lambda: client.readiness() == {"ready": True, "model": "shop/2", "problem": None, "detail": None})


def test_a_password_in_a_registrys_error_is_neither_shown_nor_logged(watcher, alias, caplog):
    alias.answer = RuntimeError("No answer from postgresql://reader:hunter2@registry.invalid/mlflow")
    watcher.poll()
    assert "registry.invalid" in watcher.problem.detail
    assert "hunter2" not in watcher.problem.detail + caplog.text
