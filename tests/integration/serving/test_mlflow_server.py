"""`paracap serve` beside a real MLflow server and its UI."""

import socket

import pytest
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


def test_a_bare_container_follows_a_server_and_outlasts_it(mlflow_server, registry, launch, until, tmp_path):
    (empty := tmp_path / "container").mkdir()
    client = launch(empty, MLFLOW_TRACKING_URI=mlflow_server.uri, PARACAP_MODEL_NAME="shop", TMPDIR=str(empty))
    for version, noun in [(1, "cup"), (2, "hat"), (1, "cup")]:
        registry.set_registered_model_alias("shop", "champion", str(version))
        until(lambda version=version: client.metric("paracap_model", model=f"shop/{version}"))
        assert client.says() == f"A red {noun}."
        assert len(list(empty.rglob("step.onnx"))) == 1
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


def test_setting_the_alias_in_mlflows_ui_changes_the_answers(mlflow_server, registry, browser, launch, until, tmp_path):
    client = launch(tmp_path, "--name", "shop", MLFLOW_TRACKING_URI=mlflow_server.uri, TMPDIR=str(tmp_path))
    until(lambda: client.readiness()["ready"])
    page = browser.new_page(service_workers="block")
    page.set_default_timeout(120_000)
    page.route(lambda url: not url.startswith(f"{mlflow_server.uri}/"), lambda route: route.abort())
    # The UI's assistant could have the server look for a language model on other ports.
    page.route("**/mlflow/assistant/**", lambda route: route.abort())
    page.goto(f"{mlflow_server.uri}/#/models/shop/versions/2")
    page.get_by_title("Add aliases").click()
    dialog = page.get_by_role("dialog", name="alias for model version 2")
    dialog.get_by_role("combobox").fill("champion")
    page.keyboard.press("Enter")
    assert client.says() == "A red cup."
    dialog.get_by_role("button", name="Save aliases").click()
    until(lambda: client.says() == "A red hat.")
    page.close()
    assert client.readiness() == {"ready": True, "model": "shop/2", "problem": None, "detail": None}
