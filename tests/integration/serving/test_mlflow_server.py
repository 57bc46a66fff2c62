"""`paracap serve` beside a real MLflow server."""

import socket

import pytest
from colour_service import until
from mlflow import MlflowClient


@pytest.fixture
def registry(mlflow_server, add_version, monkeypatch):
    # The server hands its files out by a scheme that MLflow's client resolves against this.
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.uri)
    registry = MlflowClient(mlflow_server.uri, mlflow_server.uri)
    for noun in ("cup", "hat"):
        add_version(registry, "shop", noun)
    registry.set_registered_model_alias("shop", "champion", "1")
    return registry


def test_a_bare_container_follows_a_server_and_outlasts_it(mlflow_server, registry, launch, tmp_path):
    (empty := tmp_path / "container").mkdir()
    client = launch(empty, MLFLOW_TRACKING_URI=mlflow_server.uri, PARACAP_MODEL_NAME="shop", TMPDIR=str(empty))

    def expect(version, noun):
        until(lambda: client.metric("paracap_model", model=f"shop/{version}"))
        assert client.says() == f"A red {noun}."
        assert len(list(empty.rglob("step.onnx"))) == 1

    expect(1, "cup")
    registry.set_registered_model_alias("shop", "champion", "2")
    expect(2, "hat")
    registry.set_registered_model_alias("shop", "champion", "1")
    expect(1, "cup")
    mlflow_server.stop()
    until(lambda: "does not answer" in client.log.read_text())
    assert (client.readiness()["problem"], client.says()) == ("registry_away", "A red cup.")
    # A registry that takes the call and never answers holds up neither a request nor the end.
    with socket.create_server(("127.0.0.1", mlflow_server.port)) as silent:
        silent.settimeout(120)
        with silent.accept()[0]:
            assert client.says() == "A red cup."
            client.process.terminate()
            assert client.process.wait() == 0
    assert not list(empty.iterdir())
