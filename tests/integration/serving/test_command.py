"""`paracap serve` itself, on a workspace's own registry and on a bare bundle."""

import http.client
import json
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from colour_service import png, until

import paracap
from paracap.cli.serve import serve
from paracap.core.errors import ParacapError
from paracap.core.workspace import Workspace
from paracap.registry.client import connect
from paracap.registry.reference import Found
from paracap.serving.access import Access

NOUNS = {"shop/1": "cup", "shop/2": "hat"}


@pytest.fixture
def workspace(tmp_path):
    (root := tmp_path / "shop").mkdir()
    (root / "dvc.yaml").write_text("vars:\n  - paracap_workspace: 1\n")
    names = "names: {model: shop, experiment: shop, deployment: shop}"
    (root / "params.yaml").write_text(f"{names}\ntrain: {{epochs: a mistake}}\nserve: {{max_photos: 2}}\n")
    return Workspace(root, root)


def test_ten_promotions_and_rollbacks_under_sixteen_clients_fail_no_request(workspace, launch, add_version):
    client, done, latest = launch(workspace.root), threading.Event(), [None] * 16
    until(lambda: client.readiness()["problem"] == "not_found")
    assert client.get("/ready").status_code == 503
    assert not workspace.mlflow_database.exists()

    def keep_asking(number):
        colours = [["red"], ["green", "blue"], ["blue", "red"]][number % 3]
        while not done.wait(0.1):
            answers = client.caption(*colours).raise_for_status().json()
            latest[number] = model = answers[0]["model"]
            assert [(it["paragraph"], it["model"]) for it in answers] == [
                (f"A {colour} {NOUNS[model]}.", model) for colour in colours
            ]

    with connect(workspace) as registry, ThreadPoolExecutor(16) as pool:
        for noun in NOUNS.values():
            add_version(registry, "shop", noun, workspace.mlflow_artifacts.as_uri())
        registry.set_registered_model_alias("shop", "champion", "1")
        until(lambda: client.readiness()["ready"])
        clients = [pool.submit(keep_asking, number) for number in range(16)]
        try:
            for version in "21" * 10:
                registry.set_registered_model_alias("shop", "champion", version)
                until(lambda version=version: set(latest) == {f"shop/{version}"} or any(it.done() for it in clients))
        finally:
            done.set()
        for each in clients:
            each.result()
        assert client.metric("paracap_model_loads_total", outcome="loaded") == 21
        registry.delete_registered_model_alias("shop", "champion")
    until(lambda: client.readiness()["problem"] == "not_found")
    assert client.says() == "A red cup."
    assert client.caption("red", "red", "red").status_code == 413
    client.process.terminate()
    assert client.process.wait() == 0
    assert "Traceback" not in client.log.read_text()
    assert not list(workspace.state.glob(".scratch*"))
    assert len(list(workspace.mlflow_artifacts.rglob("step.onnx"))) == 2


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_bare_bundle_is_served_and_a_signal_drains(launch, colour_bundle, tmp_path, stop):
    client = launch(tmp_path, "--model", str(colour_bundle("cup")), PARACAP_TOKEN="key", TMPDIR=str(tmp_path))
    assert client.caption("red").status_code == 401
    client.headers["Authorization"] = "Bearer key"
    request = client.build_request("POST", "/caption", files={"images": ("a.png", png("blue"))})
    with closing(http.client.HTTPConnection("127.0.0.1", client.port)) as connection:
        connection.request("POST", "/caption", request.read()[:50], {**request.headers, "Expect": "100-continue"})
        assert b" 100 " in connection.sock.recv(100, socket.MSG_PEEK)  # The service has begun to read it.
        client.process.send_signal(stop)
        with pytest.raises(httpx.TransportError):
            until(lambda: not client.get("/health"))
        connection.send(request.read()[50:])
        (answer,) = json.load(connection.getresponse())
    assert (answer["paragraph"], answer["model"][:7]) == ("A blue cup.", "bundle/")
    assert client.process.wait() == 0
    assert "Traceback" not in client.log.read_text()
    assert not list(tmp_path.glob("paracap-serve-*"))


def test_an_exported_bundle_writes_here_what_it_writes_in_python(start, bundle, tiny_photos):
    client = start(lambda: Found("shop/1", "exported", lambda _: bundle))
    until(lambda: client.readiness()["ready"])
    answers = client.caption(*(file.read_bytes() for file in tiny_photos), params={"attention": "true"}).json()
    assert [it["paragraph"] for it in answers] == paracap.load(bundle).caption(tiny_photos)
    assert ["".join(it["attention"]["words"]) for it in answers] == [it["paragraph"] for it in answers]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "captions.example"])
def test_off_loopback_a_token_is_demanded(host):
    for blank in ("", " \n"):
        with pytest.raises(ParacapError, match="Set PARACAP_TOKEN"):
            Access(host, blank)
    assert Access(host, "key").token


def test_a_mistake_stops_the_command_before_it_serves(colour_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("paracap.cli.serve.log_to_standard_error", lambda: None)
    good = str(colour_bundle("cup"))
    (shutil.copytree(good, tmp_path / "damaged") / "step.onnx").unlink()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            r"Port \d+ .*in use": {"model": good, "port": taken.getsockname()[1]},
            "step.onnx is missing": {"model": "damaged"},
            "is not a bundle": {"model": "./absent"},
            "set MLFLOW_TRACKING_URI and PARACAP_MODEL_NAME": {"name": "shop"},
            "Did you mean serve.max_photos": {"model": good, "assignments": ["serve.max_photo=1"]},
            "serve.max_photos is 0": {"model": good, "assignments": ["serve.max_photos=0"]},
            "decode.beam has no use here": {"model": good, "assignments": ["decode.beam=1"]},
        }
        for said, arguments in mistakes.items():
            with pytest.raises(ParacapError, match=said):
                serve(**{"port": 0} | arguments)
