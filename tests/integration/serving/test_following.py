"""When the model is swapped, and when it is kept."""

import logging
import shutil
import threading
import weakref

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from paracap.core.errors import ParacapError
from paracap.inference.manifest import read_manifest, write_manifest
from paracap.registry.following import Found, NoSuchVersionError
from paracap.serving import follower as follower_module
from paracap.serving.follower import Follower
from paracap.serving.metrics import Metrics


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
def alias(bundle):
    alias = Alias()
    alias.point(1, bundle("cup"))
    return alias


@pytest.fixture
def follower(alias, tmp_path):
    follower = Follower(alias, tmp_path / "downloads", Metrics())
    follower.poll()
    return follower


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
def test_a_broken_version_leaves_the_old_one_serving(follower, alias, bundle, photo, tmp_path, spoil, said):
    spoil(shutil.copytree(bundle("hat"), tmp_path / "broken"))
    alias.point(2, tmp_path / "broken")
    follower.poll()
    assert follower.captioner.caption(photo("red")) == ["A red cup."]
    assert follower.problem.kind == "load_failed"
    assert said in follower.problem.detail
    assert len(list((tmp_path / "downloads").iterdir())) == 1
    alias.point(1, bundle("cup"))
    follower.poll()
    assert (follower.problem, alias.downloads) == (None, 2)


def test_a_broken_version_is_tried_ever_more_rarely_until_it_is_mended(follower, alias, bundle, tmp_path):
    damage(broken := shutil.copytree(bundle("hat"), tmp_path / "broken"))
    alias.point(2, broken)
    for _ in range(40):
        follower.poll()
    assert alias.downloads == 1 + 6  # At polls 1, 3, 6, 11, 20 and 37.
    shutil.copy(bundle("hat") / "step.onnx", broken)
    for _ in range(30):
        assert follower.captioner.name == "shop/1"
        follower.poll()
    assert (follower.captioner.name, follower.problem) == ("shop/2", None)


def test_a_registry_that_is_back_ends_the_pause(follower, alias, bundle, tmp_path):
    alias.point(2, tmp_path / "late")
    for _ in range(20):
        follower.poll()
    answer, alias.answer = alias.answer, ConnectionError("away")
    follower.poll()
    shutil.copytree(bundle("hat"), tmp_path / "late")
    alias.answer = answer
    follower.poll()
    assert follower.captioner.name == "shop/2"


def test_old_versions_leave_disk_and_memory(start, alias, bundle, until, tmp_path):
    client, models = start(alias), []
    for version, noun in enumerate(["cup", "hat", "cup", "hat"], 1):
        alias.point(version, bundle(noun))
        until(lambda version=version: client.metric("paracap_model", model=f"shop/{version}"))
        assert client.says() == f"A red {noun}."
        assert client.metric("paracap_model", model=f"shop/{version - 1}") is None
        models.append(weakref.ref(client.service.follower.captioner))
    assert len(list((tmp_path / "downloads").iterdir())) == 1
    assert [model() is None for model in models] == [True, True, True, False]


def test_each_trouble_shows_in_readiness_metrics_and_one_line_of_log(start, bundle, until, tmp_path, caplog):
    caplog.set_level(logging.INFO, "paracap.serving")
    alias = Alias()
    absent, client = alias.answer, start(alias)
    until(lambda: client.readiness()["problem"] == "not_found")
    assert [it.status_code for it in (client.get("/health"), client.get("/ready"), client.caption("red"))] == [
        200,
        503,
        503,
    ]
    alias.point(1, bundle("cup"))
    until(lambda: client.readiness() == {"ready": True, "model": "shop/1", "problem": None, "detail": None})
    troubles = {
        "not_found": absent,
        "registry_away": ParacapError("It does not answer.", "Start it."),
        "load_failed": Found("shop/2", "gone", lambda _: tmp_path / "gone"),
    }
    for kind, alias.answer in troubles.items():
        until(lambda kind=kind: client.metric("paracap_problem", kind=kind))
        assert [client.metric("paracap_problem", kind=it) for it in troubles] == [it == kind for it in troubles]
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


def test_a_registry_that_hangs_is_reported_and_holds_up_no_request(start, alias, bundle, until, monkeypatch):
    monkeypatch.setattr(follower_module, "PATIENCE_SECONDS", 0.2)
    answering, holder = threading.Event(), {"Authorization": "Bearer key"}
    answering.set()
    client = start(lambda: answering.wait() and alias(), token="key")
    until(lambda: client.readiness()["ready"])
    answering.clear()
    until(lambda: client.readiness()["problem"] == "registry_away")
    assert client.readiness()["detail"] is None
    assert "has not answered" in client.get("/ready", headers=holder).json()["detail"]
    assert client.caption("red", headers=holder).status_code == 200
    alias.point(2, bundle("hat"))
    answering.set()
    until(lambda: client.readiness() == {"ready": True, "model": "shop/2", "problem": None, "detail": None})


def test_a_password_in_a_registrys_error_is_neither_shown_nor_logged(follower, alias, caplog):
    alias.answer = RuntimeError("No answer from postgresql://reader:hunter2@registry.invalid/mlflow")
    follower.poll()
    assert "registry.invalid" in follower.problem.detail
    assert "hunter2" not in follower.problem.detail + caplog.text
